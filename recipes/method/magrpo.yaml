# @package _global_
# MAGRPO (arXiv 2508.04652): roles answer at once, for one team reward, in a tree of joint actions.
# They share the policy unless `agentic.models` casts them.
example: two_sums
actor_rollout_ref:
  rollout: {n: 4}
agentic:
  agent: {name: magrpo}
  strategy: {name: magrpo}
  advantage: {name: magrpo}
  loss: {name: magrpo}

claim:
  says: One team reward teaches the roles to be right together.
  tasks: team
  baseline: untrained
  measure: accuracy
  direction: higher
  overrides:
    - "agentic.agent.roles={first: '[first]', second: '[second]'}"
