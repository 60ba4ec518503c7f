"""Translates verl's multi-turn and reward keys into the plugins that play and score episodes as verl does."""

from collections.abc import Sequence
from typing import Any

from verl_agentic.episode import Task
from verl_agentic.plugin.choices import Choice
from verl_agentic.recipe.compose import Draft
from verl_agentic.recipe.nested import ABSENT, Nested, lookup
from verl_agentic.recipe.recipe import KEYS
from verl_agentic.recipe.verl_keys import MULTI_TURN, ROLLOUT
from verl_agentic.recipe.verl_models import check_functions_servers, derive_reward_model
from verl_agentic.rollout.tool_manager import ToolManager

_TOOL_FILES = f"{MULTI_TURN}.tool_config_path", f"{MULTI_TURN}.function_tool_path"
_LOOP = {"default_loop": f"{ROLLOUT}.agent.default_agent_loop", "path": f"{ROLLOUT}.agent.agent_loop_config_path"}
_FUNCTION = "reward.custom_reward_function", "custom_reward_function"
_MANAGER = "reward.reward_manager.name", "reward_model.reward_manager"
_MANAGER_KWARGS = "reward.reward_kwargs", "reward_model.reward_kwargs"
_SANDBOX = "reward.sandbox_fusion", "sandbox_fusion"
_LONGEST_MARKER = len("...(truncated)...")


def is_verl_setup(draft: Draft) -> bool:
    """Whether it was written for verl's own trainer, rather than for ours."""
    return draft.is_stock or any(map(draft.changed, [f"{MULTI_TURN}.enable", *_TOOL_FILES, *_LOOP.values()]))


def derive_episodes(draft: Draft, keys: Nested) -> None:
    """Writes the tools, the agent, their limits, the reward function and the reward model into `keys`."""
    for key in reversed(_TOOL_FILES):
        if draft[key]:
            _add(keys["tools"], {"name": "verl", "path": draft[key]})
    if draft[f"{MULTI_TURN}.enable"] or any(_is_given(draft, key) for key in _LOOP.values()):
        _choose_agent(draft, keys)
    if draft.is_stock and not keys["tools"] and keys["environment"] == KEYS["environment"].default:
        _choose_agent(draft, keys)
        if _is_verls(keys):
            keys["agent"].setdefault("default_loop", draft[_LOOP["default_loop"]])
    _limit_turns(draft, keys)
    _limit_calls(draft, keys)
    derive_reward_model(draft, keys, _add_function(draft, keys))
    _apply_manager(draft, keys)


def derive_from_tasks(draft: Draft, keys: Nested, tasks: Sequence[Task], is_scored: bool) -> None:
    """Adds what verl chooses by a task's columns: its loop by `agent_name`, and its reward by `data_source`."""
    check_functions_servers(draft, keys)
    if keys["environments"] or draft.is_saved("agentic.rewards"):
        return
    if any(draft[key] for key in _TOOL_FILES) and any("agent_name" in task.extra for task in tasks):
        _choose_agent(draft, keys)
    # A method may bring a verifier, which only joins the one that verl's script has left unsaid.
    is_unnamed = not is_scored or (is_verl_setup(draft) and not draft.is_set("agentic.rewards"))
    has_default = any("data_source" in task.extra for task in tasks) or (_is_verls(keys) and "path" in keys["agent"])
    has_model = draft.is_blamed("reward.reward_model") or any(r.get("name") == "reward_model" for r in keys["rewards"])
    if is_unnamed and has_default and not (_function_key(draft) or has_model):
        reward = _add(keys["rewards"], {"name": "verl"})
        names = {"url": "sandbox_fusion_url", "memory_limit_mb": "memory_limit_mb", "max_concurrent": "concurrency"}
        for name, parameter in names.items():
            if key := _given(draft, [f"{section}.{name}" for section in _SANDBOX]):
                reward[parameter] = draft[key]
    derive_episodes(draft, keys)
    if not _rewards_of_verl(keys) and (key := _given(draft, _MANAGER)) and draft[key] == "dapo":
        raise draft.error(key, "not used: it works on verl's reward functions, and agentic.rewards has none")
    if not any(reward.get("name") == "verl" for reward in keys["rewards"]):
        for key in (key for section in _SANDBOX for key in draft.changed(section)):
            raise draft.error(key, "not used: only verl's default reward reads it")


def _choose_agent(draft: Draft, keys: Nested) -> None:
    """An agent that the recipe or its method names stays, unless it would take the place of the user's own loops."""
    if keys["agent"] == KEYS["agent"].default and not any(map(draft.is_set, ["agentic.agent", "agentic.agent.name"])):
        keys["agent"] = {"name": "verl"}
    for parameter, key in _LOOP.items():
        if _is_given(draft, key) and _is_verls(keys):
            _set(draft, key, keys["agent"], "agentic.agent", parameter, draft[key])
        elif draft.changed(key) and draft[key] != "tool_agent":
            raise draft.conflict(key, "agentic.agent", keys["agent"].get("name"))


