# @package _global_
# MASS (arXiv 2502.02533): searches for the prompts of small blocks, then for a team of them, then for its prompts.
example: two_sums
example_overrides:
  - agentic.searcher.reflector=HuggingFaceTB/SmolLM2-360M-Instruct
  - agentic.searcher.selection_size=8
  - trainer.total_training_steps=30
actor_rollout_ref:
  rollout:
    val_kwargs: {temperature: 0.7, do_sample: true}
agentic:
  searcher: {name: mass}
  agent: {name: mass}
  max_turns: 10
  loss: []

claim:
  # These tasks' policy reads only a role's name from its prompt, so this tests the search for a team alone.
  says: The team that it finds is right more often than a lone predictor.
  tasks: committee
  baseline: untrained
  measure: accuracy
  direction: higher
  overrides:
    - agentic.searcher.reflector=scripted/expert
    - agentic.searcher.rounds=0
    - agentic.searcher.selection_size=32
    - agentic.searcher.repeats=1
    - "agentic.agent.instructions.critic='[critic]'"
