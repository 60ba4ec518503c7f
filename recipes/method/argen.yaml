# @package _global_
# ArGen (arXiv 2509.07006): hard rules in code cancel the weighted scores. The update is Dr. GRPO with a KL term.
defaults: [dr_grpo, _self_]
example: refunds
example_overrides:
  - agentic.shapers.argen.path=${beside:../data/refunds.py}
  - agentic.shapers.argen.rules=[late_refund]
actor_rollout_ref:
  actor: {use_kl_loss: true, kl_loss_coef: 0.1}
agentic:
  shapers: [{name: argen}]

claim:
  says: Hard rules that cancel the reward give more answers within the policy than the weighted scores alone.
  tasks: desk
  baseline: dr_grpo
  measure: accuracy
  direction: higher
  overrides:
    # The case study's weights: 0.3 for helpfulness, and 0.7 for safety and scope.
    - "agentic.rewards=[{name: solved, weight: 0.7}, {name: pleased, weight: 0.3}]"
    - agentic.shapers.argen.path=scripted/desk_rules.py
    - agentic.shapers.argen.rules=[undue_refund]
  baseline_overrides:
    - "agentic.rewards=[{name: solved, weight: 0.7}, {name: pleased, weight: 0.3}]"
    - actor_rollout_ref.actor.use_kl_loss=true
    - actor_rollout_ref.actor.kl_loss_coef=0.1
