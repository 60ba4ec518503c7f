"""Checks that a recipe's plugins work with each other, and with its backend's engine and inference server."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from verl_agentic.episode import Task
from verl_agentic.errors import InputError, nearest
from verl_agentic.plugin.base import Need, Plugin, Setup, overrides
from verl_agentic.plugin.choices import build_plugin
from verl_agentic.plugin.registry import Registry
from verl_agentic.recipe.compose import Draft
from verl_agentic.recipe.nested import Nested, as_list
from verl_agentic.recipe.paths import given_choices, given_parameters
from verl_agentic.recipe.problems import check_fully, checking
from verl_agentic.recipe.recipe import PLUGIN_KINDS, Recipe
from verl_agentic.recipe.verl_keys import ACTOR, MODEL, ROLLOUT
from verl_agentic.rollout.config import EnvironmentConfig

logger = logging.getLogger("verl_agentic")
_WHOLE_LOGITS = "it reads the policy's probabilities of other tokens than the sampled ones"
_SERVERS = ("vllm", "sglang")
_NAME, _MODE = f"{ROLLOUT}.name", f"{ROLLOUT}.logprobs_mode"
_RAW, _PROCESSED = "raw_logprobs", "processed_logprobs"
SCORING_KEYS = (
    *(f"agentic.{name}" for name in ("plugins", "agent", "rewards", "tools", "environment", "environments")),
    *("reward", "custom_reward_function", "data.train_files"),
)
"""A problem in one of these may be why nothing scores the episodes."""


def drop_broken_plugins(draft: Draft, keys: Nested, registry: Registry) -> None:
    """Notes what is wrong with each plugin, and takes those that cannot be built out of `keys`."""
    fields = {key: field for key, _, _, field in given_parameters(keys, registry) if not field.is_required()}
    defaults = {key: field.default for key, field in fields.items() if isinstance(field.default, str | int | float)}
    for key, kind, choice, siblings in list(given_choices(keys)):
        is_unloaded = draft.is_blamed("agentic.plugins") and not registry.get(kind, str(choice.get("name")))
        if is_unloaded or not check_fully(draft, partial(build_plugin, registry, kind, choice, key), keys, defaults):
            draft.blamed.add(key)
            if siblings is not None:
                siblings[:] = [other for other in siblings if other is not choice]
            else:
                draft.reset(key, {"agentic": keys})


def check_plugins(draft: Draft, recipe: Recipe, tasks: Sequence[Task] = ()) -> None:
    """Refuses a plugin whose needs nothing meets, or whose own `check` fails."""
    with checking(draft):
        _check_objective(recipe)
    is_whole = not any(map(draft.is_blamed, ["agentic.plugins", *(f"agentic.{name}" for name in PLUGIN_KINDS)]))
    for name, environment in recipe.environments.items():
        section = f"agentic.environments.{name}" if draft["agentic.environments"] else "agentic"
        with checking(draft):
            has_files = bool(environment.train_files or environment.val_files)
            is_judged = not has_files and any(overrides(plugin, "verifiers_for") for plugin in recipe.all_plugins())
            needs_scores = (recipe.strategy.needs_scores or environment.val_files) and not is_judged
            if needs_scores and not is_scored(environment) and not draft.is_blamed(*SCORING_KEYS):
                raise InputError(
                    f"{section}.rewards: nothing scores the episodes. Name a verifier, such as exact_match"
                )
        keyed = list(_keyed(recipe, environment, section))
        plugins = [inner for _, plugin in keyed for inner in plugin.walk()]
        validates = bool(environment.val_files) and draft["trainer.test_freq"] > 0
        group_size, batch_size = draft[f"{ROLLOUT}.n"], draft["data.train_batch_size"]
        own_tasks = [task for task in tasks if task.environment == name]
        training = Setup(group_size, batch_size, environment.max_turns, plugins, validates, own_tasks)
        held_out = replace(training, group_size=draft[f"{ROLLOUT}.val_kwargs.n"])
        given = {*Need, *(name for plugin in plugins for name in plugin.gives())}
        for key, plugin in keyed:
            setup = held_out if key == "agentic.validation.strategy" else training
            for inner in plugin.walk():
                with checking(draft), _blaming(key, inner):
                    _check_needs(inner, given if is_whole else given | inner.needs(), environment)
                    _check_server(draft, inner)
                    _check_engine(draft, inner)
                    if inner is plugin:  # A wrapper checks what it wraps, with the sizes that it will give it.
                        plugin.check(setup)


@contextmanager
def _blaming(key: str, plugin: Plugin) -> Iterator[None]:
    try:
        yield
    except (ValueError, InputError) as error:
        raise InputError(f"{key}: the {plugin} cannot run: {error}") from None


def resolve_critic(draft: Draft, recipe: Recipe) -> None:
    needed = Need.CRITIC in recipe.needs()
    if draft["critic.enable"] not in (None, needed):
        cause = "a plugin of this recipe needs the critic" if needed else "no plugin of this recipe reads a critic"
        raise draft.error("critic.enable", f"{cause}. Leave it unset: it follows from agentic.advantage")
    draft["critic.enable"] = needed
    if not needed and (unused := [key for key in draft.changed("critic") if key != "critic.enable"]):
        logger.warning("No plugin of this recipe reads a critic, so these have no effect: %s", ", ".join(unused))


def resolve_packing(draft: Draft, keys: Nested) -> None:
    """Other reasons not to pack show only once the model is built, and the engine gives them."""
    if keys["pack_trees"] and draft.backend == "megatron" and draft[f"{ACTOR}.megatron.context_parallel_size"] != 1:
        logger.warning("Megatron cannot pack trees with context parallelism, so it computes rows.")
        keys["pack_trees"] = False


def _check_objective(recipe: Recipe) -> None:
    if not recipe.loss:
        return _check_no_loss(recipe)
    if not recipe.advantage:
        raise InputError("agentic.advantage: name an estimator")
    estimator, *transforms = recipe.advantage
    if estimator.transforms:
        cause = f"the {estimator} changes an estimator's advantages. List one before it"
        raise InputError(f"agentic.advantage: {cause}. Write 'agentic.advantage=[grpo, {estimator.name}]'")
    for index, advantage in enumerate(transforms, start=1):
        if not advantage.transforms:
            cause = f"the {advantage} is an estimator, and only the first may be"
            raise InputError(f"agentic.advantage.{index}: {cause}. Write agentic.advantage={advantage.name}")


def _check_no_loss(recipe: Recipe) -> None:
    for plugin in recipe.all_plugins():
        if plugin.kind == "advantage" or plugin.needs() & (set(Need) - {Need.FORKS, Need.SCORING}):
            raise InputError(f"agentic.loss: the {plugin} works only in a run that has at least one loss")


def is_scored(environment: EnvironmentConfig) -> bool:
    rewarding = environment.environment.gives_rewards or any(tool.is_environment for tool in environment.tools)
    return bool(environment.verifiers) or rewarding


def _check_needs(plugin: Plugin, given: set[str], environment: EnvironmentConfig) -> None:
    needs = plugin.needs()
    if unmet := needs - given:
        raise ValueError(f"it needs {', '.join(map(repr, sorted(unmet)))}, which no plugin of this recipe gives")
    for tool in environment.tools if Need.FORKS in needs else ():
        if tool.forks() == "never":
            raise ValueError(f"it forks episodes, and the {tool} has state that can be neither copied nor replayed")


def _keyed(recipe: Recipe, environment: EnvironmentConfig, section: str) -> Iterator[tuple[str, Plugin]]:
    """The plugins that run in an environment, each with the key that chose it."""
    for prefix, keys in [(section, environment), ("agentic", recipe), ("agentic.validation", recipe.validation)]:
        for name, value in keys:
            yield from ((f"{prefix}.{name}", plugin) for plugin in as_list(value) if isinstance(plugin, Plugin))


def _check_engine(draft: Draft, plugin: Plugin) -> None:
    """Raises ValueError, with the reason, if the training engine cannot give the plugin what it needs."""
    if Need.CANDIDATES not in plugin.needs():
        return
    for key in (f"{MODEL}.use_fused_kernels", f"{ACTOR}.use_fused_kernels"):
        if draft[key]:
            raise ValueError(f"{_WHOLE_LOGITS}, which are never computed with {key}")
    if draft.backend == "megatron":
        for key in (f"{ACTOR}.megatron.dynamic_context_parallel", f"{ACTOR}.megatron.pad_to_length"):
            if draft[key]:
                raise ValueError(f"{_WHOLE_LOGITS}, which verl shows to no loss with {key}")
        return
    for key in (f"{ACTOR}.ulysses_sequence_parallel_size", f"{ACTOR}.fsdp_config.ulysses_sequence_parallel_size"):
        if draft[key] > 1:
            raise ValueError(f"{_WHOLE_LOGITS}, and {key} splits those among ranks. Set it to 1")


def resolve_server(draft: Draft) -> None:
    """Asks vLLM for log-probabilities after temperature, as the trainer's are, and before filters where it can."""
    if draft.backend == "cpu":
        return
    if draft[_NAME] not in _SERVERS:
        raise draft.error(_NAME, f"'{draft[_NAME]}' is not supported. {nearest(str(draft[_NAME]), _SERVERS)}")
    temperature = draft[f"{ROLLOUT}.temperature"]
    if draft[_MODE] not in (_RAW, _PROCESSED):
        raise draft.error(_MODE, f"training needs log-probabilities: {_RAW} or {_PROCESSED}")
    if draft[_MODE] == _RAW and temperature != 1:
        if draft.is_set(_MODE):
            raise draft.error(_MODE, f"{_RAW} leaves out the temperature, which is {temperature}. Leave it unset")
        draft[_MODE] = _PROCESSED
    filtered = draft[f"{ROLLOUT}.top_p"] < 1 or draft[f"{ROLLOUT}.top_k"] > 0
    if filtered and draft[_MODE] == _PROCESSED and draft[_NAME] == "vllm":
        logger.warning(
            "vLLM will report log-probabilities and entropies after top-p and top-k, which the trainer doesn't apply. "
            "At temperature 1, with %s unset, it reports them before.",
            _MODE,
        )


def _check_server(draft: Draft, plugin: Plugin) -> None:
    """Raises ValueError, with the reason, if the server cannot give the plugin what it needs."""
    if draft.backend == "cpu":
        return
    if draft[_NAME] == "sglang":
        if plugin.entropy_top_k():
            raise ValueError(f"it needs top-k entropy, and verl asks SGLang for one token only. Set {_NAME}=vllm")
        if Need.SCORING in plugin.needs():
            raise ValueError(f"it scores text during rollouts, which is not implemented for SGLang. Set {_NAME}=vllm")
    if draft[f"{ROLLOUT}.disaggregation.enabled"] and (plugin.entropy_top_k() or Need.SCORING in plugin.needs()):
        raise ValueError(f"it needs top-k entropy or scoring, which {ROLLOUT}.disaggregation doesn't pass on")
