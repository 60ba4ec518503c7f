both: [agentic.rewards.0.least=1]
with: ["agentic.strategy.judge={model}", agentic.strategy.rounds=3, agentic.strategy.candidates=1, agentic.strategy.max_tokens=2]
without: [method=filtered_bc, actor_rollout_ref.rollout.n=4]
