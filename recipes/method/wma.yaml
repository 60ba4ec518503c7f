# @package _global_
# WMA (arXiv 2410.13232): a world model predicts what several turns would do, and only the best is run.
# It is for `eval`. Training imitates the episodes that succeed.
example: refunds
example_overrides: [agentic.agent.model=HuggingFaceTB/SmolLM2-360M-Instruct, agentic.agent.reasons=false]
agentic:
  agent: {name: wma}
  selectors: [{name: filtered_bc}]
  advantage: {name: zero}
  loss: {name: sft}

claim:
  says: Choosing among sampled actions by their predicted outcomes gives more success than acting on the first.
  tasks: dreams
  baseline: wma
  measure: accuracy
  direction: higher
  overrides:
    - agentic.agent.model=scripted/world
  baseline_overrides: [agentic.agent.samples=1]
