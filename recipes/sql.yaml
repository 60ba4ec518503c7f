# Questions about a small database, answered with a query that the model may try first. Each task has a demonstration.
actor_rollout_ref:
  model: {path: HuggingFaceTB/SmolLM2-135M-Instruct}
  actor: {optim: {lr: 2e-5}}
  rollout: {n: 4}
data:
  train_files: ${beside:data/sql_train.jsonl}
  val_files: ${beside:data/sql_val.jsonl}
  train_batch_size: 4
  max_prompt_length: 192
  max_response_length: 128
trainer:
  total_training_steps: 8
agentic:
  system_prompt: The table is pets (kind, town, age). Answer with a query.
  tools: [{name: sql, database: "${beside:data/pets.sqlite}"}]
  tool_manager: {name: tags}
  rewards: [{name: sql_match, database: "${beside:data/pets.sqlite}"}]
  max_turns: 3
  max_turn_tokens: 48
