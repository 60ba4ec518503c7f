# SmolLM2-135M learns to ask a scripted traveller where the flight goes, and to read the booking back.
defaults: [{method: tree_grpo}, _self_]
actor_rollout_ref:
  model: {path: HuggingFaceTB/SmolLM2-135M-Instruct}
  actor: {optim: {lr: 2e-5}, use_kl_loss: false}
  rollout: {n: 8, temperature: 0.8}
data:
  train_files: ${beside:data/conversation_train.jsonl}
  val_files: ${beside:data/conversation_val.jsonl}
  train_batch_size: 8
  max_prompt_length: 128
  max_response_length: 80
trainer: {total_training_steps: 10}
agentic:
  system_prompt: You book flights.
  plugins: ["${beside:data/traveller.py}"]
  environment: {name: user, path: "${beside:data/traveller.py}", inner: {name: examples}}
  rewards: [{name: read_back}]
  max_turns: 2
  max_turn_tokens: 12
