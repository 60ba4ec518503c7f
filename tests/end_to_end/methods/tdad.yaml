with:
  - agentic.searcher.reflector={model}
  - agentic.searcher.max_tokens=8
