# Supervised, then RL. Conversations teach SmolLM2-135M to call a calculator, but only guess at what the invented
# words of its tasks mean. Rewards teach that. For RL alone, add 'agentic.phases=[]'.
actor_rollout_ref:
  model: {path: HuggingFaceTB/SmolLM2-135M-Instruct}
  actor: {optim: {lr: 1e-5}}
  rollout: {n: 8}
data:
  train_files: ${beside:data/operators_train.jsonl}
  val_files: ${beside:data/operators_val.jsonl}
  train_batch_size: 6
  max_prompt_length: 64
  max_response_length: 48
trainer:
  total_training_steps: 8
agentic:
  system_prompt: Be exact.
  tools: [{name: calculator}]
  tool_manager: {name: tags, tags: {calculator: calc}, describe: false}
  rewards: [{name: exact_match}]
  max_turns: 2
  max_turn_tokens: 16
  phases:
    - name: imitate
      demonstrations: ${beside:data/operators_conversations.jsonl}
      data: {shuffle: false}
      actor_rollout_ref: {actor: {optim: {lr: 1e-4}}}
    - name: rl
