"""Translates verl's keys into our plugins and options, and a recipe into the config that verl is given."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf, open_dict

from verl_agentic.errors import InputError
from verl_agentic.plugin.base import Need
from verl_agentic.plugin.choices import Choice
from verl_agentic.plugin.registry import Registry
from verl_agentic.recipe.compose import Draft, Origin
from verl_agentic.recipe.models import context_length
from verl_agentic.recipe.named_model import NamedModel
from verl_agentic.recipe.nested import Nested, literal
from verl_agentic.recipe.recipe import KEYS, Recipe
from verl_agentic.recipe.trainer_mode import generator_pool
from verl_agentic.recipe.verl_keys import ACTOR, FIRST_REPLICA, MODEL, PER_MODEL, ROLLOUT, plugin_keys
from verl_agentic.recipe.verl_setup import derive_episodes
from verl_agentic.rollout.config import Phase, RolloutOptions
from verl_agentic.training.config import Schedule, TrainingOptions

_ESTIMATOR = "algorithm.adv_estimator"
_LOSS_MODE = f"{ACTOR}.policy_loss.loss_mode"
_CLIP = f"{ACTOR}.clip_ratio"
_AGGREGATION = f"{ACTOR}.loss_agg_mode"
_FILTER = "algorithm.filter_groups.enable"
_NO_ROUTER = Path(__file__).parents[1] / "adapter/cpu/no_router.yaml"
_TREES_PER_REPLICA = 4
"""With fewer, whole trees would load the servers unevenly."""
_MARGIN = 16
"""SGLang stops a few tokens short of its context."""


def derive_plugins(draft: Draft, keys: Nested, registry: Registry) -> None:
    """Writes the plugins that verl's keys stand for into `keys`. Doing it twice changes nothing more."""
    derive = _Derivation(draft, keys, registry)
    searcher = registry.get("searcher", str((keys["searcher"] or {}).get("name")))
    if searcher and not getattr(searcher.plugin, "needs_loss", True) and keys["loss"] == KEYS["loss"].default:
        keys["loss"] = []
    if keys["loss"] != []:
        derive.advantage()
        derive.loss()
    elif keys["advantage"] == KEYS["advantage"].default:
        keys["advantage"] = []
    derive.selector()
    derive_episodes(draft, keys)


@dataclass
class _Derivation:
    """Applies the derived keys of `verl_keys.py`, and refuses one that contradicts the `agentic` section."""

    draft: Draft
    keys: Nested
    registry: Registry

    def advantage(self) -> None:
        draft = self.draft
        if draft.is_set(_ESTIMATOR):
            name = draft[_ESTIMATOR]
            self._choose(_ESTIMATOR, "advantage", "grpo" if name in ("grpo", "rloo") else f"verl.{name}")
            if name == "rloo" or self._first("advantage").get("leave_one_out"):
                self._set_parameter(_ESTIMATOR, "advantage", "leave_one_out", name == "rloo")
        self._set_parameters("advantage")

    def loss(self) -> None:
        draft = self.draft
        if draft.is_set(_LOSS_MODE):
            name = draft[_LOSS_MODE]
            self._choose(_LOSS_MODE, "loss", "ppo_clip" if name == "vanilla" else f"verl.{name}")
        for key in (f"{_CLIP}_low", f"{_CLIP}_high"):
            if draft.is_set(_CLIP) and not draft.is_set(key):
                self._set_parameter(_CLIP, "loss", plugin_keys("loss")[key], draft[_CLIP])
                draft[key] = draft[_CLIP]
        self._set_parameters("loss")
        if draft.is_set(_AGGREGATION) and self._first("loss").get("agg") is not None:
            self._set_parameter(_AGGREGATION, "loss", "agg", draft[_AGGREGATION])

    def selector(self) -> None:
        draft, selectors, key = self.draft, self.keys["selectors"], "algorithm.filter_groups.metric"
        if not draft[_FILTER]:
            return
        if not any(selector.get("name") == "dynamic_sampling" for selector in selectors):
            selectors.insert(0, {"name": "dynamic_sampling"})
        if draft.is_set(key) or draft.is_stock:
            selector = next(selector for selector in selectors if selector.get("name") == "dynamic_sampling")
            if selector.setdefault("metric", metric := "accuracy" if draft[key] == "acc" else "reward") != metric:
                raise draft.conflict(key, "agentic.selectors.dynamic_sampling.metric", selector["metric"])

    def _first(self, kind: str) -> Choice:
        """The estimator, or the main loss."""
        chosen = self.keys[kind]
        return chosen if isinstance(chosen, dict) else next(iter(chosen), {})

    def _choose(self, key: str, kind: str, name: str) -> None:
        """Puts the plugin that verl's `key` stands for in place of the default one, or of a method's."""
        choice = self._first(kind)
        if choice.get("name") == name:
            return
        on_command_line = self.draft.origins.get(f"agentic.{kind}.name") == Origin()
        is_chosen = on_command_line or choice != KEYS[kind].default
        if is_chosen and not self._gives_way(key, kind, "name"):
            raise self.draft.conflict(key, f"agentic.{kind}", choice.get("name"))
        self._require(key, kind, name)
        choice.clear()
        choice["name"] = name

    def _set_parameters(self, kind: str) -> None:
        for key, parameter in plugin_keys(kind).items():
            if parameter and self.draft.is_set(key):
                self._set_parameter(key, kind, parameter, self.draft[key])

    def _set_parameter(self, key: str, kind: str, parameter: str, value: Any) -> None:
        choice = self._first(kind)
        name = str(choice.get("name"))
        if parameter in self._require(f"agentic.{kind}.name", kind, name):
            if choice.get(parameter, value) != value and not self._gives_way(key, kind, parameter):
                raise self.draft.conflict(key, f"agentic.{kind}.{parameter}", choice[parameter])
            choice[parameter] = value
        elif self.draft.changed(key):
            raise self.draft.error(key, f"the {kind} '{name}' has no `{parameter}`, so it would be ignored")

    def _gives_way(self, key: str, kind: str, parameter: str) -> bool:
        """What only a method's file says gives way to a verl key that the user set."""
        spellings = (f"agentic.{kind}", f"agentic.{kind}.{parameter}", f"agentic.{kind}.0.{parameter}")
        ours = [self.draft.origins[other] for other in spellings if self.draft.is_set(other)]
        return bool(ours) and all(origin.is_method for origin in ours) and not self.draft.origins[key].is_method

    def _require(self, key: str, kind: str, name: str) -> Mapping[str, Any]:
        """The plugin's parameters. If it isn't registered, the error blames `key`."""
        try:
            return self.registry.find(kind, name).model_fields
        except InputError as error:
            raise self.draft.error(key, str(error)) from None


