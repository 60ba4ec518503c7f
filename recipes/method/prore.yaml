# @package _global_
# ProRe (arXiv 2509.21823): a judge that has a second agent inspect the final state with the episode's tools.
example: refunds
example_overrides: [agentic.rewards.prore.model=HuggingFaceTB/SmolLM2-360M-Instruct]
agentic:
  rewards: [{name: prore}]

claim:
  says: A reward from probing the final state trains a better agent than a judge of the transcript.
  tasks: silent_desk
  baseline: grpo
  measure: accuracy
  direction: higher
  overrides:
    - "agentic.rewards=[{name: prore, model: scripted/inspector}]"
  baseline_overrides:
    - "agentic.rewards=[{name: judge, model: scripted/reader, prompt: '{transcript} Was the order refunded?'}]"
