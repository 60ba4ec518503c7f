# The phone's screen as a screenshot, for `method=craft_gui`, `bepa` or `replay_arpo`. It has not been tuned to learn.
defaults: [phone, _self_]

actor_rollout_ref:
  model: {path: HuggingFaceTB/SmolVLM-256M-Instruct}
  actor: {freeze_vision_tower: true}
data:
  train_files: ${beside:data/screenshots_train.jsonl}
  val_files: ${beside:data/screenshots_val.jsonl}
  max_response_length: 512
  mm_processor_kwargs: {do_image_splitting: false, size: {longest_edge: 256}, max_image_size: {longest_edge: 256}}
agentic:
  plugins: ["${beside:data/screen.py}"]
  system_prompt: |-
    Operate the phone, whose screen is 100 pixels wide and high. Then answer. Example:
    <tap>{"x": 20, "y": 50}</tap> <type_text>hi</type_text> <answer>Mail</answer>
  agent: {name: react, max_images: 1}
  tools: [{name: screen}]
  rewards: [{name: action_match}]
