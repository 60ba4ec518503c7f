# @package _global_
# Trains on the order of a group's rewards alone. After Preference Optimization for combinatorial problems.
example: demo
agentic:
  advantage: {name: grpo}
  loss: {name: rank_pairs}

claim:
  says: Ranking pairs learns more than a policy gradient with a group baseline.
  tasks: corridor
  baseline: dr_grpo
  measure: accuracy
  direction: higher
