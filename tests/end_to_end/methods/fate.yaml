with: [agentic.strategy.repairs=4, "agentic.strategy.hint='{feedback}'", actor_rollout_ref.rollout.n=3]
without: [method=grpo]
