# Rock, paper, scissors in self-play. The other seat is the current policy or one of its snapshots, and is not trained.
# After Fictitious Cross-Play.
actor_rollout_ref:
  model: {path: HuggingFaceTB/SmolLM2-135M-Instruct}
  actor: {optim: {lr: 2e-6}}
  rollout:
    val_kwargs: {n: 16, temperature: 1.0, do_sample: true}
data:
  train_files: ${beside:data/duel_train.jsonl}
  val_files: ${beside:data/duel_val.jsonl}
  train_batch_size: 4
  max_prompt_length: 64
  max_response_length: 4
trainer:
  total_training_steps: 100
agentic:
  models:
    opponent:
      snapshots: {every: 20, keep: 8, current: 0.5}
  system_prompt: Pick one.
  # Its roles move at once, each blind to the other.
  agent: {name: magrpo, roles: {player: "", opponent: ""}, num_turns: 1}
  rewards: [{name: duel}]
  selectors: [{name: opponent_pool}]
  max_turn_tokens: 3
