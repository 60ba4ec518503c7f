both: [agentic.max_turns=2, actor_rollout_ref.rollout.n=4]
with:
  - agentic.environment.model={model}
  - agentic.environment.reasons=false
  - agentic.environment.judges=false
  - agentic.environment.max_tokens=2
  - agentic.selectors.0.model={model}
  - agentic.selectors.0.max_tokens=2
