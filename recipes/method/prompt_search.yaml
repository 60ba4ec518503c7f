# @package _global_
# Prompt search with GEPA, as in MAS-PromptBench (arXiv 2606.23664): a reflector rewrites prompts, and no weight changes.
example: better_prompt
agentic:
  searcher: {name: prompt_search}
  loss: []

claim:
  says: Reflecting on episodes to rewrite the prompt gives more success than GRPO does from as many tokens.
  tasks: corridor
  baseline: grpo
  measure: accuracy
  direction: higher
  overrides:
    - agentic.searcher.reflector=scripted/editor
    - agentic.searcher.selection_size=16
