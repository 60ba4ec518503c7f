# @package _global_
# TDAD (arXiv 2603.08806): edits the prompt until the visible tests pass, and checks the tests with broken prompts.
example: better_prompt
example_overrides:
  - agentic.searcher.reflector=HuggingFaceTB/SmolLM2-360M-Instruct
  - agentic.searcher.max_tokens=64
  - trainer.total_training_steps=18
agentic:
  searcher: {name: tdad}
  loss: []

claim:
  says: A prompt that is edited against the visible tests passes more of the hidden ones than the first prompt.
  tasks: tied
  baseline: untrained
  measure: accuracy
  direction: higher
  overrides: [agentic.searcher.reflector=scripted/editor]
