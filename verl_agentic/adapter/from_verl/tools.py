"""verl's `BaseTool` classes and `@function_tool` functions."""

import copy
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal

from pydantic import PositiveFloat, PositiveInt, ValidationError

from verl_agentic import (
    Call,
    InfrastructureError,
    LiveEpisode,
    Message,
    Result,
    Setup,
    Task,
    Tool,
    ToolSession,
    ToolSpec,
    call_in_thread,
)
from verl_agentic.adapter.from_verl._loading import (
    extend_path,
    import_class,
    keeping_schemas,
    read_config,
    whole_parameters,
)
from verl_agentic.adapter.from_verl.reports import reports_of
from verl_agentic.rollout.faults import STOPS_THE_RUN, is_infrastructure, record_error, tool_source
from verl_agentic.rollout.live import sampling_for

_GRACE = 30.0
_CUT = "(truncated)"


class VerlTools(Tool):
    """The tools in one of verl's tool configs, or its `@function_tool` files, with each task's `tools_kwargs`.

    As in verl, their step rewards and `agent_data.extra_fields` reach the reward function, in its `extra_info`.
    """

    name = "verl"

    path: str
    """What `multi_turn.tool_config_path` names in verl, or the Python file of `function_tool_path`."""
    forking: Literal["stateless", "replay", "never"] = "stateless"
    """With `stateless`, each call gets a new instance, as in verl. With `replay` or `never`, one lasts the episode."""
    on_error: Literal["fail", "observe"] = "observe"
    """If `execute` raises: show the model the error, as verl does, or leave the episode out as a failure."""
    step_rewards: bool = False
    """Whether a call's reward is also added to its turn's. In verl it is not."""
    max_tool_response_length: PositiveInt | None = None
    """The characters of a longer result that are kept, with verl's marker."""
    tool_response_truncate_side: Literal["left", "right", "middle"] = "middle"
    """Where such a result is cut."""
    timeout: PositiveFloat = 600.0
    """Seconds for a call. Unless it is set, a tool whose `config` has a timeout gets that, and 30 more."""

    _tools: dict[str, Any]

    def model_post_init(self, context: Any) -> None:
        if "timeout" not in self.model_fields_set and not self._has_functions:
            with suppress(ValueError, TypeError, AttributeError):  # `check` says what is wrong with the file.
                # Not by assignment, which would make it count as set.
                vars(self)["timeout"] = max(self._time_for(entry["config"]) for entry in self._entries())

    def check(self, setup: Setup) -> None:
        if self._has_functions:
            self._load()
        elif problems := list(self._problems()):
            raise ValueError("\n".join(f"{self.path}: {problem}" for problem in problems))

    def forks(self) -> Literal["stateless", "replay", "never"]:
        return self.forking

    async def setup(self) -> list[ToolSpec]:
        tools = self._load()
        self._tools = {tool.name: tool for tool in tools}
        schemas = [tool.tool_schema for tool in tools]
        return [ToolSpec(each.function.name, each.function.description, whole_parameters(each)) for each in schemas]

    async def open(self, task: Task, seed: int) -> ToolSession:
        return _VerlSession(self, task)

    @property
    def _has_functions(self) -> bool:
        return self.path.endswith(".py")

    def _entries(self) -> list[Any]:
        match read_config(self.path):
            case {"tools": [*entries]} if entries:
                return [entry if isinstance(entry, dict) and "config" in entry else {"config": {}} for entry in entries]
        raise ValueError(f"{self.path} has no list `tools`")

    def _time_for(self, config: Mapping[str, Any]) -> float:
        """A tool applies its own timeout, and words the result. Ours only ends a call that hangs."""
        own = [value for key, value in config.items() if "timeout" in key and type(value) in (int, float) and value > 0]
        return max(own) + _GRACE if own else self.timeout

    def _problems(self) -> Iterator[str]:
        """No tool is built, as a constructor may start Ray's actors."""
        for index, entry in enumerate(self._entries()):
            match entry:
                case {"class_name": str(name), "config": {"type": "native"}}:
                    try:
                        _check_class(import_class(name, self.path), entry.get("tool_schema"))
                    except ValueError as error:
                        yield f"tools.{index}: {error}"
                case {"config": {"type": "mcp"}}:
                    yield f"tools.{index}: verl has only native tools. Write agentic.tools=[{{name: mcp, url: URL}}]"
                case _:
                    yield f"tools.{index} needs `class_name` and `config: {{type: native}}`"

    def _load(self) -> list[Any]:
        from verl.tools.tool_registry import initialize_tools_from_config, load_function_tools_from_path

        path = Path(self.path).expanduser()
        with keeping_schemas():
            if not self._has_functions:
                for entry in self._entries():
                    import_class(entry["class_name"], self.path)
                return initialize_tools_from_config(path)
            extend_path(path.absolute().parent)
            try:
                functions = load_function_tools_from_path(str(path))
            except (Exception, SystemExit) as error:
                raise ValueError(f"{self.path} failed to import: {type(error).__name__}: {error}") from None
        if not functions:
            raise ValueError(f"{self.path} has no function that is marked @function_tool")
        return functions

    def _result(self, text: str, reward: float | None) -> Result:
        limit, counted = self.max_tool_response_length, float(reward or 0.0) if self.step_rewards else 0.0
        if limit is None or len(text) <= limit:
            return Result(text, reward=counted)
        cuts = {
            "left": f"{_CUT}...{text[-limit:]}",
            "right": f"{text[:limit]}...{_CUT}",
            "middle": f"{text[: limit // 2]}...{_CUT}...{text[len(text) - limit // 2 :]}",
        }
        return Result(cuts[self.tool_response_truncate_side], reward=counted, truncated=True)


