# @package _global_
# Meta-TTL (arXiv 2604.00830): a coach advises the policy between attempts, and the coach's instruction is searched for.
example_overrides:
  - agentic.searcher.reflector=HuggingFaceTB/SmolLM2-360M-Instruct
  - agentic.validation.strategy.coach=HuggingFaceTB/SmolLM2-360M-Instruct
agentic:
  searcher: {name: meta_ttl}
  validation: {strategy: {name: meta_ttl}}
  loss: []

claim:
  says: On new tasks, the last attempt succeeds more often under a coach whose instruction was searched for.
  tasks: corridor
  baseline: untrained
  measure: accuracy
  direction: higher
  overrides:
    - agentic.searcher.reflector=scripted/editor
    - agentic.searcher.selection_size=8
    - agentic.validation.strategy.coach=scripted/editor
    - agentic.validation.strategy.attempts=3
