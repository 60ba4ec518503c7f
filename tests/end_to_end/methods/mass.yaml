with:
  - agentic.searcher.reflector={model}
  - agentic.searcher.max_tokens=8
  - agentic.searcher.selection_size=2
  - agentic.searcher.rounds=1
