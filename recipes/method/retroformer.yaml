# @package _global_
# Retroformer (arXiv 2308.02151): reflections on a frozen actor's failure are worth the improvement that they bring.
example: guided
example_overrides: [agentic.agent.actor=HuggingFaceTB/SmolLM2-360M-Instruct]
agentic:
  agent: {name: retroformer}
  advantage: {name: retroformer}
  loss: {name: ppo_clip}

claim:
  says: Trained reflections let a frozen actor solve more tasks in three attempts than the untrained model's do.
  tasks: advised
  baseline: untrained
  measure: accuracy
  direction: higher
  overrides:
    - agentic.agent.actor=scripted/actor
    - agentic.agent.trials=3
