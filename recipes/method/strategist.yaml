# @package _global_
# EPO (arXiv 2502.12486): a strategy before each step of a frozen actor, reinforced where a judge finds it decisive.
example: guided
example_overrides:
  - agentic.agent.actor=HuggingFaceTB/SmolLM2-360M-Instruct
  - agentic.signals.strategist.judge=HuggingFaceTB/SmolLM2-360M-Instruct
agentic:
  agent: {name: strategist}
  signals: [{name: strategist}]
  advantage: {name: strategist}
  loss: {name: strategist}

claim:
  says: A trained strategist makes a frozen actor succeed more often than an untrained one does.
  tasks: advised
  baseline: untrained
  measure: accuracy
  direction: higher
  overrides:
    - agentic.agent.actor=scripted/actor
    - agentic.signals.strategist.judge=scripted/critic
