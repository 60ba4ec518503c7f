"""The table of verl's keys: those that we read, turn into a plugin's setting or refuse, and the values they take.

verl reads the other keys itself. The manual's table is written from this one, by `docs/plugin_reference.py`.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from types import NoneType
from typing import Any, get_args

from verl_agentic.training.loss import Aggregation

ACTOR = "actor_rollout_ref.actor"
MODEL = "actor_rollout_ref.model"
ROLLOUT = "actor_rollout_ref.rollout"
MULTI_TURN = f"{ROLLOUT}.multi_turn"

Range = tuple[str, Callable[[float], bool]]
"""The numbers that a key takes, in words and as a test."""

_POSITIVE: Range = ("above 0", lambda value: value > 0)
_NON_NEGATIVE: Range = ("0 or more", lambda value: value >= 0)
_FRACTION: Range = ("above 0 and at most 1", lambda value: 0 < value <= 1)
_POSITIVE_OR_ALL: Range = ("above 0, or -1 for all", lambda value: value > 0 or value == -1)

_KL = [f"{name}{sign}" for name in ("kl", "k1", "abs", "mse", "k2", "low_var_kl", "k3") for sign in ("", "+")]
_LOGGERS = "console file tensorboard wandb vemlp_wandb mlflow swanlab clearml trackio rl_insight".split()  # noqa: SIM905
_FORMATS = "hermes qwen gpt-oss qwen3_coder glm seed minimax kimi deepseek_v4 gemma4".split()  # noqa: SIM905


@dataclass(frozen=True)
class Keys:
    """Keys or whole sections that take the same values. Iterating gives their full names."""

    names: str
    """Separated by spaces. `actor`, `ref`, `rollout` and `model` stand for those under `actor_rollout_ref`."""
    range: Range | None = None
    choices: Sequence[str] = ()
    types: Set[type] = frozenset()
    """Only where neither verl's dataclasses nor its defaults tell."""
    is_path: bool = False
    """Whether it names files that must exist."""
    sets: str = ""
    """The `advantage` or the `loss`, or one's `KIND.PARAMETER`. `*` is the parameter with the key's own name."""

    def __iter__(self) -> Iterator[str]:
        return (re.sub(r"^(?=(actor|ref|rollout|model)\.)", "actor_rollout_ref.", name) for name in self.names.split())


Table = Mapping[str, Sequence[Keys]]
"""Keys, by what they do."""
Refusals = Mapping[str, Keys]
"""Keys that must keep their default, by the reason. A section stands for its keys that have no row of their own."""

STALENESS_KEYS = (
    Keys("trainer.v1.sampler.max_off_policy_threshold", _POSITIVE, types={int, NoneType}),
    Keys("trainer.v1.sampler.max_off_policy_strategy", choices=["drop", "wait"]),
)
"""They need an asynchronous `trainer_mode`."""

ADDED_KEYS = Keys("reward.reward_kwargs reward_model.reward_kwargs")
"""verl reads these mappings, though its config lacks them."""

