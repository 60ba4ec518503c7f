# @package _global_
# Deep-DxSearch (arXiv 2508.15746): the reward grades retrieval as well as the diagnosis, and discounts common tool orders.
example: diagnosis
agentic:
  rewards: [{name: deep_dxsearch}]
  shapers: [{name: rare_patterns}]
  advantage: {name: grpo}
  loss: {name: ppo_clip}

claim:
  says: Rewarding retrieval too gives more right diagnoses than rewarding the diagnosis alone.
  tasks: clinic
  baseline: grpo
  measure: accuracy
  direction: higher
