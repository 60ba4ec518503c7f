"""Playing any environment with Gymnasium's `reset(seed=)` and `step(action)`, whose actions are text."""

import json
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np
from PIL.Image import Image

from verl_agentic import (
    Call,
    CallError,
    InfrastructureError,
    Result,
    Task,
    Tool,
    ToolSession,
    ToolSpec,
    as_image,
    call_in_thread,
)
from verl_agentic_methods._shared.calls import text_of, text_spec
from verl_agentic_methods.environments._keys import seed_of, state_key
from verl_agentic_methods.environments._processes import EpisodeProcess, ForkServer

ABANDONED = Result("Error: the last action never finished.", "error", done=True)


class TextEnvironment(Tool):
    """A tool that plays a Gymnasium-style environment. A subclass only has to `make` it."""

    is_environment: ClassVar[bool] = True

    action: str = "act"
    """The name by which the model calls it."""
    description: str = "Takes one action in the environment and returns what you then observe."
    """What the model is told about the call."""
    reward: Literal["dense", "final"] = "dense"
    """Whether each step pays its own reward, or the step that ends the game pays them all."""

    frames: bool = False
    """Whether the model is also shown what `render()` draws. An observation that is a picture is always shown."""

    _server: ForkServer | None = None

    def prepare(self) -> None:
        """Imports what `make` needs, once, in the process of which each episode's is a fork."""

    @abstractmethod
    def make(self, task: Task, seed: int) -> Any:
        """A new environment, in the episode's own process."""

    def forks(self) -> Literal["replay"]:
        return "replay"

    async def setup(self) -> list[ToolSpec]:
        self._server = ForkServer(self.model_copy().prepare)
        await call_in_thread(self._server.start)
        return [self._spec()]

    async def teardown(self) -> None:
        server, self._server = self._server, None
        if server:
            await call_in_thread(server.stop)

    async def open(self, task: Task, seed: int) -> ToolSession:
        assert self._server is not None, "`setup` comes first"
        seed = seed_of(task, seed)
        process = await self._server.open(partial(_Player, self, task, seed), seed)
        try:
            first = await process.call("reset")
        except Exception:
            await process.close()
            raise
        return _Session(process, self._spec(), first.text, first.state, first.images)

    def _spec(self) -> ToolSpec:
        return text_spec(self.action, self.description, "action")


@dataclass
class _Session(ToolSession):
    process: EpisodeProcess
    spec: ToolSpec
    opening: str
    state: str
    opening_images: Sequence[str]

    async def call(self, call: Call) -> Result:
        return await self.process.call("step", text_of(call, self.spec)) if self.process.is_open else ABANDONED

    async def close(self) -> None:
        await self.process.close()


class _Player:
    """The environment, in the episode's process."""

    def __init__(self, tool: TextEnvironment, task: Task, seed: int) -> None:
        self._environment, self._seed = tool.make(task, seed), seed
        self._is_dense, self._renders = tool.reward == "dense", tool.frames
        self._total, self._over = 0.0, False

    def reset(self) -> Result:
        match self._environment.reset(seed=self._seed):
            case (observation, Mapping() as info):
                return self._read(observation, info)
            case other:
                raise InfrastructureError(f"`reset` must return (observation, info), not {str(other)[:80]}")

    def step(self, action: str) -> Result:
        if self._over:
            raise CallError("the episode is over.")
        observation, reward, terminated, truncated, info = self._environment.step(action)
        self._over = bool(terminated or truncated)
        self._total += float(reward)
        result = replace(self._read(observation, info), reward=float(reward), done=self._over)
        return result if self._is_dense else replace(result, reward=self._total if self._over else 0.0)

    def close(self) -> None:
        if close := getattr(self._environment, "close", None):
            close()

    def _read(self, observation: Any, info: Mapping[str, Any]) -> Result:
        """The observation as text and images, with a key for the state."""
        rest, pictures = _without_pictures(observation)
        images = tuple(map(as_image, [*pictures, self._environment.render()] if self._renders else pictures))
        text = rest if isinstance(rest, str) else json.dumps(rest, ensure_ascii=False, default=_plain)
        state = state_key(info.get("state", text + "".join(images)))
        if isinstance(suffix := info.get("suffix"), str) and suffix:  # GEM says there what can be done now.
            text = f"{text}\n{suffix}"
        return Result(str(text), state=state, images=images)


def _without_pictures(observation: Any) -> tuple[Any, list[Any]]:
    if _is_picture(observation):
        return "", [observation]
    if not isinstance(observation, Mapping):
        return observation, []
    pictures = {name: value for name, value in observation.items() if _is_picture(value)}
    rest = {name: value for name, value in observation.items() if name not in pictures}
    return (rest or "") if pictures else observation, list(pictures.values())


def _is_picture(value: Any) -> bool:
    """A small array, like MiniGrid's of 7 x 7 x 3, holds codes and not colours."""
    if isinstance(value, np.ndarray):
        return value.dtype == np.uint8 and value.ndim == 3 and value.shape[2] in (3, 4) and min(value.shape[:2]) >= 32
    return isinstance(value, Image)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