HONOURED: Table = {
    "episodes in a group": [Keys("rollout.n", _POSITIVE)],
    "sampling in training and in validation": [
        Keys("rollout.temperature rollout.val_kwargs.n", _POSITIVE),
        Keys("rollout.top_p rollout.val_kwargs.top_p", _FRACTION),
        Keys("rollout.val_kwargs.temperature", _NON_NEGATIVE),
        Keys("rollout.top_k rollout.val_kwargs"),
    ],
    "tokens in a row, and in its response": [Keys("rollout.max_model_len data.max_response_length", _POSITIVE)],
    "rollout workers": [Keys("rollout.agent.num_workers", _POSITIVE)],
    "the tasks": [
        Keys("data.train_files data.val_files", types={str, list, NoneType}, is_path=True),
        Keys("data.prompt_key data.image_key"),
    ],
    "in each environment: a seeded sample if shuffled; the first held-out tasks": [
        Keys("data.train_max_samples data.val_max_samples", _POSITIVE_OR_ALL)
    ],
    "tasks a step, and tasks an update, which must divide it": [
        Keys("data.train_batch_size actor.ppo_mini_batch_size", _POSITIVE)
    ],
    "passes over a step's tasks, and their order": [
        Keys("actor.ppo_epochs", _POSITIVE),
        Keys("actor.shuffle data.shuffle"),
        Keys("data.seed", types={int}),
    ],
    "longer tasks are left out, or else are an error": [
        Keys("data.max_prompt_length", _POSITIVE),
        Keys("data.filter_overlong_prompts"),
    ],
    "[images](vision.md)": [Keys("data.mm_processor_kwargs actor.freeze_vision_tower")],
    "the chat template": [Keys("data.apply_chat_template_kwargs model.custom_chat_template")],
    "any of verl's: calls are read in the chat template's own syntax": [
        Keys("rollout.multi_turn.format", choices=_FORMATS)
    ],
    "micro-batches": [
        Keys("actor.use_dynamic_bsz"),
        Keys("actor.ppo_max_token_len_per_gpu actor.ppo_micro_batch_size_per_gpu", _POSITIVE),
    ],
    "how a loss averages its tokens": [
        Keys("actor.loss_agg_mode", choices=get_args(Aggregation), sets="loss"),
        Keys("actor.loss_scale_factor"),
    ],
    "the KL loss and the entropy bonus": [
        Keys("actor.kl_loss_type", choices=_KL),
        Keys("actor.use_kl_loss actor.kl_loss_coef actor.entropy_coeff"),
    ],
    "KL in the reward": [
        Keys("algorithm.use_kl_in_reward algorithm.kl_ctrl"),
        Keys("algorithm.kl_penalty", choices=_KL),
        Keys("algorithm.kl_ctrl.type", choices=["fixed", "adaptive"]),
    ],
    "also `bypass_mode`; `loss_type` must be `ppo_clip`": [
        Keys("algorithm.rollout_correction"),
        Keys("algorithm.rollout_correction.rollout_is", choices=["token", "sequence"]),
        Keys("algorithm.rollout_correction.loss_type", choices=["ppo_clip"]),
    ],
    "the schedule": [
        Keys("trainer.total_training_steps", _POSITIVE, types={int, NoneType}),
        Keys("trainer.total_epochs", _POSITIVE),
        Keys("trainer.save_freq trainer.test_freq trainer.val_before_train trainer.val_only"),
    ],
    "logs and checkpoints": [
        Keys("trainer.logger", choices=_LOGGERS, types={str, list}),
        Keys("trainer.log_val_generations"),
        Keys("trainer.resume_mode", choices=["auto", "disable", "resume_path"]),
        Keys("trainer.max_actor_ckpt_to_keep", types={int, NoneType}),
    ],
    "[nodes and ranks](scaling.md#many-nodes), on every backend": [
        Keys("trainer.nnodes trainer.n_gpus_per_node", _POSITIVE)
    ],
    "[asynchronous training](scaling.md#asynchronous-training)": [
        Keys("trainer.v1.trainer_mode", choices=["sync", "colocate_async", "separate_async"]),
        Keys(
            "trainer.v1.colocate_async.num_warmup_batches trainer.v1.separate_async.num_warmup_batches",
            _NON_NEGATIVE,
            types={float},
        ),
        Keys("trainer.v1.separate_async.parameter_sync_step actor_rollout_ref.hybrid_engine"),
        *STALENESS_KEYS,
    ],
    "on exactly if a plugin needs a critic": [Keys("critic.enable")],
}

