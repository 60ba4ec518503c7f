# τ²-bench's game on a small domain of our own, a hotel's front desk, with a scripted guest. It shows the format:
# SmolLM2-135M is not known to learn it. cluster/tau2_retail is the benchmark itself.
actor_rollout_ref:
  model: {path: HuggingFaceTB/SmolLM2-135M-Instruct}
  actor: {optim: {lr: 1e-5}}
  rollout: {n: 8}
data:
  train_files: ${beside:data/hotel/train.jsonl}
  val_files: ${beside:data/hotel/val.jsonl}
  train_batch_size: 4
  max_prompt_length: 384
  max_response_length: 384
trainer: {total_training_steps: 8}
agentic:
  environment: {name: tau2, domain_path: "${beside:data/hotel}", path: "${beside:data/hotel/guest.py}"}
  tool_manager: {name: tags, answer_tag: null}
  rewards: [{name: tau2}]
  max_turns: 8
  max_turn_tokens: 32
