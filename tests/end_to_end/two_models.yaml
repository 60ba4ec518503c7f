actor_rollout_ref:
  actor: {optim: {lr: 0.02}}
  rollout: {n: 32}
data:
  train_files: toy.jsonl
  val_files: toy.jsonl
  val_max_samples: 3
  train_batch_size: 2
  max_prompt_length: 512
  max_response_length: 4
trainer: {total_training_steps: 8, save_freq: 5}
agentic:
  plugins: [two_models.py]
  models: {second: {}}
  agent: {name: magrpo, roles: {first: "", second: ""}, num_turns: 1}
  rewards: [{name: digit_and_capital}]
  max_turn_tokens: 1
  deterministic: true
