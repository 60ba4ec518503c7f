# TextArena's game of guessing a number. It needs: pip install "verl-agentic[textarena]"
actor_rollout_ref:
  model: {path: HuggingFaceTB/SmolLM2-135M-Instruct}
  actor: {optim: {lr: 1e-5}}
  rollout: {n: 4}
data:
  train_files: ${beside:data/seeds_train.jsonl}
  val_files: ${beside:data/seeds_val.jsonl}
  train_batch_size: 4
  max_prompt_length: 256
  max_response_length: 512
trainer: {total_training_steps: 10}
agentic:
  system_prompt: Reply with only your move, such as [7].
  environment: {name: textarena, game: GuessTheNumber-v0}
  max_turns: 6
  max_turn_tokens: 24
