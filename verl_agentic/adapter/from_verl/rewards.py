"""Reward functions that were written for verl, and those that it ships."""

import copy
import importlib
import inspect
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from difflib import get_close_matches
from functools import cache, cached_property, partial
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, NonNegativeFloat, PositiveInt, model_validator

from verl_agentic import Episode, InputError, Score, Setup, SideModel, Task, Tree, Verifier, import_file, run_sync
from verl_agentic.adapter.from_verl._loading import extend_path
from verl_agentic.adapter.from_verl.agent import VerlAgent
from verl_agentic.adapter.from_verl.reports import Reports, reports_of
from verl_agentic.rollout.faults import describe
from verl_agentic.side_models.model import server_address

_ARGUMENTS = ("data_source", "solution_str", "ground_truth", "extra_info")
_MODEL_ARGUMENTS = ("reward_router_address", "reward_model_tokenizer")
_CODE_SOURCES = ("codecontests", "apps", "codeforces", "taco")
_PROBE = "<answer>1</answer>"
_NAME_ONE = "Write agentic.rewards=[exact_match], or reward.custom_reward_function.path=FILE"


class Overlong(BaseModel):
    """The length penalty of verl's `dapo` reward manager."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    max_resp_len: PositiveInt
    len: PositiveInt
    penalty_factor: NonNegativeFloat = 1.0

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.len > self.max_resp_len:
            raise ValueError("`len` must be at most `max_resp_len`")
        return self

    def penalty(self, tokens: int) -> float:
        return self.penalty_factor * max(0, tokens - self.max_resp_len + self.len) / self.len


class VerlReward(Verifier):
    """Calls a function as verl's reward managers do."""

    tool_results: bool = True
    """Whether `solution_str` is the whole response, as in verl. If not, it is the model's turns, a line break apart."""
    overlong: Overlong | None = None
    """`{max_resp_len, len, penalty_factor}`: a penalty that grows over the last `len` tokens up to `max_resp_len`."""
    concurrency: PositiveInt = 32
    """The most calls at once in a rollout worker. Raise it for a function that mostly waits for a server."""

    def max_concurrency(self) -> int:
        return self.concurrency

    def verify(self, episode: Episode, task: Task, tree: Tree | None = None) -> float | Awaitable[float]:
        reports = reports_of(tree) if tree else Reports()
        if (output := reports.outputs.get(episode.id)) is None:
            ids = [token for turn in episode.turns for segment in turn.segments for token in segment.ids]
            turns = len(episode.turns) + sum(turn.observation is not None for turn in episode.turns) + 1
            fields: dict[str, Any] = {"turn_scores": []} | reports.extra_fields(episode)
            fields["tool_rewards"] = reports.tool_rewards(episode)
        elif output.reward_score is None:
            ids, turns, fields = output.response_ids, output.num_turns, output.extra_fields
        else:
            return Score(output.reward_score, (output.extra_fields.get("reward_extra_info") or {}).get("acc"))
        if tree and self.tool_results:
            text = tree.decode(ids, special_tokens=False)
        else:
            text = "\n".join(turn.text for turn in episode.turns)
        # The function gets copies, as a group's episodes share their task and are scored at the same time.
        extra_info = copy.deepcopy(task.extra.get("extra_info") or {}) | fields
        value = self._function_for(task)(
            data_source=_source(task),
            solution_str=text,
            ground_truth=copy.deepcopy(task.answer),
            extra_info=extra_info | {"num_turns": turns, "rollout_reward_scores": {}},
        )
        return self._awaited_score(value, len(ids)) if inspect.isawaitable(value) else self._score(value, len(ids))

    @abstractmethod
    def _function_for(self, task: Task) -> Callable[..., Any]:
        """Raises InputError if the task cannot be scored."""

    async def _awaited_score(self, value: Awaitable[Any], tokens: int) -> float:
        return self._score(await value, tokens)

    def _score(self, value: Any, tokens: int) -> float:
        try:
            score = Score(value["score"], value.get("acc")) if isinstance(value, Mapping) else Score(value)
        except (KeyError, TypeError, ValueError):
            raise TypeError(f"the function returned {value!r:.80}, not a number or a dict with 'score'") from None
        return Score(score - self.overlong.penalty(tokens), score.accuracy) if self.overlong else score