DERIVED: Table = {
    "`grpo` and `rloo` choose the advantage `grpo`; another NAME chooses `verl.NAME`": [
        Keys("algorithm.adv_estimator", sets="advantage")
    ],
    "the estimator's `norm_by_std`, `gamma` and `lam`": [
        Keys("algorithm.norm_adv_by_std_in_grpo", sets="advantage.norm_by_std"),
        Keys("algorithm.gamma algorithm.lam", sets="advantage.*"),
    ],
    "`vanilla` is `ppo_clip`; another NAME chooses the loss `verl.NAME`": [
        Keys("actor.policy_loss.loss_mode", sets="loss")
    ],
    "the first loss's `clip_low`, `clip_high` and `clip_c`": [
        Keys("actor.clip_ratio", sets="loss"),
        *(Keys(f"actor.clip_ratio_{bound}", sets=f"loss.clip_{bound}") for bound in ("low", "high", "c")),
    ],
    "the first loss's parameter of the same name": [
        Keys(
            "actor.tau_pos actor.tau_neg actor.policy_loss.clip_cov_ratio actor.policy_loss.clip_cov_lb "
            "actor.policy_loss.clip_cov_ub actor.policy_loss.kl_cov_ratio actor.policy_loss.ppo_kl_coef "
            "actor.policy_loss.dro_beta",
            sets="loss.*",
        )
    ],
    "adds the selector `dynamic_sampling`": [
        Keys("algorithm.filter_groups.enable"),
        Keys("algorithm.filter_groups.metric", choices=["acc", "reward", "score", "seq_reward"]),
    ],
    "[the agent `verl`](from-verl.md#multi-turn-runs)": [
        Keys("rollout.multi_turn.enable rollout.agent.default_agent_loop"),
        Keys("rollout.agent.agent_loop_config_path", is_path=True),
    ],
    "`agentic.max_turns`": [
        Keys("rollout.multi_turn.max_assistant_turns rollout.multi_turn.max_user_turns", _POSITIVE)
    ],
    "each adds the tool `{name: verl, path: ...}`": [
        Keys("rollout.multi_turn.tool_config_path rollout.multi_turn.function_tool_path", is_path=True)
    ],
    "the tool manager's, or those tools', parameter of the same name": [
        Keys("rollout.multi_turn.max_parallel_calls rollout.multi_turn.max_tool_response_length", _POSITIVE),
        Keys("rollout.multi_turn.tool_response_truncate_side", choices=["left", "right", "middle"]),
    ],
    "adds `compute_score` as the first verifier": [
        Keys("reward.custom_reward_function custom_reward_function"),
        Keys("reward.custom_reward_function.path custom_reward_function.path", types={str, NoneType}, is_path=True),
    ],
    "`naive`, or `dapo` with the verifier's `overlong` penalty": [
        Keys("reward.reward_manager.name reward_model.reward_manager", choices=["naive", "dapo"]),
        ADDED_KEYS,
    ],
    "where verl's default reward runs code": [Keys("reward.sandbox_fusion sandbox_fusion")],
}

ONLY_CHECKED = (
    Keys("model.path", types={str, NoneType}),
    Keys("model.lora_rank actor.optim.lr critic.optim.lr", _NON_NEGATIVE),
    Keys("model.lora_adapter_path", is_path=True),
    Keys("model.exclude_modules", types={str, list, NoneType}),
    Keys("actor.optim.lr_scheduler_type", choices=["constant", "cosine"]),
    Keys("trainer.default_local_dir", types={str}),
    Keys("trainer.experiment_name", types={str, float}),
    Keys("trainer.max_critic_ckpt_to_keep", types={int, NoneType}),
    Keys("trainer.resume_from_path", types={str, NoneType}, is_path=True),
)
"""They mean what they do in verl, which would fail on a wrong value only after Ray has started."""

UNREAD = Keys(
    "rollout.trace rollout.moe_load_balance_metrics_interval ray_kwargs.timeline_json_file trainer.balance_batch "
    "trainer.esi_redundant_time trainer.ray_wait_register_center_timeout actor_rollout_ref.nccl_timeout "
    "critic.nccl_timeout critic.forward_max_token_len_per_gpu critic.ulysses_sequence_parallel_size"
)
"""Release 0.1 accepted these, so a run folder may hold any value for them."""

