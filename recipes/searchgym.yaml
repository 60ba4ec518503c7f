# SearchGym (arXiv 2601.14615): questions of 1 to 12 hops on an invented encyclopedia, short ones first.
# These two worlds have 40 people each. For the paper's size, and then files to name in place of these:
#   python -m verl_agentic_methods.search_tasks.searchgym_tasks FOLDER
actor_rollout_ref:
  model: {path: HuggingFaceTB/SmolLM2-135M-Instruct}
  actor: {optim: {lr: 1e-5}}
  rollout: {n: 8}
data:
  train_files: ${beside:data/searchgym_train.jsonl}
  val_files: ${beside:data/searchgym_val.jsonl}
  train_batch_size: 4
  max_prompt_length: 512
  max_response_length: 4096
trainer: {total_training_steps: 10}
agentic:
  tools: [{name: encyclopedia, corpus: "${beside:data/searchgym_corpus.jsonl}"}]
  tool_manager: {name: tags}
  rewards: [{name: searchgym}]
  selectors: [{name: craft_gui, difficulty_column: hops, boundaries: [6]}]
  max_turns: 16
  max_turn_tokens: 64
