"""Settles router replay, and refuses a recipe in which verl or vLLM could not do it."""

import json
from collections.abc import Mapping
from typing import Any

from omegaconf import DictConfig, OmegaConf

from verl_agentic.errors import InputError
from verl_agentic.recipe.compose import Draft
from verl_agentic.recipe.models import model_file
from verl_agentic.recipe.named_model import trained
from verl_agentic.recipe.recipe import Recipe
from verl_agentic.recipe.verl_keys import ACTOR, MODEL, ROLLOUT

_MODE = f"{ACTOR}.megatron.router_replay.mode"
_FROM_GENERATOR = f"{ROLLOUT}.enable_rollout_routing_replay"
_CHOSEN_EXPERTS = ("num_experts_per_tok", "top_k_experts")

_NEEDED: Mapping[str, tuple[Any, str]] = {
    f"{MODEL}.use_remove_padding": (True, "verl lays the experts out without padding"),
    f"{ACTOR}.megatron.pad_to_length": (False, "verl lays the experts out without padding"),
}
_NEEDED_BY_MODE: Mapping[str, Mapping[str, tuple[Any, str]]] = {
    "R2": {
        _FROM_GENERATOR: (False, "only R3 replays the generator's experts"),
        "algorithm.rollout_correction.bypass_mode": (False, "the pass for old log-probabilities records the experts"),
    },
    "R3": {
        _FROM_GENERATOR: (True, "the generator must report its experts"),
        f"{ROLLOUT}.name": ("vllm", "no other server is asked for its experts"),
        f"{ROLLOUT}.pipeline_model_parallel_size": (1, "vLLM reports no experts across pipeline stages"),
        f"{ROLLOUT}.disaggregation.enabled": (False, "vLLM reports no experts of a prefill on another server"),
    },
}


def resolve_router_replay(draft: Draft, recipe: Recipe) -> None:
    """Call it once the model is located. R3 turns the generator's part on by itself."""
    mode = draft[_MODE] if draft.backend == "megatron" else "disabled"
    if mode == "disabled":
        if draft[_FROM_GENERATOR]:
            raise draft.error(_FROM_GENERATOR, f"nothing would replay them without backend=megatron and {_MODE}=R3")
        return
    if mode not in _NEEDED_BY_MODE:
        raise draft.error(_MODE, "it must be disabled, R2 or R3")
    if mode == "R3" and not draft.is_set(_FROM_GENERATOR):
        draft[_FROM_GENERATOR] = True
    for key, (wanted, reason) in {**_NEEDED, **_NEEDED_BY_MODE[mode]}.items():
        if draft[key] != wanted:
            raise draft.error(key, f"router replay {mode} needs {str(wanted).lower()} here, as {reason}")
    for name in trained(recipe.models):
        raise draft.error(_MODE, f"only a single model can replay its experts, and agentic.models trains '{name}' too")
    config = _model_config(draft[f"{MODEL}.path"], draft[f"{MODEL}.override_config"])
    if config and not _shape(config):
        raise draft.error(_MODE, f"the model is no mixture of experts: its config has no {_CHOSEN_EXPERTS[0]}")


def replay_mode(config: DictConfig) -> str:
    return OmegaConf.select(config, _MODE, default="disabled")


def experts_shape(config: DictConfig) -> tuple[int, int]:
    """The model's layers, and the experts that a token takes in each."""
    model = config.actor_rollout_ref.model
    if not (shape := _shape(_model_config(model.path, model.override_config))):
        raise InputError(f"{_MODE}: {model.path} has no config.json that gives {_CHOSEN_EXPERTS[0]}")
    return shape


def _model_config(path: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The language model's. It is empty if the Hub is out of reach."""
    if not (file := model_file(path, "config.json")):
        return {}
    config, overrides = json.loads(file.read_bytes()), overrides.get("model_config", overrides)
    return {**config.get("text_config", config), **overrides.get("text_config", overrides)}


def _shape(config: Mapping[str, Any]) -> tuple[int, int] | None:
    chosen = next(filter(None, map(config.get, _CHOSEN_EXPERTS)), None)
    return (config["num_hidden_layers"], chosen) if chosen else None
