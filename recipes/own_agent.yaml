# An agent that imports only `openai` learns to multiply with its own calculator. It needs `pip install openai`.
actor_rollout_ref:
  model: {path: HuggingFaceTB/SmolLM2-135M-Instruct}
  actor: {optim: {lr: 2e-5}}
  rollout: {n: 8}
data:
  train_files: ${beside:data/products_train.jsonl}
  val_files: ${beside:data/products_val.jsonl}
  train_batch_size: 4
  max_prompt_length: 192
  max_response_length: 64
trainer:
  total_training_steps: 6
agentic:
  agent: {name: own_agent, path: "${beside:agents/multiplier.py}", function: solve}
  rewards: [{name: exact_match}]
  max_turn_tokens: 16
