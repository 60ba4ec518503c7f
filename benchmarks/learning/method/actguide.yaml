# The bundled method, with its hint written as the warm-up writes plans.
actor_rollout_ref:
  actor: {use_kl_loss: true, kl_loss_coef: 0.001, kl_loss_type: low_var_kl}
agentic:
  strategy: {name: actguide, hint_template: "{actions}\nDoors:", numbered: false}
  advantage: {name: grpo}
  loss: {name: actguide}
