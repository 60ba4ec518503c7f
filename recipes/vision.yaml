# SmolVLM-256M learns to stop at red lights and go at green ones, on two cores. Guessing passes all three once in eight.
# `verl-agentic eval vision agentic.environment.blank=true` then tests it without the pictures.
actor_rollout_ref:
  model: {path: HuggingFaceTB/SmolVLM-256M-Instruct}
  actor:
    optim: {lr: 2e-5}
    ppo_mini_batch_size: 3
    freeze_vision_tower: true
  rollout: {n: 12}
data:
  train_files: ${beside:data/lights_train.csv}
  val_files: ${beside:data/lights_val.csv}
  train_batch_size: 6
  max_prompt_length: 64
  max_response_length: 128
  # One small tile, which is four tokens.
  mm_processor_kwargs: {do_image_splitting: false, size: {longest_edge: 128}, max_image_size: {longest_edge: 128}}
trainer: {total_training_steps: 12}
agentic:
  plugins: ["${beside:data/lights.py}"]
  environment: {name: lights}
  tool_manager: {name: tags, answer_tag: null}
  rewards: [{name: arrived}]
  max_turns: 3
  max_turn_tokens: 4
