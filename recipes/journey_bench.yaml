# JourneyBench (arXiv 2601.00596): follow a procedure for returns. agentic.agent=journey_steps shows one step at a time.
# Validation plays the same paths with other values. It shows the format: SmolLM2-135M is not known to learn it.
actor_rollout_ref:
  model: {path: HuggingFaceTB/SmolLM2-135M-Instruct}
  actor: {optim: {lr: 1e-5}}
  rollout: {n: 8}
data:
  train_files: ${beside:data/returns.jsonl}
  val_files: ${beside:data/returns.jsonl}
  train_batch_size: 4
  max_prompt_length: 640
  max_response_length: 384
trainer: {total_training_steps: 8}
agentic:
  environment: {name: journey, procedure: "${beside:data/returns.yaml}"}
  tool_manager: {name: tags, answer_tag: null}
  rewards: [{name: journey}]
  max_turns: 10
  max_turn_tokens: 40