class ComputeScore(VerlReward):
    """A reward function written for verl: `compute_score(data_source, solution_str, ground_truth, extra_info)`.

    It may be plain or `async`, and returns a number, or a dict with `score` and perhaps the accuracy, `acc`.
    `extra_info` gains `num_turns`, `tool_rewards` and the tools' `extra_fields`. An agent loop's own `reward_score`
    takes its place.
    """

    name = "compute_score"

    path: str
    """The Python file, or `pkg://MODULE`."""
    function: str = "compute_score"
    """The function's name in that file."""
    kwargs: dict[str, Any] = {}  # noqa: RUF012
    """Further arguments for the function."""
    needs_answer: bool = True
    """Whether a task without an answer stops the run. If not, its `ground_truth` is None."""
    reward_model: SideModel | None = None
    """A model with `replicas` or a `url`. The function gets `reward_router_address` and `reward_model_tokenizer`."""

    @model_validator(mode="after")
    def _can_be_called(self) -> Self:
        if self.reward_model and not (self.reward_model.replicas or self.reward_model.url):
            raise ValueError("the function sends its own requests, so its reward_model needs replicas or a url")
        names = _ARGUMENTS + (_MODEL_ARGUMENTS if self.reward_model else ())
        try:
            inspect.signature(self._function).bind(**dict.fromkeys(names), **self.kwargs)
        except TypeError as error:
            given = ", ".join([*names, *self.kwargs])
            raise ValueError(f"{self.function} in {self.path} cannot be called with {given}: {error}") from None
        return self

    def _function_for(self, task: Task) -> Callable[..., Any]:
        if task.answer is None and self.needs_answer:
            raise InputError("it has no answer. If the function needs none, set `needs_answer: false`.")
        if not self.reward_model:
            return partial(self._function, **self.kwargs)
        values = run_sync(server_address(self.reward_model)), _tokenizer(self.reward_model.path)
        return partial(self._function, **self.kwargs, **dict(zip(_MODEL_ARGUMENTS, values, strict=True)))

    @cached_property
    def _function(self) -> Callable[..., Any]:
        extend_path()
        try:
            if self.path.startswith("pkg://"):
                module = importlib.import_module(self.path.removeprefix("pkg://").replace("/", "."))
            else:
                module = import_file(self.path.removeprefix("file://"))
        except (InputError, ImportError) as error:
            raise ValueError(str(error)) from None
        if not callable(found := getattr(module, self.function, None)):
            own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
            listed = ", ".join(own) or "none"
            if close := get_close_matches(self.function, own, n=1):
                listed += f". Write `function: {close[0]}`, or reward.custom_reward_function.name={close[0]}"
            raise ValueError(f"{self.path} has no function or class '{self.function}'. It has: {listed}.")
        return found


class DefaultScore(VerlReward):
    """verl's own reward function for each task's `data_source`, such as `openai/gsm8k`.

    An agent loop's own `reward_score` takes its place. The sources with code need a SandboxFusion server, as verl
    would otherwise run the model's code with your files and network.
    """

    name = "verl"

    sandbox_fusion_url: str | None = None
    memory_limit_mb: PositiveInt = 1024
    """For code on that server."""

    def check(self, setup: Setup) -> None:
        agents = [plugin for plugin in setup.plugins if isinstance(plugin, VerlAgent)]
        scored = [task for task in setup.tasks if not any(agent.has_own_loop(task) for agent in agents)]
        examples = {(_source(task), task.answer is None): task for task in reversed(scored)}
        problems = []
        for (source, _), task in examples.items():
            try:
                function = self._function_for(task)
                if source not in _CODE_SOURCES:
                    function(data_source=source, solution_str=_PROBE, ground_truth=task.answer, extra_info={})
            except InputError as error:
                problems.append(f"task {task.id}: {error}")
            except Exception as error:
                problems.append(f"task {task.id}: verl's function for '{source}' raises {describe(error)}")
        if problems:
            raise ValueError("\n".join(problems))

    def _function_for(self, task: Task) -> Callable[..., Any]:
        if _source(task) in _CODE_SOURCES and not self.sandbox_fusion_url:
            lines = "agentic.rewards=[unit_tests], or reward.sandbox_fusion.url=URL"
            raise InputError(f"for '{_source(task)}', verl would run the model's code without a sandbox. Write {lines}")
        if task.answer is None:
            raise InputError("it has no reward_model.ground_truth")
        return self._default

    def _default(self, data_source: str, **arguments: Any) -> Any:
        from verl.utils.reward_score import default_compute_score

        sandbox = {"sandbox_fusion_url": self.sandbox_fusion_url, "memory_limit_mb": self.memory_limit_mb}
        try:
            return default_compute_score(data_source, **arguments, **sandbox)
        except NotImplementedError:
            raise InputError(f"verl has no reward for the data_source '{data_source}'. {_NAME_ONE}") from None
        except ModuleNotFoundError as error:
            raise InputError(f"verl's reward for '{data_source}' needs a package: pip install {error.name}") from None


@cache
def _tokenizer(path: str) -> Any:
    """None if there is none by this name, which may be only a server's for its model."""
    from transformers import AutoTokenizer

    try:
        return AutoTokenizer.from_pretrained(path)
    except OSError:
        return None


def _source(task: Task) -> str:
    return task.extra.get("data_source", task.environment)
