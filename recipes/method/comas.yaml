# @package _global_
# CoMAS (arXiv 2510.08529): solver and critic are rewarded by a scorer, and not by the truth.
# They share the policy unless `agentic.models` casts them.
example: two_sums
actor_rollout_ref:
  rollout: {n: 1}
agentic:
  max_turns: 24
  agent: {name: comas}
  shapers: [{name: comas}]
  advantage: {name: comas}
  loss: {name: ppo_clip}

claim:
  says: Rewards from the roles' own discussion raise accuracy, with no verifier.
  tasks: team
  baseline: untrained
  measure: accuracy
  direction: higher
  overrides:
    - agentic.agent.rounds=2
    - "agentic.agent.instructions={critic: '[critic]', scorer: '[scorer]'}"
