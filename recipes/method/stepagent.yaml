# @package _global_
# StepAgent (arXiv 2411.03817): at each point of a demonstration, the expert's turn is preferred to the policy's own.
example: sql
example_overrides: ["agentic.phases=[{name: warm_up, demonstrations: '${data.train_files}'}, {name: contrast}]"]
agentic:
  strategy: {name: stepagent}
  advantage: {name: zero}
  loss: {name: stepagent}

claim:
  says: Contrasting the expert's steps with the policy's own gives more success than imitating those steps.
  tasks: vault
  baseline: stepagent
  measure: accuracy
  direction: higher
  baseline_overrides:
    - agentic.loss.beta=0
