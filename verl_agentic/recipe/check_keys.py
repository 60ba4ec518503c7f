"""Refuses unknown keys, values of the wrong type or range, and verl keys that would have no effect."""

import logging
import math
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from verl_agentic.errors import nearest
from verl_agentic.plugin.choices import Section, plugin_type
from verl_agentic.recipe.compose import Draft, base_config
from verl_agentic.recipe.files import GROUPS
from verl_agentic.recipe.named_model import NamedModel, Snapshots
from verl_agentic.recipe.nested import ABSENT, Nested, as_list, is_interpolation, is_under, leaves, lookup
from verl_agentic.recipe.recipe import KEYS, Recipe, default_keys
from verl_agentic.recipe.verl_config import (
    allowed_types,
    declared_fields,
    is_free_form,
    verl_defaults,
)
from verl_agentic.recipe.verl_keys import (
    ACCEPTED,
    ACTOR,
    ADDED_KEYS,
    DERIVED,
    HONOURED,
    IGNORED_BY,
    REFUSED,
    ROLLOUT,
    UNREAD,
    WITHOUT_EFFECT,
    Refusals,
    by_key,
)
from verl_agentic.recipe.verl_setup import is_verl_setup
from verl_agentic.rollout.config import EnvironmentConfig, EnvironmentKeys

_WORDS = {bool: "true or false", int: "an integer", float: "a number", str: "text", list: "a list", dict: "a mapping"}
_BY_NAME: dict[str, type[Section]] = {"environments": EnvironmentConfig, "models": NamedModel}
_MINI_BATCH = f"{ACTOR}.ppo_mini_batch_size"
_MICRO_BATCH = f"{ACTOR}.ppo_micro_batch_size_per_gpu"
_DYNAMIC = f"{ACTOR}.use_dynamic_bsz"


def check_verl_keys(draft: Draft) -> None:
    """Refuses misspelt keys and wrong types in verl's sections."""
    sections = {name: value for name, value in draft.composed.items() if name != "agentic"}
    _check_section(draft, sections, verl_defaults(draft.base["model_engine"]), "")


def read_keys(draft: Draft) -> Nested:
    """The `agentic` section, with every key, of the right types. Its plugins are checked when they are built."""
    if not isinstance(keys := draft["agentic"], dict):
        raise draft.error("agentic", f"expected a mapping, got {keys!r}")
    _check_names(draft, keys, KEYS, "agentic")
    EnvironmentKeys.read({name: keys[name] for name in keys if name in EnvironmentKeys.key_fields()}, registry=None)
    Recipe.read({name: keys[name] for name in keys if name in Recipe.key_fields()}, registry=None)
    defaults, models = default_keys(), keys.get("models", {})
    for name, model in models.items():  # An empty entry would leave no key for a resume to compare.
        models[name] = (model or {}) | {"roles": (model or {}).get("roles") or [name]}
        if models[name].get("snapshots") == {}:
            models[name]["snapshots"] = Snapshots().model_dump()
    return defaults | keys | {name: defaults[name] | keys.get(name, {}) for name in ("columns", "prices", "validation")}


def _check_names(draft: Draft, values: Any, fields: Mapping[str, FieldInfo], section: str) -> None:
    for name, value in values.items() if isinstance(values, dict) else ():
        key = f"{section}.{name}"
        if not (field := fields.get(name)):
            raise draft.error(key, f"no such key. {_hint(draft, key, fields)}")
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel) and not plugin_type(field):
            _check_names(draft, value, field.annotation.model_fields, key)
        elif name in _BY_NAME and isinstance(value, dict):
            for entry, own in value.items():
                _check_names(draft, own, _BY_NAME[name].key_fields(), f"{key}.{entry}")


def _check_section(draft: Draft, values: Nested, verls: Nested, section: str) -> None:
    fields = declared_fields(section, verls)
    for name, value in values.items():
        key, default = f"{section}.{name}".lstrip("."), verls.get(name, ABSENT)
        if type(value) is type(default) and value == default and not isinstance(value, dict):
            continue
        if key in ADDED_KEYS:
            _check_type(draft, key, value, {dict}, None)
        elif default is ABSENT and name not in fields:
            _check_addition(draft, key, {*verls, *fields} - {"_target_"}, is_dataclass="_target_" in verls)
        elif isinstance(value, dict) and isinstance(default, dict):
            if not is_free_form(key, default, fields.get(name)):
                _check_section(draft, value, default, key)
        elif value != lookup(draft.base, key) or draft.is_set(key):
            allowed = allowed_types(key, default, fields.get(name))
            _check_type(draft, key, draft[key] if is_interpolation(value) else value, allowed, default)


def _check_addition(draft: Draft, key: str, known: set[str], is_dataclass: bool) -> None:
    """A key that verl lacks must be added with `+`, to a section that can take it, and not look like a typo."""
    other = "fsdp" if draft.backend == "megatron" else "megatron"
    origins = [origin for leaf, origin in draft.origins.items() if is_under(leaf, key)]
    is_typo = get_close_matches(key.rpartition(".")[2], known, cutoff=0.9)
    if origins and all(origin.may_add for origin in origins) and not is_dataclass and not is_typo:
        return
    if is_dataclass and lookup(base_config(other), key) is not ABSENT:
        raise draft.error(key, f"the {draft.backend} backend ignores it. It is a key of backend={other}")
    if "." not in key:
        known |= {"agentic", *GROUPS}
    raise draft.error(key, f"no such key. {_hint(draft, key, known)}")


