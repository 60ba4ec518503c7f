# @package _global_
# A ratio for stale episodes, as asynchronous training has. After Delay-Adapted Policy Optimization.
example: demo
agentic:
  advantage: {name: grpo}
  loss: {name: delay_ratio}

claim:
  says: Its ratio learns more than GRPO from stale episodes.
  tasks: mismatched
  baseline: grpo
  measure: accuracy
  direction: higher
