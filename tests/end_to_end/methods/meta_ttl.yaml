with:
  - agentic.searcher.reflector={model}
  - agentic.searcher.max_tokens=8
  - agentic.searcher.selection_size=2
  - agentic.validation.strategy.coach={model}
  - agentic.validation.strategy.max_tokens=4
  - agentic.validation.strategy.attempts=2
  - actor_rollout_ref.rollout.n=2
