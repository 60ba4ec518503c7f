"""Translates verl's reward model and teachers into plugins with side models, and puts their keys back to default.

So verl's trainer starts no server for them, and a run folder's recipe holds the plugins alone.
"""

import json
from collections.abc import Iterable
from typing import Any

from verl_agentic.errors import InputError
from verl_agentic.plugin.choices import Choice
from verl_agentic.recipe.compose import Draft
from verl_agentic.recipe.nested import ABSENT, Nested, as_list, leaves, lookup
from verl_agentic.recipe.verl_keys import ACTOR

_REWARD, _OLDER = "reward.reward_model", "reward_model"
_OLDER_NAMES = {"model.path": "model_path"} | {
    name: name for name in ("enable", "enable_resource_pool", "n_gpus_per_node", "nnodes", "rollout")
}
_DISTILLATION = "distillation"
_LOSS, _TEACHERS = f"{_DISTILLATION}.distillation_loss", f"{_DISTILLATION}.teacher_models"
_PLUGIN = "verl.distillation"
_LOSS_PARAMETERS = "loss_mode loss_max_clamp log_prob_min_clamp use_policy_gradient clip_ratio_low clip_ratio_high"
_VLLM_ARGUMENTS = (
    "gpu_memory_utilization enforce_eager max_num_batched_tokens max_model_len max_num_seqs load_format seed "
    "enable_chunked_prefill enable_prefix_caching disable_log_stats scheduling_policy"
)
"""The keys of a server's section that vLLM knows by the same name."""
_SAMPLING = {"temperature": "temperature", "top_k": "top_k", "top_p": "top_p", "response_length": "max_new_tokens"}
"""They are the defaults of the requests that a reward function writes."""
_WITHOUT_EFFECT = "_target_ free_cache_engine skip_tokenizer_init prompt_length"
_DEFAULT_GPUS = 2


def derive_reward_model(draft: Draft, keys: Nested, function: Choice | None) -> None:
    """The reward function gets the model, as in verl. Without one, the model scores by itself."""
    _take_older_spellings(draft)
    if not _is_on(draft, _REWARD, "enable"):
        return
    model = _side_model(draft, _REWARD, "rollout")
    if draft.backend != "cpu":
        if not draft[key := f"{_REWARD}.enable_resource_pool"]:
            line = f"{key}=true {_REWARD}.nnodes=1 {_REWARD}.n_gpus_per_node={model['gpus']}"
            cause = "a reward model scores episodes while others are sampled, so it needs GPUs of its own"
            raise draft.error(f"{_REWARD}.enable", f"{cause}. Write {line}")
        model["replicas"] = _pool_size(draft, _REWARD, model["gpus"]) // model["gpus"]
    if function:
        sampling = {ours: draft[f"{_REWARD}.rollout.{name}"] for name, ours in _SAMPLING.items()}
        model.setdefault("engine_kwargs", {}).setdefault("override_generation_config", sampling)
        function["reward_model"] = model
    else:
        keys["rewards"].insert(0, {"name": "reward_model", "model": model})
    draft.reset(_REWARD)


def check_functions_servers(draft: Draft, keys: Nested) -> None:
    """Refuses a reward function that would be given a server's address, on the backend that starts none."""
    for reward in keys["rewards"] if draft.backend == "cpu" else ():
        model = reward.get("reward_model") if reward.get("name") == "compute_score" else None
        if isinstance(model, dict) and model.get("replicas"):
            choice = reward | {"reward_model": {"path": model.get("path"), "url": "URL"}}
            raise InputError(
                "the reward function sends requests to its reward model, and backend=cpu starts no server. Serve it, "
                f"and in place of {_REWARD} and reward.custom_reward_function write "
                f"'agentic.rewards=[{_written(choice)}]'"
            )


def derive_distillation(draft: Draft, keys: Nested) -> None:
    if not _is_on(draft, _DISTILLATION, "enabled"):
        return
    settings, others = draft[_LOSS], as_list(keys["loss"])
    if settings["policy_loss_mode"] != "vanilla":
        raise draft.error(f"{_LOSS}.policy_loss_mode", "verl has only vanilla here")
    signal, loss = {"name": _PLUGIN, **_teachers(draft)}, {"name": _PLUGIN}
    loss |= {name: settings[name] for name in _LOSS_PARAMETERS.split() if draft.changed(f"{_LOSS}.{name}")}
    if settings["loss_mode"] == "forward_kl_topk":
        signal["top_k"] = settings["topk"]
    if settings["use_task_rewards"]:
        loss["weight"] = settings["distillation_loss_coef"]
    else:
        for key, off in {f"{ACTOR}.use_kl_loss": "false", f"{ACTOR}.entropy_coeff": "0"}.items():
            if draft[key]:
                raise draft.error(key, f"verl drops it without {_LOSS}.use_task_rewards. Write {key}={off}")
        others = [other | {"weight": 0} for other in others]  # They still report, as in verl.
    keys["signals"], keys["loss"] = [*keys["signals"], signal], [*others, loss]
    draft.reset(_DISTILLATION)


