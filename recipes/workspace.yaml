# SmolLM2-135M learns chores with files in a sandboxed workspace, under hidden tests. It needs bubblewrap.
defaults: [{method: tree_grpo}, _self_]
actor_rollout_ref:
  model: {path: HuggingFaceTB/SmolLM2-135M-Instruct}
  actor: {optim: {lr: 2e-5}, use_kl_loss: false}
  rollout: {n: 8}
data:
  train_files: ${beside:data/chores_train.jsonl}
  val_files: ${beside:data/chores_val.jsonl}
  train_batch_size: 6
  max_prompt_length: 128
  max_response_length: 96
trainer:
  total_training_steps: 8
agentic:
  system_prompt: Use the shell.
  tools: [{name: workspace, editor: false}]
  tool_manager: {name: tags, answer_tag: null, describe: false, placement: message, max_result_chars: 80}
  rewards: [{name: hidden_tests}]
  max_turns: 2
  max_turn_tokens: 14
