import os
import shutil
from typing import Any

from pydantic import PositiveFloat, PositiveInt

from verl_agentic import InfrastructureError, InputError, Setup, Task
from verl_agentic_methods._shared.loading import require_extra
from verl_agentic_methods._shared.tasks import column
from verl_agentic_methods.environments._text import TextEnvironment

# The simulator lists objects in the order of their identity hashes, which otherwise differ from one JVM to the next.
_SAME_HASHES = "-XX:+UnlockExperimentalVMOptions -XX:hashCode=2"
_SMALL = "-XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData -Xms32m -Xmx1g"


class ScienceWorld(TextEnvironment):
    """ScienceWorld's experiments. Each step's reward is the share of the task's points that it won.

    A task's `game` column names the experiment, and its `variation`, or else its `seed`, which of its variations. A
    move that fails the experiment takes back the points so far. Every live episode holds a Java process.
    """

    name = "scienceworld"
    paper = "arXiv 2203.07540"
    evidence = "code"

    game: str | None = None
    """The experiment of tasks that name none, such as `boil` or `find-plant`."""
    simplifications: str = ""
    """ScienceWorld's, with commas between them: `easy`, or such as `teleportAction,openDoors`."""
    show_commands: bool = True
    """Whether the first observation lists the forms that a command can take."""
    description: str = "Plays one command in the simulator, such as: open door to kitchen"
    """What the model is told about the call."""
    timeout: PositiveFloat = 300.0
    """Seconds for a step, or to start the simulator."""
    concurrency: PositiveInt = 8
    """The most simulators that start or step at once in a rollout worker."""

    def check(self, setup: Setup) -> None:
        require_extra("scienceworld", "scienceworld")
        if not shutil.which("java"):
            raise ValueError("it needs Java 8 or later, such as Debian's default-jre-headless")
        try:
            for task in setup.tasks:
                self._choice(task)
        except InputError as error:
            raise ValueError(f"task {task.id}: {error}") from None

    def prepare(self) -> None:
        import scienceworld  # noqa: F401

        os.environ["JAVA_TOOL_OPTIONS"] = f"{_SAME_HASHES} {_SMALL} {os.environ.get('JAVA_TOOL_OPTIONS', '')}"

    def make(self, task: Task, seed: int) -> Any:
        return _Experiment(*self._choice(task), self.simplifications, self.show_commands)

    def _choice(self, task: Task) -> tuple[str, int]:
        from scienceworld.constants import ID2TASK
        from scienceworld.utils import infer_task

        game = infer_task(str(column(task, "game", None) or self.game or "").strip())
        if game not in ID2TASK.values():
            raise InputError(f"`game` is '{game}', and must be one of: {', '.join(ID2TASK.values())}")
        name = "seed" if column(task, "variation", None) in (None, "") else "variation"
        if not (variation := str(column(task, name, "")).strip().removesuffix(".0")).isdecimal():
            raise InputError(f"it needs a `variation` or a `seed`, a whole number from 0, not '{variation:.40}'")
        return game, int(variation)


class _Experiment:
    """The simulator, with Gymnasium's `reset` and `step`."""

    def __init__(self, game: str, variation: int, simplifications: str, show_commands: bool) -> None:
        from scienceworld import ScienceWorldEnv

        self._simulator = ScienceWorldEnv()
        self._simulator._obj_tree_tempdir.cleanup()  # We don't use it, and the process ends without finalisers.
        self._show_commands, self._score = show_commands, 0.0
        if variation >= (count := self._simulator.get_max_variations(game)):
            raise InputError(f"{game} has the variations 0 to {count - 1}, not {variation}")
        try:
            self._simulator.load(game, variation, simplifications.replace(" ", ""))
        except ValueError as error:
            raise InputError(str(error)) from None

    def reset(self, seed: int) -> tuple[str, dict[str, Any]]:
        room, _, _, _, info = self._play("look around")
        self._score = 0.0  # Some variations give points for where they start. The first step pays those.
        parts = [self._simulator.get_task_description(), room]
        if self._show_commands:
            commands = [command for command in self._simulator.get_possible_actions() if command != "reset task"]
            parts.append(f"Commands: {', '.join(commands)}")
        return "\n\n".join(part.strip() for part in parts), info

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        from py4j.protocol import Py4JNetworkError

        try:
            return self._play(" ".join(action.split()))
        except Py4JNetworkError as error:
            raise InfrastructureError(f"the simulator has died: {error}") from None

    def _play(self, command: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        """The package's own `step` also lists every valid command, which is slow, and ends a game after 100 moves."""
        server = self._simulator.server
        text, score, before = server.step(command), server.getScore(), self._score
        self._score = max(round(score, 2), 0.0)
        state = self._simulator.look() + self._simulator.inventory()
        return text, self._score - before, score < 0 or server.getCompleted(), False, {"state": state}