WITHOUT_EFFECT = Keys(
    "data.dataloader_num_workers data.filter_overlong_prompts_workers data.val_batch_size data.validation_shuffle "
    "data.use_shm data.trust_remote_code data.return_raw_chat data.return_raw_input_ids data.return_full_prompt "
    "data.return_multi_modal_inputs data.truncation reward.num_workers reward_model.num_workers "
    "rollout.over_sample_rate rollout.calculate_log_probs rollout.multi_turn.use_inference_chat_template "
    "rollout.multi_turn.tokenization_sanity_check_mode algorithm.filter_groups.max_num_gen_batches "
    "algorithm.filter_groups.max_inflight_gen_batches trainer.rollout_data_dir trainer.validation_data_dir"
)
"""Refused keys that change nothing that is learnt. A set-up that was written for verl only gets a warning."""

COUNTERPARTS = {
    f"{ROLLOUT}.prompt_length": "data.max_prompt_length",
    f"{ROLLOUT}.response_length": "data.max_response_length",
    "data.tool_config_path": f"{MULTI_TURN}.tool_config_path",
    "data.function_tool_path": f"{MULTI_TURN}.function_tool_path",
    "data.tokenizer": f"{MODEL}.tokenizer_path",
    f"{ACTOR}.use_prefix_grouper": "agentic.pack_trees",
    f"{MODEL}.lora_rank": f"{MODEL}.lora.rank",
    f"{MODEL}.lora.rank": f"{MODEL}.lora_rank",
    **{f"{model}.grad_clip": f"{model}.optim.clip_grad" for model in (ACTOR, "critic")},
    **{
        key: f"{key}_per_gpu"
        for key in Keys(
            "actor.ppo_micro_batch_size critic.ppo_micro_batch_size "
            "rollout.log_prob_micro_batch_size ref.log_prob_micro_batch_size"
        )
    },
}
"""For a refused key, the one that takes its value."""

REFUSED: Refusals = {
    "no part of verl that runs here reads it": UNREAD,
    "turns and calls are set by agentic.max_turns, agentic.tools and agentic.tool_manager": Keys(
        "rollout.multi_turn data.tool_config_path data.function_tool_path"
    ),
    "episodes are played by agentic.agent and agentic.strategy": Keys("rollout.agent"),
    "episodes are scored by agentic.rewards, or by reward.custom_reward_function": Keys(
        "reward reward_model data.reward_fn_key"
    ),
    "the objective is set by agentic.loss": Keys("actor.policy_loss"),
    "verl's distillation is not supported. A teacher is one of agentic.signals": Keys("distillation"),
    "our step runs on verl's V1 trainer, and agentic.selectors choose and refill its tasks": Keys(
        "trainer.use_v1 trainer.v1 rollout.mode"
    ),
    "groups are dropped, refilled and reweighted by agentic.selectors": Keys(
        "algorithm.filter_groups algorithm.use_pf_ppo algorithm.pf_ppo data.gen_batch_size rollout.over_sample_rate"
    ),
    "verl's dataset class is not used. Tasks are read whole, by agentic.columns, and prompts are never cut": Keys(
        "data.custom_cls data.tokenizer data.use_shm data.trust_remote_code data.dataloader_num_workers "
        "data.filter_overlong_prompts_workers data.val_batch_size data.validation_shuffle data.return_raw_input_ids "
        "data.return_raw_chat data.return_full_prompt data.truncation"
    ),
    "video and audio are not supported, and the model's own processor sizes images": Keys(
        "data.video_key data.audio_key data.image_patch_size data.return_multi_modal_inputs"
    ),
    "episodes are saved in agentic.run_dir, under episodes/": Keys(
        "trainer.rollout_data_dir trainer.validation_data_dir"
    ),
    "agentic.pack_trees computes shared prefixes once": Keys("actor.use_prefix_grouper"),
    "verl's engine ignores it, and reads optim.clip_grad": Keys("actor.grad_clip critic.grad_clip"),
    "verl's engine reads the same key with _per_gpu": Keys(
        "actor.ppo_micro_batch_size critic.ppo_micro_batch_size "
        "rollout.log_prob_micro_batch_size ref.log_prob_micro_batch_size"
    ),
    "set data.max_prompt_length and data.max_response_length": Keys("rollout.prompt_length rollout.response_length"),
    "training always samples, stops at the end token and keeps the log-probabilities": Keys(
        "rollout.do_sample rollout.ignore_eos rollout.calculate_log_probs"
    ),
    "router replay is not supported": Keys("rollout.enable_rollout_routing_replay actor.megatron.router_replay"),
    "a checkpoint is marked complete, and older ones are removed, as soon as verl has saved it": Keys(
        "actor.checkpoint.async_save critic.checkpoint.async_save"
    ),
    "trees travel through Ray's object store, and saved rollouts are never replayed": Keys("skip transfer_queue"),
    "choose backend=cpu, backend=fsdp or backend=megatron": Keys("model_engine"),
}

