# @package _global_
# RoTS (arXiv 2605.29447): a tree provokes the policy's errors and recovers from them, and its successes are imitated.
example: chain
example_overrides: [agentic.strategy.judge=HuggingFaceTB/SmolLM2-360M-Instruct]
actor_rollout_ref:
  rollout: {n: 4}
agentic:
  strategy: {name: rots}
  selectors: [{name: filtered_bc}]
  advantage: {name: zero}
  loss: {name: sft}

claim:
  says: Imitating recoveries from the policy's own errors gives more success than imitating its successes alone.
  tasks: maze
  baseline: filtered_bc
  measure: accuracy
  direction: higher
  overrides:
    - agentic.strategy.judge=scripted/rater
    - agentic.strategy.reflector=scripted/reflector
