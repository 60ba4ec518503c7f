"""The verl keys that would have no effect, and so are refused unless they keep their default."""

from collections.abc import Mapping

from verl_agentic.recipe.draft import Draft
from verl_agentic.recipe.nested import is_under
from verl_agentic.recipe.overlap import DERIVED
from verl_agentic.recipe.verl_config import ACTOR, MODEL, ROLLOUT


def _keys(section: str, names: str) -> tuple[str, ...]:
    return tuple(f"{section}.{name}" for name in names.split())


Reasons = Mapping[tuple[str, ...], str]
"""Keys and whole sections, with why they are refused."""

REFUSED: Reasons = {
    (f"{ROLLOUT}.multi_turn", *_keys("data", "tool_config_path function_tool_path")): (
        "turns and calls are set by agentic.max_turns, agentic.tools and agentic.tool_manager"
    ),
    (f"{ROLLOUT}.agent",): "episodes are played by agentic.agent and agentic.strategy",
    ("reward", "reward_model", "custom_reward_function", "sandbox_fusion", "data.reward_fn_key"): (
        "episodes are scored by agentic.rewards, or by reward.custom_reward_function"
    ),
    (f"{ACTOR}.policy_loss",): "the objective is set by agentic.loss",
    ("distillation",): "verl's distillation is not supported. A teacher is one of agentic.signals",
    ("trainer.use_v1", "trainer.v1", "actor_rollout_ref.hybrid_engine", f"{ROLLOUT}.mode"): (
        "verl's V1 trainer runs in the mode sync or colocate_async, and agentic.selectors choose and refill its tasks"
    ),
    (
        "algorithm.filter_groups",
        *_keys("algorithm", "use_pf_ppo pf_ppo"),
        "data.gen_batch_size",
        f"{ROLLOUT}.over_sample_rate",
    ): "groups are dropped, refilled and reweighted by agentic.selectors",
    _keys(
        "data",
        "custom_cls tokenizer use_shm trust_remote_code dataloader_num_workers filter_overlong_prompts_workers "
        "val_batch_size validation_shuffle return_raw_input_ids return_raw_chat return_full_prompt truncation",
    ): "verl's dataset class is not used. Tasks are read whole, by agentic.columns, and prompts are never cut",
    (
        *_keys("data", "image_key video_key audio_key image_patch_size return_multi_modal_inputs mm_processor_kwargs"),
        f"{ACTOR}.freeze_vision_tower",
    ): "images, video and audio are not supported",
    _keys("trainer", "rollout_data_dir validation_data_dir"): "episodes are saved in agentic.run_dir, under episodes/",
    (f"{ACTOR}.use_prefix_grouper",): "agentic.pack_trees computes shared prefixes once",
    (f"{ACTOR}.grad_clip", "critic.grad_clip"): "verl's engine ignores it, and reads optim.clip_grad",
    (
        f"{ACTOR}.ppo_micro_batch_size",
        "critic.ppo_micro_batch_size",
        f"{ROLLOUT}.log_prob_micro_batch_size",
        "actor_rollout_ref.ref.log_prob_micro_batch_size",
    ): "verl's engine reads the same key with _per_gpu",
    _keys(ROLLOUT, "prompt_length response_length"): "set data.max_prompt_length and data.max_response_length",
    _keys(ROLLOUT, "do_sample ignore_eos calculate_log_probs"): (
        "training always samples, stops at the end token and keeps the log-probabilities"
    ),
    (f"{ROLLOUT}.enable_rollout_routing_replay", f"{ACTOR}.megatron.router_replay"): "router replay is not supported",
    (f"{ACTOR}.checkpoint.async_save", "critic.checkpoint.async_save"): (
        "a checkpoint is marked complete, and older ones are removed, as soon as verl has saved it"
    ),
    ("skip", "transfer_queue"): "trees travel through Ray's object store, and saved rollouts are never replayed",
    ("model_engine",): "choose backend=cpu, backend=fsdp or backend=megatron",
}

_MODE = "trainer.v1.trainer_mode"
_ASYNC_KEYS = _keys(
    "trainer.v1", "colocate_async.num_warmup_batches sampler.max_off_policy_threshold sampler.max_off_policy_strategy"
)
_HONOURED = (f"{ROLLOUT}.agent.num_workers", _MODE, *_ASYNC_KEYS)
"""Keys in a refused section that work all the same."""

_MEGATRON_LORA = _keys(f"{MODEL}.lora", "type rank alpha dropout target_modules exclude_modules adapter_path")
_FSDP: Reasons = {_MEGATRON_LORA: f"LoRA is set by {MODEL}.lora_rank and the keys beside it"}

IGNORED_BY: Mapping[str, Reasons] = {
    "fsdp": _FSDP,
    "cpu": {
        **_FSDP,
        _keys(
            ROLLOUT,
            "name gpu_memory_utilization enforce_eager cudagraph_capture_sizes engine_kwargs enable_chunked_prefill "
            "tensor_model_parallel_size data_parallel_size expert_parallel_size pipeline_model_parallel_size "
            "logprobs_mode scheduling_policy multi_stage_wake_up quantization quantization_config_file "
            "disaggregation prometheus",
        ): "It has a generator of its own",
        ("trainer.device", *_keys(MODEL, "use_liger use_fused_kernels")): "It runs on CPUs",
    },
    "megatron": {
        _keys(MODEL, "lora_rank lora_alpha target_modules exclude_modules lora_adapter_path"): (
            f"LoRA is set under {MODEL}.lora"
        ),
        _keys(MODEL, "enable_gradient_checkpointing enable_activation_offload use_liger tiled_mlp"): (
            f"Its counterparts are under {ACTOR}.megatron"
        ),
    },
}


def refuse_unused_keys(draft: Draft) -> None:
    _refuse_by_trainer_mode(draft)
    _refuse(draft, REFUSED, "not used:")
    _refuse(draft, IGNORED_BY[draft.backend], f"the {draft.backend} backend ignores it.")


def _refuse(draft: Draft, reasons: Reasons, verdict: str) -> None:
    for sections, reason in reasons.items():
        changed = [key for section in sections for key in draft.changed(section)]
        for key in changed:
            if not any(is_under(key, used) for used in (*DERIVED, *_HONOURED)):
                raise draft.error(key, f"{verdict} {reason}")


def _refuse_by_trainer_mode(draft: Draft) -> None:
    if draft[_MODE] == "separate_async":
        raise draft.error(
            _MODE,
            "separate_async is not supported. It samples anew for each update of a step, while shapers, advantages "
            "and plugin state work on a whole step. Use colocate_async",
        )
    if draft[_MODE] == "sync":
        for key in _ASYNC_KEYS:
            if draft.changed(key):
                raise draft.error(key, f"not used: it needs {_MODE}=colocate_async")
    elif draft["agentic.deterministic"]:
        raise draft.error(_MODE, "which trees a step trains depends on timing, so agentic.deterministic cannot hold")