def _check_class(tool: Any, schema: Any) -> None:
    from verl.tools.base_tool import BaseTool
    from verl.tools.schemas import OpenAIFunctionToolSchema

    if missing := [name for name in ("create", "execute", "release") if not hasattr(tool, name)]:
        raise ValueError(f"{tool.__name__} has no `{missing[0]}`. Derive it from verl.tools.base_tool.BaseTool")
    if schema is not None:
        try:
            OpenAIFunctionToolSchema.model_validate(schema)
        except ValidationError as error:
            causes = (f"{'.'.join(map(str, ['tool_schema', *item['loc']]))}: {item['msg']}" for item in error.errors())
            raise ValueError("; ".join(causes)) from None
    elif all(getattr(tool, name, None) is getattr(BaseTool, name) for name in ("__init__", "get_openai_tool_schema")):
        raise ValueError(f"it needs a `tool_schema`, as {tool.__name__} doesn't define `get_openai_tool_schema`")


class _VerlSession(ToolSession):
    def __init__(self, plugin: VerlTools, task: Task) -> None:
        self._plugin = plugin
        # A tool may change what it is given, and a group's episodes share their task.
        self._kwargs = copy.deepcopy((task.extra.get("extra_info") or {}).get("tools_kwargs") or {})
        self._agent_data = SimpleNamespace(
            request_id=uuid.uuid4().hex,
            messages=list(task.prompt),
            tools_kwargs=self._kwargs,
            extra_fields={},
            metrics={},
            turn_scores=[],
            image_data=None,
            video_data=None,
            audio_data=None,
        )
        self._turns = 0
        self._kept: dict[str, str] = {}

    async def call(self, call: Call) -> Result:
        tool, live = self._plugin._tools[call.name], sampling_for.get(None)
        if live:
            self._catch_up(live)
        reward: float | None = 0.0
        try:
            response, reward, _ = await self._run(tool, call)
        except Exception as error:
            result = self._failure(tool, call, error, live)
        else:
            if response.video:
                raise InfrastructureError(f"{call.name} returned a video, and only text and images work")
            result = replace(self._plugin._result(response.text or "", reward), images=response.image or ())
        if live:
            data = self._agent_data
            reports_of(live.tree).add(call, reward, _copied(data.extra_fields | {"turn_scores": data.turn_scores}))
        return result

    async def close(self) -> None:
        while self._kept:
            name, instance = self._kept.popitem()
            await self._plugin._tools[name].release(instance)

    def _catch_up(self, live: LiveEpisode) -> None:
        """Brings `agent_data` to the episode's current turn. A fork starts from the fields that it inherits."""
        data, turns, reports = self._agent_data, live.episode.turns, reports_of(live.tree)
        if len(turns) == self._turns:
            return
        if not self._turns and self._plugin.forking == "stateless":
            data.extra_fields = _copied(reports.extra_fields(live.episode))
            data.turn_scores = data.extra_fields.pop("turn_scores", [])
        self._turns = data.assistant_turns = len(turns)
        data.user_turns = sum(turn.observation is not None for turn in turns)
        data.tool_rewards = reports.tool_rewards(live.episode)
        data.messages = _messages(live)

    async def _run(self, tool: Any, call: Call) -> tuple[Any, float | None, Any]:
        from verl.tools.function_tool import normalize_function_tool_return

        arguments = copy.deepcopy(dict(call.arguments))
        if self._plugin._has_functions:
            return normalize_function_tool_return(await call_in_thread(partial(tool.fn, **arguments), interrupt=True))
        if (instance := self._kept.get(call.name)) is None:
            create_kwargs = (self._kwargs.get(call.name) or {}).get("create_kwargs") or {}
            instance, _ = await tool.create(create_kwargs=create_kwargs)
        if self._plugin.forking != "stateless":
            self._kept[call.name] = instance
        try:
            return await tool.execute(instance, arguments, agent_data=self._agent_data)
        finally:
            if self._plugin.forking == "stateless":
                await tool.release(instance)

    def _failure(self, tool: Any, call: Call, error: Exception, live: LiveEpisode | None) -> Result:
        """What the model is shown of an exception, in verl's words, unless the episode fails for it."""
        if isinstance(error, STOPS_THE_RUN) or is_infrastructure(error):
            raise error
        text = f"Error executing tool '{call.name}': {error}"
        parameters = tool.tool_schema.function.parameters
        if not set(parameters.required) <= call.arguments.keys() <= parameters.properties.keys():
            return Result(text, "invalid")
        if self._plugin.on_error == "fail":
            raise InfrastructureError(f"{type(error).__name__}: {error}") from error
        if live:
            record_error(live.episode, tool_source(call.name), error)
        return Result(text, "error")


def _messages(live: LiveEpisode) -> list[Message]:
    """The conversation, with calls in OpenAI's form as well as in the model's text."""
    messages: list[Message] = []
    for turn in live.episode.turns:
        messages = messages if turn.context is None else [dict(message) for message in turn.context]
        functions = [{"name": call.name, "arguments": dict(call.arguments)} for call in turn.calls]
        calls = {"tool_calls": [{"type": "function", "function": each} for each in functions]} if functions else {}
        messages.append({"role": "assistant", "content": turn.text, **calls})
        messages += [{"role": "tool", "content": turn.reply}] if isinstance(turn.reply, str) else turn.reply or []
    return messages


def _copied(fields: Mapping[str, Any]) -> dict[str, Any]:
    """What cannot be copied, such as an open connection, is shared."""
    copies = dict(fields)
    for name, value in fields.items():
        with suppress(Exception):
            copies[name] = copy.deepcopy(value)
    return copies