def _hint(draft: Draft, key: str, siblings: Iterable[str]) -> str:
    """Suggests a key of the same section, or else the same name in another section."""
    name = key.rpartition(".")[2]
    if name == "interaction_config_path":
        return "verl has dropped interactions. Write yours as an agent loop, or as an agentic.environment"
    if name in GROUPS and key == f"agentic.{name}":
        return f"Choose it as {name}=NAME, or in a file as `defaults: [{{{name}: NAME}}, _self_]`"
    elsewhere = sorted((leaf for leaf, _ in leaves(draft.base) if leaf.endswith(f".{name}")), key=_preference)
    if elsewhere and not get_close_matches(name, siblings, cutoff=0.85):
        return f"Did you mean '{elsewhere[0]}'?"
    return nearest(name, siblings)


def _preference(key: str) -> tuple[bool, int]:
    return not key.startswith(("agentic", "actor_rollout_ref", "data", "trainer")), key.count(".")


def _check_type(draft: Draft, key: str, value: Any, allowed: set[type], default: Any) -> None:
    if float in allowed:
        allowed = allowed - {int}  # The message then says only "a number".
    if allowed and type(value) not in allowed and not (type(value) is int and float in allowed):
        expected = " or ".join(word for kind, word in _WORDS.items() if kind in allowed)
        raise draft.error(key, f"expected {expected}, got {value!r}")
    if isinstance(value, list) and isinstance(default, list) and default:
        for index, item in enumerate(value):
            _check_type(draft, f"{key}.{index}", item, {type(default[0])}, None)


def pass_over_unused_keys(draft: Draft) -> None:
    """A script that was written for verl has keys that only tune its data loader, or servers that don't run here."""
    if not is_verl_setup(draft):
        return
    ignored = [key for keys in IGNORED_BY["cpu"].values() for key in keys if draft.backend == "cpu"]
    sections = [*WITHOUT_EFFECT, *UNREAD, *(key for key in ignored if ".lora" not in key and key != "trainer.device")]
    unused = [key for section in sections for key in draft.changed(section)]
    if not draft["data.filter_overlong_prompts"] and "data.truncation" in unused:  # verl would cut long prompts.
        unused.remove("data.truncation")
    for name, length in {"prompt_length": "max_prompt_length", "response_length": "max_response_length"}.items():
        if draft.is_set(key := f"{ROLLOUT}.{name}") and draft[key] == draft[f"data.{length}"]:
            draft.reset(key)
    for key in unused:
        draft.reset(key)
    if unused:
        logging.getLogger("verl_agentic").warning("No effect with backend=%s: %s", draft.backend, ", ".join(unused))


def refuse_unused_keys(draft: Draft) -> None:
    """Refuses the keys that would have no effect, unless they keep their default."""
    _refuse(draft, REFUSED, "not used:")
    _refuse(draft, IGNORED_BY[draft.backend], f"the {draft.backend} backend ignores it.")


def _refuse(draft: Draft, refusals: Refusals, verdict: str) -> None:
    used = by_key(*HONOURED.values(), *DERIVED.values())
    for reason, sections in refusals.items():
        for key in (key for section in sections for key in draft.changed(section)):
            if not any(is_under(key, other) for other in used) and not (sections is UNREAD and draft.is_saved(key)):
                raise draft.error(key, f"{verdict} {reason}")


def check_ranges(draft: Draft) -> None:
    """Refuses values that have the right type, but that verl would fail on after Ray has started."""
    # The keys that were set come first, so that none is blamed for following another.
    for key, facts in sorted(ACCEPTED.items(), key=lambda item: not draft.is_set(item[0])):
        if facts.range and (value := draft[key]) is not None:
            expected, holds = facts.range
            if not (math.isfinite(value) and holds(value)):
                raise draft.error(key, f"must be {expected}, got {value}")
        for value in as_list(draft[key]) if facts.choices else ():
            if value not in facts.choices:
                raise draft.error(key, f"'{value}' is not supported. {nearest(str(value), facts.choices)}")
    if draft.is_set(key := f"{ROLLOUT}.val_kwargs.do_sample"):
        temperature = draft[f"{ROLLOUT}.val_kwargs.temperature"]
        if draft[key] != (temperature > 0):
            raise draft.error(key, f"it conflicts with val_kwargs.temperature, which is {temperature}. 0 is greedy")
    if draft["trainer.resume_mode"] == "resume_path" and not draft["trainer.resume_from_path"]:
        raise draft.error("trainer.resume_mode", "resume_path needs trainer.resume_from_path")
    if draft.is_set(key := "trainer.max_critic_ckpt_to_keep") and draft[key] != draft["trainer.max_actor_ckpt_to_keep"]:
        cause = "a checkpoint holds the actor and the critic together. Set only trainer.max_actor_ckpt_to_keep"
        raise draft.error(key, cause)


def resolve_batches(draft: Draft) -> None:
    """Micro-batches are cut by tokens, unless the recipe gives their size in rows."""
    tasks, per_update = draft["data.train_batch_size"], draft[_MINI_BATCH]
    if tasks % per_update and not draft.is_blamed("data.train_batch_size"):
        cause = f"{per_update} tasks an update must divide data.train_batch_size, {tasks}"
        raise draft.error(_MINI_BATCH, f"{cause}. Write {_MINI_BATCH}={math.gcd(tasks, per_update)}")
    by_rows = draft[_MICRO_BATCH] is not None
    if not draft.is_set(_DYNAMIC):
        draft[_DYNAMIC] = not by_rows
    elif draft[_DYNAMIC] and by_rows and is_verl_setup(draft):  # verl then ignores the size.
        draft.reset(_MICRO_BATCH)
    elif draft[_DYNAMIC] == by_rows and not draft.is_blamed(_MICRO_BATCH):
        cause = f"cut micro-batches in one way: set it to true, or set {_MICRO_BATCH}"
        raise draft.error(_DYNAMIC, f"{cause}. Write {_DYNAMIC}={str(not by_rows).lower()}")