def _limit_turns(draft: Draft, keys: Nested) -> None:
    """verl counts a turn's results as a user's turn, and lets the model answer the last of those."""
    limits = {f"{MULTI_TURN}.max_assistant_turns": 0, f"{MULTI_TURN}.max_user_turns": 1}
    if turns := {key: draft[key] + more for key, more in limits.items() if draft[key] is not None}:
        key = min(turns, key=turns.__getitem__)
        if draft.is_set("agentic.max_turns") and keys["max_turns"] != turns[key]:
            raise draft.conflict(key, "agentic.max_turns", keys["max_turns"])
        keys["max_turns"] = turns[key]
    elif _is_verls(keys) and not draft.is_set("agentic.max_turns"):
        keys["max_turns"] = draft["data.max_response_length"]  # Only tokens end verl's loop.


def _limit_calls(draft: Draft, keys: Nested) -> None:
    """verl's defaults come with its agent. With another, only the keys that were set apply."""
    manager, tools = keys["tool_manager"], [tool for tool in keys["tools"] if tool.get("name") == "verl"]
    length, side = "max_tool_response_length", "tool_response_truncate_side"
    for name, choices in {"max_parallel_calls": [manager], length: tools, side: tools}.items():
        key = f"{MULTI_TURN}.{name}"
        if draft.changed(key) and not choices:
            ours = f"max_result_chars={draft[key]}" if name == length else "keep=head"
            raise draft.error(key, f"not used: it is for verl's tools. Write agentic.tool_manager.{ours}")
        for choice in choices:
            section = "agentic.tool_manager" if choice is manager else "agentic.tools.verl"
            if _is_given(draft, key):
                _set(draft, key, choice, section, name, draft[key])
            elif name != side and (_is_verls(keys) or (name == length and draft.changed(f"{MULTI_TURN}.{side}"))):
                choice.setdefault(name, draft[key])
    longest = max((tool[length] for tool in tools if isinstance(tool.get(length), int)), default=0) + _LONGEST_MARKER
    if longest > ToolManager.model_fields["max_result_chars"].default:
        manager.setdefault("max_result_chars", longest)


def _add_function(draft: Draft, keys: Nested) -> Choice | None:
    section = _function_key(draft)
    for other in _FUNCTION:
        for key in draft.changed(other) if other != section else ():
            raise draft.error(key, f"it needs {other}.path, and only one reward function may be named")
    if not section:
        return None
    choice = {"name": "compute_score", "path": draft[f"{section}.path"]}
    reward = _add(keys["rewards"], choice | {"function": draft[f"{section}.name"] or "compute_score"})
    key = f"{section}.reward_kwargs"
    if any(not draft.is_saved(each) for each in draft.changed(key)):
        reward["kwargs"] = reward.get("kwargs", {}) | draft[key]
    return reward


def _apply_manager(draft: Draft, keys: Nested) -> None:
    section = next((section for section in _MANAGER_KWARGS if draft.changed(section)), "")
    if not section or not (given := _value(draft, f"{section}.overlong_buffer_cfg")).get("enable"):
        return
    if not (key := _given(draft, _MANAGER)) or draft[key] != "dapo":
        raise draft.error(section, f"only the dapo manager has a length penalty. Write {_MANAGER[0]}=dapo")
    overlong = {name: value for name, value in given.items() if name not in ("enable", "log")}
    for reward in _rewards_of_verl(keys)[:1]:
        reward["overlong"] = overlong | {"max_resp_len": draft[section].get("max_resp_len")}


def _value(draft: Draft, section: str) -> Nested:
    value = {} if lookup(draft.composed, section) is ABSENT else draft[section]
    if not isinstance(value, dict):
        raise draft.error(section, f"expected a mapping, got {value!r}")
    return value


def _function_key(draft: Draft) -> str | None:
    return next((section for section in _FUNCTION if draft[f"{section}.path"]), None)


def _rewards_of_verl(keys: Nested) -> list[Choice]:
    return [reward for reward in keys["rewards"] if reward.get("name") in ("verl", "compute_score")]


def _is_verls(keys: Nested) -> bool:
    return keys["agent"].get("name") == "verl"


def _is_given(draft: Draft, key: str) -> bool:
    return draft.is_set(key) and draft[key] is not None


def _given(draft: Draft, spellings: Sequence[str]) -> str | None:
    return next((key for key in spellings if _is_given(draft, key)), None)


def _add(choices: list[Choice], choice: Choice) -> Choice:
    """The list's item that has these values, which is put first if there is none."""
    if not any(choice.items() <= other.items() for other in choices):
        choices.insert(0, choice)
    return next(other for other in choices if choice.items() <= other.items())


def _set(draft: Draft, key: str, choice: Choice, section: str, parameter: str, value: Any) -> None:
    if choice.setdefault(parameter, value) != value:
        raise draft.conflict(key, f"{section}.{parameter}", choice[parameter])
