# τ²-bench's retail domain with GRPO, as in SINKFLEX-RL (arXiv 2608.10357), whose attention kernel is left out. The
# sizes are ours: Qwen3-8B on one node of 8 GPUs. Not run on GPUs. Every node needs the extra `tau2` and the checkout.
# First: git clone https://github.com/sierra-research/tau2-bench data/tau2-bench
#        python recipes/cluster/prepare_tau2.py data/tau2-bench retail
# Then serve the model that plays the customer and judges, and give its address in place of 127.0.0.1.
defaults: [{backend: fsdp}, {method: grpo}, _self_]
actor_rollout_ref:
  model: {path: Qwen/Qwen3-8B}
  actor:
    optim: {lr: 1e-6}
    ppo_mini_batch_size: 16
  rollout:
    n: 8
    val_kwargs: {n: 4, temperature: 0.7, do_sample: true}
data:
  train_files: data/tau2_retail/train.jsonl
  val_files: data/tau2_retail/val.jsonl
  train_batch_size: 32
  max_prompt_length: 8192
  max_response_length: 16384
  apply_chat_template_kwargs: {enable_thinking: false}
trainer: {total_training_steps: 200, test_freq: 10}
agentic:
  environment:
    name: tau2
    domain_path: data/tau2-bench
    domain: retail
    model: &customer {path: Qwen/Qwen3-30B-A3B-Instruct-2507, url: "http://127.0.0.1:8000/v1"}
  tool_manager: {name: template}
  rewards: [{name: tau2, judge: *customer}]
  max_turns: 60
  max_turn_tokens: 1024
  max_saved_trees: 8
on_backend:
  fsdp:
    actor_rollout_ref:
      actor:
        ppo_max_token_len_per_gpu: 24576
        fsdp_config: {optimizer_offload: true}
      rollout: {gpu_memory_utilization: 0.7}
  megatron:
    actor_rollout_ref:
      actor:
        ppo_max_token_len_per_gpu: 24576
        megatron:
          tensor_model_parallel_size: 4
          param_offload: true
          optimizer_offload: true
          override_transformer_config: {recompute_granularity: full, recompute_method: uniform, recompute_num_layers: 1}
      rollout: {gpu_memory_utilization: 0.7}
