with:
  - agentic.searcher.designer={model}
  - agentic.searcher.max_tokens=4
  - agentic.searcher.repairs=0
