# @package _global_
# A bonus for states that are new to the episode.
example: chain
agentic:
  shapers: [{name: novelty}]
  advantage: {name: grpo}
  loss: {name: ppo_clip}

claim:
  says: A bonus for new states finds a reward that GRPO almost never sees.
  tasks: vault
  baseline: grpo
  measure: accuracy
  direction: higher
