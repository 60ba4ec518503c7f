# SmolLM2-360M finds a prompt under which it gives a bare answer, and its weights stay as they are.
defaults: [{method: prompt_search}]
actor_rollout_ref:
  model: {path: HuggingFaceTB/SmolLM2-360M-Instruct}
  actor: {optim: {lr: 2e-5}}  # For `method=grpo`.
  rollout: {n: 4}
data:
  train_files: ${beside:data/homes_train.jsonl}
  val_files: ${beside:data/homes_val.jsonl}
  train_batch_size: 4
  max_prompt_length: 96
  max_response_length: 10
trainer:
  total_training_steps: 4
agentic:
  system_prompt: Answer the question.
  rewards: [{name: exact_match}]
  searcher:
    name: prompt_search
    reflector: HuggingFaceTB/SmolLM2-360M-Instruct
    minibatch: 2
    selection_size: 10
    max_tokens: 20
    temperature: 0.6
    # So small a reflector needs a short request with an example. For a strong one, remove this and `max_tokens`.
    request: |-
      You write rules for the form of replies.

      Task: What is 2+2?
      Assistant: Well, 2+2 makes 4.
      Expected: 4
      Score: 0
      Old rule: Be helpful.
      New rule: Reply with just the number.

      <side_info>
      Old rule: <curr_param>
      Write the new rule.
