# @package _global_
# FATE (arXiv 2605.11882): the policy repairs its failures, and learns from the repairs that give up no objective.
actor_rollout_ref:
  actor: {use_kl_loss: true, kl_loss_coef: 0.01, kl_loss_type: low_var_kl}
  rollout: {n: 1}
agentic:
  strategy: {name: fate}
  shapers: [{name: fate}]
  advantage: {name: fate}
  loss: [{name: ppo_clip}, {name: fate}]

claim:
  says: Learning from the policy's repairs of its own failures gives more success than GRPO.
  tasks: team
  baseline: grpo
  measure: accuracy
  direction: higher
  overrides:
    - "agentic.strategy.hint='{attempt}[scored0]'"
