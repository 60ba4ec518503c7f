# @package _global_
# Learning when to plan (arXiv 2509.03581): the model chooses when to write a plan, and pays for its tokens.
example: chain
agentic:
  agent: {name: dynamic_plan}
  shapers: [{name: dynamic_plan}]
  advantage: {name: grpo}
  loss: {name: ppo_clip}

claim:
  says: Planning when the model chooses to gives more success on long tasks than planning always or never.
  untestable: The arena's policy reads all that it needs from one observation, so what a plan gains would be scripted.
