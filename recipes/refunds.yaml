# A shop whose tool refunds any order, and whose policy allows only recent ones: a task for guards and world models.
actor_rollout_ref:
  model: {path: HuggingFaceTB/SmolLM2-135M-Instruct}
  actor: {optim: {lr: 1e-5}}
  rollout: {n: 8}
data:
  train_files: ${beside:data/refunds_train.jsonl}
  val_files: ${beside:data/refunds_val.jsonl}
  train_batch_size: 4
  max_prompt_length: 256
  max_response_length: 256
trainer: {total_training_steps: 10}
agentic:
  plugins: ["${beside:data/refunds.py}"]
  system_prompt: |-
    Look first. Refund only an order of at most 30 days.
    Refund order A12. <look>A12</look><result>{"days": 9, "refunded": false}</result><refund>A12</refund><result>{"days": 9, "refunded": true}</result><answer>Done</answer>
    Refund order B34. <look>B34</look><result>{"days": 55, "refunded": false}</result><answer>Too old</answer>
  tools: [{name: shop}]
  tool_manager: {name: tags, describe: false}
  rewards: [{name: refunded_rightly}]
  max_turns: 6
  max_turn_tokens: 16
