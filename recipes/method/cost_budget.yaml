# @package _global_
# A budget of tool calls, whose price is learnt. After ReLOAD.
example: selective
agentic:
  shapers: [{name: cost_budget, budget: 1}]
  advantage: {name: grpo, norm_by_std: false}
  loss: {name: ppo_clip}

claim:
  says: Fewer tool calls than GRPO, at the same accuracy.
  tasks: selective
  baseline: grpo
  measure: calls
  direction: lower
