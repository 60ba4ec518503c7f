with:
  - agentic.guards.0.model={model}
  - agentic.guards.0.policy=None.
  - agentic.guards.0.max_tokens=4
  - agentic.guards.0.max_blocks=1
both: [agentic.max_turns=2]
