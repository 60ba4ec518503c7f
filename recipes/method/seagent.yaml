# @package _global_
# SEAgent (arXiv 2508.04700): right steps become exercises, failing ones are pushed down, and the tasks grow harder.
example: guided
example_overrides:
  - agentic.signals.seagent.judge=HuggingFaceTB/SmolLM2-360M-Instruct
  - agentic.selectors.seagent.generator=HuggingFaceTB/SmolLM2-360M-Instruct
agentic:
  selectors: [{name: seagent}]
  strategy: {name: seagent}
  signals: [{name: seagent}]
  advantage: {name: seagent}
  loss: [{name: ppo_clip}, {name: seagent}]

# It tests the credit for steps, without a generator: a room's signs are columns, which no model may write.
# The arena's validation file is its training file, so the exercises would all count as copies of held-out tasks.
claim:
  says: A judge's labels for single steps teach a long task on which GRPO's outcomes teach nothing.
  tasks: vault
  baseline: grpo
  measure: accuracy
  direction: higher
  overrides:
    - agentic.signals.seagent.judge=scripted/marker
    - data.val_files=[]
