defaults: [{backend: cpu}, _self_]
actor_rollout_ref:
  model: {path: model}
  actor: {optim: {lr: 0.01}}
  rollout:
    n: 4
    dtype: float32
    val_kwargs: {temperature: 1.0, do_sample: true}
data:
  train_files: tasks.parquet
  val_files: tasks.parquet
  val_max_samples: 2
  train_batch_size: 2
  max_prompt_length: 1024
  max_response_length: 64
trainer: {total_training_steps: 2}
agentic:
  plugins: [game.py]
  tools: [{name: coin}]
  tool_manager: {name: letters}
  rewards: [{name: early}]
  max_turns: 3
  max_turn_tokens: 12
  deterministic: true
