"""Refuses `agentic.models` that no role would reach, or that cannot be trained beside the policy."""

import math

from verl_agentic.errors import nearest
from verl_agentic.plugin.base import Need
from verl_agentic.recipe.compose import Draft
from verl_agentic.recipe.models import context_length, token_difference
from verl_agentic.recipe.named_model import NamedModel, model_of_role
from verl_agentic.recipe.recipe import Recipe
from verl_agentic.recipe.trainer_mode import SERVER_LAYOUT
from verl_agentic.recipe.verl_keys import ACTOR, MODEL, ROLLOUT
from verl_agentic.rollout.generator import POLICY

_KEY = "agentic.models"
_MEGATRON_LAYOUT = [f"{ACTOR}.megatron.{kind}_parallel_size" for kind in ("tensor_model", "pipeline_model", "context")]


def check_models(draft: Draft, recipe: Recipe) -> None:
    if not draft.is_blamed("agentic.plugins", "agentic.agent", "agentic.strategy", "agentic.environments"):
        _check_roles(draft, recipe)
    for name, model in recipe.models.items():
        if model.frozen and model.frozen.gpus and draft.backend == "cpu":
            raise draft.error(f"{_KEY}.{name}.frozen", "it asks for a GPU, which backend=cpu has none of")
        if model.frozen:
            continue
        _check_servers(draft)
        if model.snapshots:
            _check_snapshots(draft, f"{_KEY}.{name}", recipe)
            continue
        _check_scoring(draft, recipe)
        if model.shares_base:
            _check_sharing(draft, f"{_KEY}.{name}")
        if model.path:
            _check_weights(draft, f"{_KEY}.{name}.path", model.path)
        if draft.backend != "cpu":
            _check_ranks(draft, f"{_KEY}.{name}", model)


def _check_roles(draft: Draft, recipe: Recipe) -> None:
    played = {role for plugin in recipe.all_plugins() for role in plugin.role_names()}
    for environment in recipe.environments.values():
        played |= environment.agent.role_names() or {POLICY}
    cast = model_of_role(recipe.models)
    for role, name in cast.items():
        if role not in played:
            cause = f"no plugin of this recipe names the role '{role}' in its `role_names`"
            raise draft.error(f"{_KEY}.{name}", f"{cause}. {nearest(role, sorted(played))}")
    if played <= cast.keys() and (names := [name for name, model in recipe.models.items() if not model.frozen]):
        raise draft.error(_KEY, f"the policy would play no role. Leave out '{names[0]}', and it takes that one's")


def _check_scoring(draft: Draft, recipe: Recipe) -> None:
    for plugin in recipe.all_plugins():
        if Need.SCORING in plugin.needs():
            raise draft.error(_KEY, f"the {plugin} scores every role's text under the policy, so it needs one model")


def _check_sharing(draft: Draft, key: str) -> None:
    if draft.backend == "megatron" or draft[f"{ACTOR}.strategy"] != "fsdp2":
        raise draft.error(key, "only the FSDP2 engine can share its base. Leave `shares_base` out")
    if not (draft[f"{MODEL}.lora_rank"] or draft[f"{MODEL}.lora_adapter_path"]):
        raise draft.error(key, f"to share its base, the policy must be an adapter too. Set {MODEL}.lora_rank")
    if draft["critic.enable"]:
        raise draft.error(key, "this recipe's critic needs workers for each model. Leave `shares_base` out")


def _check_snapshots(draft: Draft, key: str, recipe: Recipe) -> None:
    causes = {
        "an opponent would change in the middle of an episode, so trainer.v1.trainer_mode must be sync": (
            draft["trainer.v1.trainer_mode"] != "sync"
        ),
        "they are kept in their run's folder, so trainer.resume_mode cannot be resume_path": (
            draft["trainer.resume_mode"] == "resume_path"
        ),
        f"they need `model` in {ACTOR}.checkpoint.save_contents": (
            "model" not in draft[f"{ACTOR}.checkpoint.save_contents"]
        ),
        "they don't pass from phase to phase": bool(recipe.phases),
        "a run without a loss has none to take": not recipe.loss,
    }
    for cause in filter(causes.get, causes):
        raise draft.error(key, f"it cannot have `snapshots`: {cause}")


def _check_servers(draft: Draft) -> None:
    if draft.backend != "cpu" and (draft[f"{ROLLOUT}.name"] != "vllm" or draft[f"{ROLLOUT}.disaggregation.enabled"]):
        raise draft.error(_KEY, f"several generators need {ROLLOUT}.name=vllm, without disaggregation")


def _check_weights(draft: Draft, key: str, path: str) -> None:
    """All models read and write one tree of token ids."""
    policy = draft[f"{MODEL}.tokenizer_path"] or draft[f"{MODEL}.path"]
    if difference := token_difference(policy, path, both_ways=True):
        cause = f"its tokenizer is not the policy's: {difference}"
        raise draft.error(key, f"{cause}. Name a model of the policy's family, or give this one as `frozen`")
    limit = context_length(path, draft[f"{MODEL}.override_config"])
    wanted = draft[f"{ROLLOUT}.max_model_len"] or draft["data.max_prompt_length"] + draft["data.max_response_length"]
    if limit and wanted > limit:
        cause = f"a row may grow to {wanted} tokens, but its context is {limit}"
        raise draft.error(key, f"{cause}. Set {ROLLOUT}.max_model_len={limit}")


def _check_ranks(draft: Draft, key: str, model: NamedModel) -> None:
    """It has the policy's parallel layouts, on GPUs of its own."""
    if not (model.n_gpus_per_node or model.nnodes):
        return
    ranks = (model.n_gpus_per_node or draft["trainer.n_gpus_per_node"]) * (model.nnodes or draft["trainer.nnodes"])
    engine = (
        _MEGATRON_LAYOUT if draft.backend == "megatron" else [f"{ACTOR}.fsdp_config.ulysses_sequence_parallel_size"]
    )
    for layout in (SERVER_LAYOUT, engine):
        if ranks % (size := math.prod(draft[each] for each in layout)):
            split = " and ".join(each for each in layout if draft[each] > 1)
            raise draft.error(key, f"it has {ranks} GPU, and needs a multiple of {size} for {split}")