def rollout_options(config: DictConfig, backend: str = "cpu", scores: bool = False) -> RolloutOptions:
    """What rollouts read of verl's keys. `scores` is whether a plugin has the generator score text."""
    rollout, data = config.actor_rollout_ref.rollout, config.data
    held_out, on_gpus = rollout.val_kwargs, backend != "cpu"
    context = rollout.max_model_len or data.max_prompt_length + data.max_response_length
    if on_gpus and scores:  # vLLM scores a text only if there is room to sample a token after it.
        context = min(context, _server_context(config, scores) - 1)
    gpus_each = rollout.tensor_model_parallel_size * rollout.data_parallel_size * rollout.pipeline_model_parallel_size
    replicas = math.prod(generator_pool(config)) // max(gpus_each, 1)
    return RolloutOptions(
        max_response_tokens=data.max_response_length,
        max_context_tokens=context,
        training=Phase(rollout.n, float(rollout.temperature), float(rollout.top_p), rollout.top_k),
        validation=Phase(held_out.n, float(held_out.temperature), float(held_out.top_p), held_out.top_k),
        verl_config=config,
        route_by_root=on_gpus and replicas > 1 and data.train_batch_size < _TREES_PER_REPLICA * replicas,
    )


def _server_context(config: DictConfig, scores: bool) -> int:
    """The user's limit, or the longest row and room for a scored text.

    Given none, vLLM takes the model's whole context, and refuses to start unless its cache can hold that.
    """
    worker, data = config.actor_rollout_ref, config.data
    wanted = data.max_prompt_length + data.max_response_length + (data.max_response_length if scores else _MARGIN)
    return worker.rollout.max_model_len or min(
        wanted, context_length(worker.model.path, worker.model.override_config) or wanted
    )


