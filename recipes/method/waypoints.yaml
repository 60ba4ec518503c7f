# @package _global_
# A reward for progress along a successful run's observations, which a task lists in its column `waypoints`.
example: chain
agentic:
  shapers: [{name: waypoints}]
  advantage: {name: grpo}
  loss: {name: ppo_clip}

claim:
  says: Observations of a success, without its actions, teach what GRPO almost never finds.
  tasks: vault
  baseline: grpo
  measure: accuracy
  direction: higher
