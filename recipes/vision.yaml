# SmolVLM-256M learns to open three gates by the colours of their lamps, on two cores. One guess in 27 passes them all.
# `verl-agentic eval vision agentic.environment.blank=true` then tests it without the pictures.
actor_rollout_ref:
  model: {path: HuggingFaceTB/SmolVLM-256M-Instruct}
  actor:
    optim: {lr: 5e-6}
    ppo_mini_batch_size: 3
    freeze_vision_tower: true
  rollout: {n: 16}
data:
  train_files: ${beside:data/lights_train.csv}
  val_files: ${beside:data/lights_val.csv}  # Each order of colours, twice.
  train_batch_size: 6
  max_prompt_length: 64
  max_response_length: 160
  # One tile, which is 16 tokens. At half the size, the model cannot tell the colours apart.
  mm_processor_kwargs: {do_image_splitting: false, size: {longest_edge: 256}, max_image_size: {longest_edge: 256}}
trainer: {total_training_steps: 8}
agentic:
  plugins: ["${beside:data/lights.py}"]
  environment: {name: lights}
  tool_manager: {name: tags, answer_tag: null}
  rewards: [{name: arrived}]
  max_turns: 3
  max_turn_tokens: 3
