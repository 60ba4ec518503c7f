import inspect
import sys
from functools import partial
from typing import Any, Self

from pydantic import Field, model_validator

from verl_agentic import CallError, Setup, Task, ToolSpec, import_file
from verl_agentic_methods._shared.loading import load_callable, require_extra
from verl_agentic_methods.environments._text import TextEnvironment


class Gym(TextEnvironment):
    """A Gymnasium-style environment: `reset(seed=)` opens the episode, and `step(text)` answers each action.

    The seed is the task's `seed` column if it has one. The state's key is `info["state"]`, or else the observation.
    GEM's `info["suffix"]` is shown after the observation.

    Each episode has a process of its own, in which the global generators of `random`, NumPy and torch have the seed.
    What the module loads as it is imported is loaded once, and shared. Threads and CUDA don't survive that fork.
    """

    name = "gym"

    id: str | None = None
    """An id that Gymnasium knows, or `module:id`. Its actions are text, or the numbers of a discrete space."""
    path: str | None = None
    """A Python file with a `factory`, in place of `id`. This needs no Gymnasium."""
    factory: str | None = None
    """A class or a function that makes an environment. If it has a parameter `task`, it is given the task."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Further arguments for the factory, or for `gymnasium.make`."""

    _plugin_files: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        given = {name for name in ("id", "path", "factory") if getattr(self, name)}
        if given not in ({"id"}, {"path", "factory"}):
            raise ValueError("give either `id`, or `path` and `factory`")
        return self

    def check(self, setup: Setup) -> None:
        if self.path and self.factory:
            load_callable(self.path, self.factory)
            return
        require_extra("gymnasium", "gym")
        import gymnasium

        try:
            gymnasium.make(str(self.id), **self.kwargs).close()
        except (gymnasium.error.Error, ImportError, TypeError) as error:
            raise ValueError(str(error)) from None

    async def setup(self) -> list[ToolSpec]:
        own = (module for name, module in list(sys.modules.items()) if name.startswith("verl_agentic_file_"))
        self._plugin_files = tuple(str(module.__file__) for module in own)
        return await super().setup()

    def prepare(self) -> None:
        if self.path and self.factory:
            load_callable(self.path, self.factory)
            return
        import gymnasium

        if ":" not in str(self.id) and not any(known.startswith(str(self.id)) for known in gymnasium.registry):
            for file in self._plugin_files:  # One of the recipe's files has registered it.
                import_file(file)
        gymnasium.make(str(self.id), **self.kwargs).close()

    def make(self, task: Task, seed: int) -> Any:
        if self.path and self.factory:
            factory = load_callable(self.path, self.factory)
            wants_task = "task" in inspect.signature(factory).parameters
            return factory(**self.kwargs, task=task) if wants_task else factory(**self.kwargs)
        import gymnasium

        drawn: dict[str, Any] = {"render_mode": "rgb_array"} if self.frames else {}
        environment = gymnasium.make(str(self.id), **drawn | self.kwargs)
        if isinstance(space := environment.action_space, gymnasium.spaces.Discrete):
            actions = {str(number): number for number in range(space.start, space.start + space.n)}
            return gymnasium.wrappers.TransformAction(environment, partial(_numbered, actions), None)
        return environment


def _numbered(actions: dict[str, int], text: str) -> int:
    if text.strip() not in actions:
        raise CallError(f"the action must be one of: {', '.join(actions)}.")
    return actions[text.strip()]
