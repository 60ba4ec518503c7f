# @package _global_
# CURIO (arXiv 2504.03206): a turn earns what the user's reply adds to a frozen model's guess at their hidden type.
example: plans
example_overrides: [agentic.signals.curio.guesser=HuggingFaceTB/SmolLM2-360M-Instruct]
agentic:
  signals: [{name: curio}]
  advantage: [{name: grpo}, {name: curio}]
  loss: {name: ppo_clip}

claim:
  says: Paying each turn for what it reveals of the user gives better recommendations than the outcome alone.
  tasks: tastes
  baseline: grpo
  measure: accuracy
  direction: higher
  overrides: [agentic.signals.curio.guesser=scripted/guesser]
