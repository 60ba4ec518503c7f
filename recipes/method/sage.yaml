# @package _global_
# SAGE (arXiv 2511.05931): try the task, draw a plan from that attempt, and try again with the plan.
example: guided
agentic:
  strategy: {name: sage}
  validation: {strategy: "${agentic.strategy}"}
  advantage: {name: sage}
  loss: {name: ppo_clip}

# With no verifier to choose between them, two independent attempts are as good as one.
claim:
  says: A second attempt with a plan drawn from the first succeeds more often than an independent attempt.
  tasks: maze
  baseline: grpo
  measure: accuracy
  direction: higher
  overrides:
    - agentic.strategy.planner=scripted/abstractor
