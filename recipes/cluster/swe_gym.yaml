# Fixing GitHub issues in containers: Qwen3-32B on SWE-Gym, over eight nodes of 8 GPUs. Not run on GPUs or its images.
# First: python recipes/cluster/prepare_swe.py. Every node needs Podman and verl-agentic[swe-bench], and room for the
# images, each of which is pulled at its first use. With `storage` on XFS or Btrfs, a workspace takes almost no room.
defaults: [{backend: fsdp}, {method: grpo}, _self_]
actor_rollout_ref:
  model: {path: Qwen/Qwen3-32B}
  actor:
    optim: {lr: 1e-6}
    ppo_mini_batch_size: 64
  rollout: {n: 8}
data:
  train_files: data/swe_gym/train.parquet
  val_files: data/swe_gym/val.parquet
  train_batch_size: 64
  max_prompt_length: 8192
  max_response_length: 32768
trainer: {total_training_steps: 200, test_freq: 20}
agentic:
  system_prompt: >-
    The repository in /testbed has the issue below. Find the cause, change the source so that it is resolved, and check
    your change. Hidden tests will judge it. When you are done, reply without a call.
  tools: [{name: workspace, engine: podman, time_limit: 120, memory_mb: 8192, max_processes: 1024, concurrency: 16}]
  tool_manager: {name: template}
  rewards: [{name: hidden_tests, time_limit: 900, concurrency: 8}]
  max_turns: 50
  max_saved_trees: 64
on_backend:
  fsdp:
    trainer: {nnodes: 8}
    actor_rollout_ref:
      actor:
        ppo_max_token_len_per_gpu: 40960
        fsdp_config: {param_offload: true, optimizer_offload: true}
      rollout: &rollout
        tensor_model_parallel_size: 8
        gpu_memory_utilization: 0.6
        agent: {num_workers: 32}
  megatron:
    trainer: {nnodes: 8}
    actor_rollout_ref:
      actor:
        ppo_max_token_len_per_gpu: 40960
        megatron:
          tensor_model_parallel_size: 8
          pipeline_model_parallel_size: 2
          param_offload: true
          optimizer_offload: true
          override_transformer_config: {recompute_granularity: full, recompute_method: uniform, recompute_num_layers: 1}
      rollout: *rollout
