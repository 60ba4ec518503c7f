"""What `backend=fsdp` needs changed to run without a GPU."""

from tests.kit.tiny import save_tiny_model

ON_CPU = [
    "backend=fsdp",
    "trainer.device=cpu",
    *(
        f"actor_rollout_ref.{key}"
        for key in (
            "rollout.dtype=float32",
            "rollout.agent.num_workers=1",
            "rollout.max_num_seqs=32",
            "rollout.max_num_batched_tokens=2048",
            "rollout.checkpoint_engine.update_weights_bucket_megabytes=8",
            "rollout.engine_kwargs.vllm={distributed_executor_backend:uni,kv_cache_memory_bytes:50000000}",
            "model.override_config={attn_implementation:sdpa}",
            "model.use_remove_padding=false",
            "actor.use_torch_compile=false",
            "actor.fsdp_config.use_torch_compile=false",
            "actor.optim.lr=0.01",
        )
    ),
    "++actor_rollout_ref.actor.fsdp_config.mixed_precision={param_dtype:fp32}",
]


def save_model(folder, seed=0):
    """vLLM's CPU attention has no smaller heads."""
    return save_tiny_model(folder, seed=seed, head_dim=32, max_position_embeddings=2048)
