"""Refuses `agentic.models` that no role would reach, or that cannot be trained beside the policy."""

import math

from verl_agentic.errors import nearest
from verl_agentic.plugin.base import Need
from verl_agentic.recipe.compose import Draft
from verl_agentic.recipe.models import context_length, token_difference
from verl_agentic.recipe.named_model import NamedModel, model_of_role, trained
from verl_agentic.recipe.recipe import Recipe
from verl_agentic.recipe.verl_keys import ACTOR, MODEL, ROLLOUT
from verl_agentic.rollout.generator import POLICY

_KEY = "agentic.models"
_SERVER_LAYOUT = [f"{ROLLOUT}.{kind}_parallel_size" for kind in ("tensor_model", "data", "pipeline_model")]
_MEGATRON_LAYOUT = [f"{ACTOR}.megatron.{kind}_parallel_size" for kind in ("tensor_model", "pipeline_model", "context")]


def check_models(draft: Draft, recipe: Recipe) -> None:
    if not draft.is_blamed("agentic.plugins", "agentic.agent", "agentic.strategy", "agentic.environments"):
        _check_roles(draft, recipe)
    for name, model in recipe.models.items():
        if model.frozen and model.frozen.gpus and draft.backend == "cpu":
            raise draft.error(f"{_KEY}.{name}.frozen", "it asks for a GPU, which backend=cpu has none of")
    for name, model in trained(recipe.models).items():
        _check_beside_policy(draft, recipe)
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
    if played <= cast.keys() and (names := list(trained(recipe.models))):
        raise draft.error(_KEY, f"the policy would play no role. Leave out '{names[0]}', and it takes that one's")


def _check_beside_policy(draft: Draft, recipe: Recipe) -> None:
    for plugin in recipe.all_plugins():
        if Need.SCORING in plugin.needs():
            raise draft.error(_KEY, f"the {plugin} scores every role's text under the policy, so it needs one model")
    if draft.backend != "cpu" and (draft[f"{ROLLOUT}.name"] != "vllm" or draft[f"{ROLLOUT}.disaggregation.enabled"]):
        raise draft.error(_KEY, f"several trained models need {ROLLOUT}.name=vllm, without disaggregation")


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
    for layout in (_SERVER_LAYOUT, engine):
        if ranks % (size := math.prod(draft[each] for each in layout)):
            split = " and ".join(each for each in layout if draft[each] > 1)
            raise draft.error(key, f"it has {ranks} GPU, and needs a multiple of {size} for {split}")
