# A task that takes two models. Both see the same question, "fish or book?", and each says one word, unseen by the
# other. The team scores only for "fish book". One model in both roles would say the same word twice.
defaults: [{method: magrpo}, _self_]

actor_rollout_ref:
  model: {path: HuggingFaceTB/SmolLM2-135M-Instruct}
  actor: {optim: {lr: 1e-5}}
  rollout: {n: 8}
data:
  train_files: ${beside:data/word_pairs_train.jsonl}
  val_files: ${beside:data/word_pairs_val.jsonl}
  train_batch_size: 8
  max_prompt_length: 64
  max_response_length: 4
trainer:
  total_training_steps: 4
agentic:
  models:
    second: {}  # The policy plays the first role.
  system_prompt: Pick one.
  agent: {name: magrpo, roles: {first: "", second: ""}, num_turns: 1, separator: " "}
  rewards: [{name: exact_match}]
  max_turn_tokens: 1
