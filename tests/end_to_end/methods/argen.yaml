with: ["agentic.shapers.0.path={here}/guarding.py", agentic.shapers.0.rules=tosses]
without: [method=dr_grpo, actor_rollout_ref.actor.use_kl_loss=true, actor_rollout_ref.actor.kl_loss_coef=0.1]
