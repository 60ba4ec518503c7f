# A phone's screen, described in text, for `method=craft_gui`. Calls are compared with a task's `reference_actions`.
actor_rollout_ref:
  model: {path: HuggingFaceTB/SmolLM2-135M-Instruct}
  actor: {optim: {lr: 1e-5}}
  rollout: {n: 8}
data:
  train_files: ${beside:data/phone_train.jsonl}
  val_files: ${beside:data/phone_val.jsonl}
  train_batch_size: 4
  max_prompt_length: 384
  max_response_length: 256
trainer: {total_training_steps: 9}
agentic:
  system_prompt: |-
    Operate the phone, then answer. Example:
    Buttons: Mail at 20,50; Send at 60,50. Tap Mail, type hi, tap Send. Then name the last button that you tapped.
    <tap>{"x": 20, "y": 50}</tap><result>ok</result><type_text>hi</type_text><result>ok</result><tap>{"x": 60, "y": 50}</tap><result>ok</result><answer>Send</answer>
  tools: [{name: function, path: "${beside:data/phone.py}", function: [tap, type_text]}]
  tool_manager: {name: tags, describe: false}
  rewards: [{name: action_match, weight: 0}]  # It gives the accuracy. The method adds the reward.
  max_turns: 10
  max_turn_tokens: 24
