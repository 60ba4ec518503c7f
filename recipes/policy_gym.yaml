# Write a control policy as code, try it within a budget, and be scored on hidden seeds. It needs the extra `gym`.
# The experts are one-line rules, over 100 seeds. It shows the format: SmolLM2-135M is not known to learn it.
actor_rollout_ref:
  model: {path: HuggingFaceTB/SmolLM2-135M-Instruct}
  actor: {optim: {lr: 1e-5}}
  rollout: {n: 8}
data:
  train_files: ${beside:data/control.jsonl}
  train_batch_size: 2
  max_prompt_length: 512
  max_response_length: 768
trainer: {total_training_steps: 8}
agentic:
  environment: {name: policy_gym}
  tool_manager: {name: tags, answer_tag: null}
  rewards: [{name: policy_gym}]
  max_turns: 4
  max_turn_tokens: 160
