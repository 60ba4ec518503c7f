# @package _global_
# PolicyRollout (arXiv 2510.09474): half of a group samples with a document of rules, and all is trained without it.
example: chain
agentic:
  strategy: {name: policy_rollout}
  advantage: {name: grpo}
  loss: {name: ppo_clip}

claim:
  says: Sampling half a group with the rules teaches them, so that the model does better without them than after GRPO.
  tasks: vault
  baseline: grpo
  measure: accuracy
  direction: higher
