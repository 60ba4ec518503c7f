import fcntl
import hashlib
import importlib.metadata
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from pydantic import PositiveFloat

from verl_agentic import CallError, InputError, Setup, Task
from verl_agentic_methods._shared.loading import require_extra
from verl_agentic_methods._shared.tasks import column
from verl_agentic_methods.environments._keys import seed_of
from verl_agentic_methods.environments._text import TextEnvironment

_COMMAND = re.compile(r"[a-z0-9' -]{1,150}")


class TextWorld(TextEnvironment):
    """TextWorld games. Each step's reward is the share of the game's points that it won.

    A task's `game` column names a `.z8` file with its `.json` beside it. Without one, its `seed` column makes a game.
    """

    name = "textworld"

    generate: str = "custom --world-size 3 --nb-objects 6 --quest-length 3"
    """The arguments of `tw-make`, such as `tw-cooking --recipe 1 --take 1`."""
    games_dir: str = "~/.cache/verl-agentic/textworld"
    """Where generated games are kept."""
    show_commands: bool = True
    """Whether each observation lists the commands that can work."""
    description: str = "Plays one command in the game, such as: go north"
    """What the model is told about the call."""
    timeout: PositiveFloat = 300.0
    """Seconds for a step, or to generate and start a game, after which the episode is left out."""

    def check(self, setup: Setup) -> None:
        require_extra("textworld", "textworld")

    def prepare(self) -> None:
        from textworld.generator.data import KnowledgeBase

        KnowledgeBase.deserialize(KnowledgeBase.default().serialize())  # Each game would parse its rules again.

    def make(self, task: Task, seed: int) -> Any:
        given = column(task, "game", None)
        file = Path(given).expanduser() if given else self._generated(seed_of(task))
        for needed in (file, file.with_suffix(".json")):
            if not needed.is_file():
                raise InputError(f"{needed}: no such file")
        return _Game(file, self.show_commands)

    def _generated(self, seed: int) -> Path:
        arguments = [*self.generate.split(), "--seed", str(seed)]
        key = hashlib.sha256(repr([importlib.metadata.version("textworld"), arguments]).encode()).hexdigest()[:16]
        file = Path(self.games_dir).expanduser() / f"{key}.z8"
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # A group's episodes, in any worker, wait for one to make the game.
            if not file.exists():
                _make_game(arguments, file)
        return file


def _make_game(arguments: list[str], file: Path) -> None:
    with tempfile.TemporaryDirectory(dir=file.parent) as folder:
        draft = Path(folder, file.name)
        script = Path(sysconfig.get_path("scripts"), "tw-make")
        command = [sys.executable, str(script), *arguments, "--output", str(draft)]
        environment = {**os.environ, "PYTHONHASHSEED": "0"}
        made = subprocess.run(command, env=environment, capture_output=True, text=True)
        if made.returncode:
            raise InputError(f"tw-make {' '.join(arguments)} failed: {made.stderr.strip()[-300:]}")
        for suffix in (".json", ".z8"):
            draft.with_suffix(suffix).replace(file.with_suffix(suffix))


class _Game:
    """A TextWorld game with Gymnasium's `reset` and `step`."""

    def __init__(self, file: Path, show_commands: bool) -> None:
        import textworld

        wanted = ("admissible_commands", "description", "facts", "max_score", "objective", "score", "verbs")
        self._game = textworld.start(str(file), textworld.EnvInfos(**dict.fromkeys(wanted, True)))
        self._show_commands = show_commands

    def reset(self, seed: int) -> tuple[str, dict[str, Any]]:
        self._game.seed(seed + 1)  # To the interpreter, 0 means the time of day.
        self._state = self._game.reset()
        return self._observe(f"{self._state.objective}\n\n{self._state.description}")

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        words, verbs = action.lower().strip().removesuffix(".").split(), self._state.verbs
        # The interpreter also obeys `save` and `script`, which write files, and several commands in a line.
        if not _COMMAND.fullmatch(" ".join(words)) or words[0] not in verbs or "then" in words:
            raise CallError(f"give one command that starts with one of: {', '.join(verbs)}.")
        before = self._state.score
        self._state, score, done = self._game.step(" ".join(words))
        text, info = self._observe(self._state.feedback.rsplit("\n>", 1)[0], done)
        return text, (score - before) / (self._state.max_score or 1), done, False, info

    def close(self) -> None:
        self._game.close()

    def _observe(self, text: str, done: bool = False) -> tuple[str, dict[str, Any]]:
        text = re.sub(r"\n{3,}", "\n\n", text).strip()
        if self._show_commands and not done:
            text += f"\nCommands: {', '.join(self._state.admissible_commands)}"
        return text, {"state": sorted(map(str, self._state.facts))}
