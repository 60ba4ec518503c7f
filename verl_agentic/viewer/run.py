"""One run folder, read only as far as it is asked for."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from verl_agentic.episode import Group
from verl_agentic.errors import InputError
from verl_agentic.recipe.nested import ABSENT, lookup
from verl_agentic.recipe.saved import read_saved
from verl_agentic.runs.episodes import parse_group
from verl_agentic.runs.find import find_runs
from verl_agentic.runs.folder import RunFolder
from verl_agentic.runs.health import spells
from verl_agentic.viewer.trees import rounded

SPLITS = ("train", "eval")
_ABOUT = {
    "model": "actor_rollout_ref.model.path",
    "strategy": "agentic.strategy",
    "advantage": "agentic.advantage",
    "loss": "agentic.loss",
    "seed": "agentic.seed",
}


def open_runs(paths: Sequence[str]) -> list["ViewedRun"]:
    return [ViewedRun(folder, name) for name, folder in find_runs(paths).items()]


class ViewedRun:
    def __init__(self, folder: RunFolder, name: str) -> None:
        self.folder, self.name = folder, name
        self._offsets: dict[tuple[Path, str], list[tuple[int, int]]] = {}
        self._tokenizer: Tokenizer | None = None

    def status(self) -> dict[str, Any]:
        """Cheap enough to poll. `stamp` changes whenever `overview` would."""
        stamp = " ".join(map(_stamp, (self.folder.metrics, self.folder.episodes, self.folder.recipe)))
        return {"name": self.name, "training": self.folder.is_training(), "stamp": stamp}

    def overview(self) -> dict[str, Any]:
        lines = self.folder.read_metrics()
        names = sorted({name for line in lines for name in line} - {"step"})
        return {
            "about": self._about(),
            "steps": [line["step"] for line in lines],
            "metrics": {name: [rounded(line.get(name)) for line in lines] for name in names},
            "warnings": [asdict(spell) for spell in spells(lines)],
            "episodes": {split: self.steps(split) for split in SPLITS},
        }

    def steps(self, split: str) -> list[int]:
        return self.folder.episode_steps(validating=split == "eval")

    def groups(self, split: str, step: int, start: int = 0) -> Iterator[Group]:
        """A step's trees from the one numbered `start`. Those before it are skipped, not parsed."""
        path = self.folder.episode_file(step, validating=split == "eval")
        with path.open("rb") as file:
            # Each tree's byte offset and line number, as far as they are known. The key has the file's stamp, as a
            # resumed run rewrites the file.
            known = self._offsets.setdefault((path, _stamp(path)), [(0, 1)])
            index = min(start, len(known) - 1)
            offset, first_line = known[index]
            file.seek(offset)
            for number, line in enumerate(file, first_line):
                offset += len(line)
                if line.strip():
                    index += 1
                    known[index : index + 1] = [(offset, number + 1)]  # Appends, unless a request has already.
                    if index > start:
                        yield parse_group(line, f"{path}, line {number}")

    def tokenizer(self) -> Tokenizer | None:
        if self._tokenizer is None and self.folder.tokenizer.exists():
            try:
                self._tokenizer = Tokenizer.from_file(str(self.folder.tokenizer))
            except Exception as error:  # The library raises nothing more specific.
                raise InputError(f"{self.folder.tokenizer}: not a tokenizer ({error})") from None
        return self._tokenizer

    def _about(self) -> dict[str, str]:
        """What tells one run from another, if its recipe can be read."""
        recipe = {}
        with suppress(OSError, ValueError):
            recipe = read_saved(self.folder.recipe)
        values = {label: lookup(recipe, key) for label, key in _ABOUT.items()}
        return {label: _names(value) for label, value in values.items() if value is not ABSENT}


def _names(choice: Any) -> str:
    if isinstance(choice, list):
        return " + ".join(map(_names, choice))
    return str(choice.get("name") if isinstance(choice, dict) else choice)


def _stamp(path: Path) -> str:
    with suppress(FileNotFoundError):
        status = path.stat()
        return f"{status.st_mtime_ns}:{status.st_size}"
    return ""
