both: [agentic.max_turns=2, actor_rollout_ref.rollout.n=4]
with: ["agentic.agent.model={model}", agentic.agent.reasons=false, agentic.agent.max_tokens=2, agentic.agent.samples=2]
