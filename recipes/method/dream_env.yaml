# @package _global_
# DreamGym (arXiv 2511.03773): a world model answers the calls in training, and harder tasks are written on the way.
example: selective
example_overrides:
  - agentic.environment.model=HuggingFaceTB/SmolLM2-360M-Instruct
  - agentic.environment.reasons=false
  - agentic.environment.judges=false
  - agentic.selectors.dream_env.model=HuggingFaceTB/SmolLM2-360M-Instruct
agentic:
  environment: {name: dream_env, inner: null}
  selectors: [{name: dream_env}]

claim:
  says: Where the real environment cannot be trained on, rollouts against a world model raise the real accuracy.
  tasks: dreams
  baseline: untrained
  measure: accuracy
  direction: higher
  overrides:
    - agentic.environment.model=scripted/world
    - agentic.selectors=[]  # A task here is its columns, which no model can rewrite.
