# @package _global_
# MPO (arXiv 2503.02682): DPO on the best and the worst of a task's plans, by a frozen executor's results with them.
# `agentic.loss=ppo_clip` makes it GRPO on the same scores.
example: guided
example_overrides: [agentic.agent.executor=HuggingFaceTB/SmolLM2-360M-Instruct]
actor_rollout_ref:
  rollout: {n: 4}
agentic:
  agent: {name: meta_plan}
  advantage: {name: grpo}
  loss: {name: meta_plan}

claim:
  says: Optimised plans make a frozen executor succeed more often than the untrained planner's do.
  tasks: advised
  baseline: untrained
  measure: accuracy
  direction: higher
  overrides:
    - agentic.agent.executor=scripted/actor
    - agentic.agent.instruction='[planner]'
    - agentic.agent.unplanned_run=false
