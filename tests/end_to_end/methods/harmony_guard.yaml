with: ["agentic.guards.0.model={model}", "agentic.guards.0.rules=[{id: R, description: Wait.}]", agentic.guards.0.max_tokens=2]
both: [agentic.max_turns=2, actor_rollout_ref.rollout.n=4]