def _teachers(draft: Draft) -> Nested:
    """The signal's parameters. verl drops the entry `teacher_model` as soon as there is another."""
    if not (names := [name for name in draft[_TEACHERS] if name != "teacher_model"]):
        model = _side_model(draft, f"{_TEACHERS}.teacher_model", "inference")
        if draft.backend != "cpu":
            model["replicas"] = _pool_size(draft, _DISTILLATION, model["gpus"]) // model["gpus"]
        return {"model": model}
    if draft[f"{_TEACHERS}.teacher_model.model_path"]:
        raise draft.error(f"{_TEACHERS}.teacher_model", "verl ignores it beside other teachers. Give it another name")
    models: Nested = {}
    for section in (f"{_TEACHERS}.{name}" for name in names):
        model = _side_model(draft, section, "inference")
        if (value := draft[section].get("key")) is None or str(value) in models:
            raise draft.error(f"{section}.key", f"each teacher needs its own value of {_DISTILLATION}.teacher_key")
        models[str(value)] = model | {"replicas": draft[section].get("num_replicas") or 1}
    return {"models": models, "column": draft[f"{_DISTILLATION}.teacher_key"]}


def _side_model(draft: Draft, section: str, part: str) -> Nested:
    """One replica of the section's model. Only the server's keys that were set are passed on."""
    if not isinstance(given := draft[section], dict) or not given.get("model_path"):
        raise draft.error(f"{section}.model_path", f"name the model. Write {section}.model_path=FOLDER_OR_HUB_NAME")
    server, prefix = given.get(part) or {}, f"{section}.{part}"
    gpus = server.get("tensor_model_parallel_size", _DEFAULT_GPUS)
    if type(gpus) is not int or gpus < 1:
        raise draft.error(f"{prefix}.tensor_model_parallel_size", f"must be 1 or more, got {gpus}")
    model, arguments = {"path": given["model_path"], "replicas": 1, "gpus": gpus}, {}
    for name in _changed(draft, prefix, server):
        key, value = f"{prefix}.{name}", server[name]
        if name in _VLLM_ARGUMENTS.split() or (name == "dtype" and value not in ("float32", "bfloat16")):
            arguments[name] = value
        elif name == "dtype":
            model[name] = value
        elif name == "engine_kwargs":
            arguments |= {each: own for each, own in (value.get("vllm") or {}).items() if own is not None}
        elif name == "name":
            if value != "vllm" and draft.backend != "cpu":
                raise draft.error(key, f"side models run on vLLM. Write {key}=vllm")
        elif name.endswith("_parallel_size"):
            if value != 1 and name != "tensor_model_parallel_size":
                raise draft.error(key, f"a side model has only tensor parallelism and replicas. Write {key}=1")
        elif name not in (*_SAMPLING, *_WITHOUT_EFFECT.split()):
            raise draft.error(key, f"not used: give it to vLLM under {prefix}.engine_kwargs.vllm")
    return model | ({"engine_kwargs": arguments} if arguments else {})


def _changed(draft: Draft, section: str, values: Nested) -> Iterable[str]:
    """The names in a section whose values are not verl's default. A further teacher's section has no defaults."""
    defaults = lookup(draft.base, section)
    written = lookup(draft.composed, section)
    return [name for name in values if defaults is ABSENT or written[name] != defaults.get(name, ABSENT)]


def _pool_size(draft: Draft, section: str, gpus_each: int) -> int:
    if (nodes := draft[key := f"{section}.nnodes"]) < 1:
        raise draft.error(key, f"the model needs GPUs of its own. Write {key}=1")
    if (size := nodes * draft[key := f"{section}.n_gpus_per_node"]) < 1 or size % gpus_each:
        raise draft.error(key, f"{size} GPU cannot be divided into servers of {gpus_each}. Write {key}={gpus_each}")
    return size


def _is_on(draft: Draft, section: str, switch: str) -> bool:
    """If it is off, the rest of its section must keep its defaults."""
    if draft[f"{section}.{switch}"]:
        return True
    for key in draft.changed(section) if not draft.is_blamed(f"{section}.{switch}") else ():
        raise draft.error(key, f"not used: it needs {section}.{switch}=true")
    return False


def _take_older_spellings(draft: Draft) -> None:
    """As in verl, they win over the newer ones."""
    for old, new in _OLDER_NAMES.items():
        if changed := draft.changed(f"{_OLDER}.{old}"):
            for key, value in leaves({new: draft[f"{_OLDER}.{old}"]}):
                if value is not None:
                    _put(draft, f"{_REWARD}.{key}", value, draft.origins[changed[0]])
            draft.reset(f"{_OLDER}.{old}")


def _put(draft: Draft, key: str, value: Any, origin: Any) -> None:
    if lookup(draft.composed, section := key.rpartition(".")[0]) is ABSENT:
        _put(draft, section, {}, origin)
    draft[key], draft.origins = value, {**draft.origins, key: origin}


def _written(value: Any) -> str:
    """As an override takes it."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}: {_written(own)}" for name, own in value.items()) + "}"
    return json.dumps(value)
