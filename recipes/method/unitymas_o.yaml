# @package _global_
# UnityMAS-O, without a critic: a workflow of roles, in which each call has a reward of its own.
# They share the policy unless `agentic.models` casts them.
example: two_sums
agentic:
  max_turns: 13
  agent: {name: unitymas_o, workflow: final}
  shapers: [{name: unitymas_o, allocator: final}]
  advantage: {name: unitymas_o}
  loss: {name: ppo_clip}

claim:
  says: Training raises the accuracy of a fixed workflow of roles.
  tasks: team
  baseline: untrained
  measure: accuracy
  direction: higher
  overrides:
    - "agentic.agent.instructions={verifier: '[critic]'}"
