# MiniWoB++ in Chromium, from screenshots. It needs the extra `browser`, and has not been tuned to learn.
actor_rollout_ref:
  model: {path: HuggingFaceTB/SmolVLM-256M-Instruct}
  actor: {freeze_vision_tower: true}
  rollout: {n: 8}
data:
  train_files: ${beside:data/seeds_train.jsonl}
  val_files: ${beside:data/seeds_val.jsonl}
  train_batch_size: 4
  max_prompt_length: 512
  max_response_length: 256
  mm_processor_kwargs: {do_image_splitting: false, size: {longest_edge: 256}, max_image_size: {longest_edge: 256}}
trainer: {total_training_steps: 10}
agentic:
  agent: {name: react, max_images: 2}
  tools: [{name: miniwob, task: click-button}]
  tool_manager: {name: tags}
  max_turns: 3
  max_turn_tokens: 24
