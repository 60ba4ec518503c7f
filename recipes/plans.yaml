# Recommend one of four sports to a scripted user whose tastes are hidden, for `method=curio`.
actor_rollout_ref:
  model: {path: HuggingFaceTB/SmolLM2-135M-Instruct}
  actor: {optim: {lr: 1e-5}}
  rollout: {n: 8}
data:
  train_files: ${beside:data/plans.jsonl}
  train_batch_size: 4
  max_prompt_length: 128
  max_response_length: 192
trainer: {total_training_steps: 8}
agentic:
  system_prompt: Ask short questions, then recommend yoga, basketball, running or football.
  environment: {name: user, path: "${beside:data/athlete.py}"}
  tool_manager: {name: tags}
  rewards: [{name: exact_match}]
  max_turns: 4
  max_turn_tokens: 32
