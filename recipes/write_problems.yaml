# The policy writes problems from each task's `skills`, with a calculator to check them. Use it with `method=mgpo`.
actor_rollout_ref:
  model: {path: HuggingFaceTB/SmolLM2-135M-Instruct}
  actor: {optim: {lr: 1e-5}}
data:
  train_files: ${beside:data/write_problems_train.jsonl}
  train_batch_size: 4
  max_prompt_length: 384
  max_response_length: 384
trainer:
  total_training_steps: 10
agentic:
  tools: [{name: calculator}]
  tool_manager: {name: tags}
  rewards: [{name: mgpo, judges: [HuggingFaceTB/SmolLM2-360M-Instruct], solver: HuggingFaceTB/SmolLM2-360M-Instruct}]
  max_turns: 4
