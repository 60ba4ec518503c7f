# @package _global_
# MARS² (arXiv 2604.14564): a search over solutions and their revisions, by one model unless `agents` names more.
example: selective
agentic:
  strategy: {name: mars2}
  shapers: [{name: mars2}]
  advantage: {name: mars2}
  loss: {name: mars2}
actor_rollout_ref:
  actor: {use_kl_loss: true, kl_loss_coef: 0.001, kl_loss_type: low_var_kl}

claim:
  says: Training on a search over revisions gives better first answers than GRPO.
  tasks: team
  baseline: grpo
  measure: accuracy
  direction: higher
  overrides:
    - agentic.strategy.feedback='[scored{reward}]'