_IGNORED_BY_FSDP: Refusals = {
    f"LoRA is set by {MODEL}.lora_rank and the keys beside it": Keys(
        "model.lora.type model.lora.rank model.lora.alpha model.lora.dropout model.lora.target_modules "
        "model.lora.exclude_modules model.lora.adapter_path"
    )
}
IGNORED_BY: Mapping[str, Refusals] = {
    "fsdp": _IGNORED_BY_FSDP,
    "cpu": {
        **_IGNORED_BY_FSDP,
        "It has a generator of its own": Keys(
            "rollout.name rollout.gpu_memory_utilization rollout.enforce_eager rollout.cudagraph_capture_sizes "
            "rollout.engine_kwargs rollout.enable_chunked_prefill rollout.tensor_model_parallel_size "
            "rollout.data_parallel_size rollout.expert_parallel_size rollout.pipeline_model_parallel_size "
            "rollout.logprobs_mode rollout.scheduling_policy rollout.multi_stage_wake_up rollout.quantization "
            "rollout.quantization_config_file rollout.disaggregation rollout.prometheus"
        ),
        "It runs on CPUs": Keys("trainer.device model.use_liger model.use_fused_kernels"),
    },
    "megatron": {
        f"LoRA is set under {MODEL}.lora": Keys(
            "model.lora_rank model.lora_alpha model.target_modules model.exclude_modules model.lora_adapter_path"
        ),
        f"Its counterparts are under {ACTOR}.megatron": Keys(
            "model.enable_gradient_checkpointing model.enable_activation_offload model.use_liger model.tiled_mlp"
        ),
    },
}

PER_MODEL = {
    "path": Keys("model.path critic.model.path rollout.prometheus.served_model_name"),
    "lr": Keys("actor.optim.lr"),
    "lora_rank": Keys("model.lora_rank"),
    "n_gpus_per_node": Keys("trainer.n_gpus_per_node rollout.n_gpus_per_node"),
    "nnodes": Keys("trainer.nnodes"),
}
"""The key that each setting of `agentic.models` replaces for its model, then the keys that follow that by default."""
FIRST_REPLICA = "first_replica"
"""In `rollout.custom`: where a model's servers start their numbers, by which verl names their actors and sockets."""


def first_replica(rollout: Any) -> int:
    return (rollout.get("custom") or {}).get(FIRST_REPLICA, 0)


def by_key(*rows: Sequence[Keys]) -> dict[str, Keys]:
    """Each full name in these rows, with what the table says of it."""
    return {key: keys for row in rows for keys in row for key in keys}


ACCEPTED = by_key(*HONOURED.values(), *DERIVED.values(), ONLY_CHECKED)


def plugin_keys(kind: str) -> dict[str, str]:
    """The keys that choose or change the `advantage` or the `loss`, each with the parameter that it sets, if one."""
    return {
        key: keys.sets.partition(".")[2].replace("*", key.rpartition(".")[2])
        for key, keys in ACCEPTED.items()
        if keys.sets.partition(".")[0] == kind
    }