def training_options(config: DictConfig, needs_reference: bool) -> TrainingOptions:
    """What the training step reads of verl's keys."""
    actor, correction = config.actor_rollout_ref.actor, config.algorithm.rollout_correction
    tasks = config.data.train_batch_size

    def schedule(model: DictConfig) -> Schedule:
        return Schedule(max(1, tasks // model.ppo_mini_batch_size), model.ppo_epochs, model.shuffle)

    return TrainingOptions(
        tasks_per_step=tasks,
        total_steps=config.trainer.total_training_steps or 1,
        policy=schedule(actor),
        critic=schedule(config.critic),
        critic_warmup=config.trainer.critic_warmup,
        aggregation=actor.loss_agg_mode,
        horizon=actor.loss_scale_factor or config.data.max_response_length,
        entropy_coef=actor.entropy_coeff,
        kl_loss_coef=actor.kl_loss_coef if actor.use_kl_loss else 0.0 if needs_reference else None,
        kl_in_reward=config.algorithm.use_kl_in_reward,
        corrects_for_generator=bool(correction.rollout_is or correction.rollout_rs),
        trusts_generator=correction.bypass_mode,
    )


def config_for_verl(recipe: Recipe, checkpoint: Path | None) -> DictConfig:
    """The recipe's config, with verl's own handling turned off wherever ours takes its place."""
    config = copy.deepcopy(recipe.config)
    trainer, worker = config.trainer, config.actor_rollout_ref
    # verl's tracker file may name a checkpoint that is incomplete, and it prunes before ours is marked complete.
    trainer.resume_mode, trainer.resume_from_path = (
        ("resume_path", str(checkpoint)) if checkpoint else ("disable", None)
    )
    trainer.max_actor_ckpt_to_keep = trainer.max_critic_ckpt_to_keep = None
    trainer.val_before_train = trainer.val_before_train and not checkpoint
    if Need.REFERENCE in recipe.needs() and not worker.actor.use_kl_loss:
        # verl builds a reference policy only for a KL term.
        worker.actor.use_kl_loss, worker.actor.kl_loss_coef = True, 0.0
    with open_dict(config.critic):
        # verl takes the budget of the critic's micro-batches from this key alone, which its YAML files don't have.
        config.critic.setdefault("ppo_infer_max_token_len_per_gpu", config.critic.ppo_max_token_len_per_gpu)
    if recipe.backend == "cpu":
        worker.rollout.router_config_path = str(_NO_ROUTER)
    else:
        worker.rollout.max_model_len = _server_context(config, Need.SCORING in recipe.needs())
    return config


def model_configs(recipe: Recipe, snapshots: bool = False) -> dict[str, DictConfig]:
    """For each trained model of `agentic.models`, and if asked for those of `snapshots`, a config with it as policy."""
    configs, latest, first_replica = {}, recipe.config, 0
    for name, model in recipe.models.items():
        if model.frozen or (model.snapshots and not snapshots):
            continue
        first_replica += latest.trainer.nnodes * latest.trainer.n_gpus_per_node
        configs[name] = latest = _config_of(model, recipe.config, recipe.backend)
        OmegaConf.update(latest, f"{ROLLOUT}.custom", {FIRST_REPLICA: first_replica}, force_add=True)
    return configs


def share_gpu_memory(recipe: Recipe, policy: DictConfig, others: Mapping[str, DictConfig]) -> None:
    """The servers of adapters on one base are awake together, and so they divide the policy's share of each GPU."""
    sharing = [policy, *(config for name, config in others.items() if recipe.models[name].shares_base)]
    for config in sharing:
        config.actor_rollout_ref.rollout.gpu_memory_utilization /= len(sharing)


def _config_of(model: NamedModel, policy: DictConfig, backend: str) -> DictConfig:
    config, settings = copy.deepcopy(policy), policy.actor_rollout_ref.model
    changes: Nested = {}
    for name, (key, *followers) in PER_MODEL.items():
        if (value := getattr(model, name)) is not None:
            old = OmegaConf.select(policy, key)
            changes |= {each: value for each in (key, *followers) if OmegaConf.select(policy, each) == old}
    if backend == "megatron" and model.lora_rank is not None:
        changes[f"{MODEL}.lora.rank"] = changes.pop(f"{MODEL}.lora_rank")
    if has_other_weights := model.path not in (None, settings.path):  # It is prompted in the policy's chat template.
        changes |= {
            f"{MODEL}.tokenizer_path": settings.tokenizer_path or settings.path,
            f"{MODEL}.hf_config_path": None,
        }
    if has_other_weights or model.lora_rank is not None:  # The policy's first adapter would not fit.
        changes |= {f"{MODEL}.lora_adapter_path": None, f"{MODEL}.lora.adapter_path": None}
    if model.snapshots:
        changes |= dict.fromkeys(["critic.enable", f"{ACTOR}.use_kl_loss", "algorithm.use_kl_in_reward"], False)
        changes |= {f"{ACTOR}.checkpoint.load_contents": ["model"]}
    for key, value in changes.items():
        OmegaConf.update(config, key, literal(value))
    return config
