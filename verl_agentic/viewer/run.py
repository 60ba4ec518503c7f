"""Reads a run folder for the page, on demand. What is damaged is named as a `problem`, and the rest is shown."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import yaml
from tokenizers import Tokenizer

from verl_agentic.episode import Group
from verl_agentic.errors import InputError
from verl_agentic.recipe.nested import ABSENT, lookup
from verl_agentic.runs.episodes import parse_group
from verl_agentic.runs.files import reading
from verl_agentic.runs.folder import RunFolder, find_runs
from verl_agentic.runs.health import warning_spans
from verl_agentic.viewer import trees

Split = Literal["train", "eval"]
SPLITS: tuple[Split, ...] = ("train", "eval")
PAGE_SIZE = 64
_ABOUT = {
    "model": "actor_rollout_ref.model.path",
    "searcher": "agentic.searcher",
    "strategy": "agentic.strategy",
    "advantage": "agentic.advantage",
    "loss": "agentic.loss",
    "seed": "agentic.seed",
}


def open_runs(paths: Sequence[str]) -> list["RunReader"]:
    return [RunReader(folder, name) for name, folder in find_runs(paths).items()]


class RunReader:
    """One run's data, in the form that the page asks for."""

    def __init__(self, folder: RunFolder, name: str) -> None:
        self.folder, self.name = folder, name
        self._offsets: dict[tuple[Path, str], list[tuple[int, int]]] = {}
        self._tokenizer: Tokenizer | None = None

    def status(self) -> dict[str, Any]:
        """The run's name and state, cheap enough to poll. `stamp` changes whenever `overview` would."""
        files = self.folder.metrics, self.folder.episodes, self.folder.recipe, self.folder.tokenizer
        return {"name": self.name, "training": self.folder.is_training(), "stamp": " ".join(map(_stamp, files))}

    def overview(self) -> dict[str, Any]:
        """The metrics, the warnings and the steps that have episodes."""
        problems: list[str] = []
        lines = self._read_metrics(problems)
        self._read_tokenizer(problems)
        names = sorted({name for line in lines for name in line} - {"step"})
        return {
            "about": self._about(),
            "steps": [line["step"] for line in lines],
            "metrics": {name: [line.get(name) for line in lines] for name in names},
            "warnings": [asdict(span) for span in warning_spans(lines)],
            "episodes": {split: self.folder.episode_steps(validating=split == "eval") for split in SPLITS},
            "problems": problems,
        }

    def tasks(self, split: Split, step: int, page: int) -> dict[str, Any]:
        """A page of a step's tasks, with their episodes' outcomes."""
        items = [*islice(self._describe(trees.summary, split, step, page * PAGE_SIZE), PAGE_SIZE)]
        return {"items": items, "more": len(items) == PAGE_SIZE}

    def texts(self, split: Split, step: int, page: int) -> list[dict[str, Any]]:
        """The same tasks' text, for searching."""
        describe = partial(trees.texts, tokenizer=self._read_tokenizer([]))
        return [*islice(self._describe(describe, split, step, page * PAGE_SIZE), PAGE_SIZE)]

    def tree(self, split: Split, step: int, task: int) -> dict[str, Any]:
        """One task's episodes in full. Raises FileNotFoundError if there is no such task."""
        for tree in self._describe(partial(trees.details, tokenizer=self._read_tokenizer([])), split, step, task):
            return tree
        raise FileNotFoundError(task)

    def _describe(
        self, describe: Callable[[Group], dict[str, Any]], split: Split, step: int, start: int
    ) -> Iterator[dict[str, Any]]:
        """A step's trees from the one numbered `start`. A damaged one keeps its number, so that links stay true."""
        path = self.folder.episode_file(step, validating=split == "eval")
        try:
            for number, line in self._lines(path, start):
                where = f"{path}, line {number}"
                try:
                    with reading(where, "an episode tree"):
                        yield describe(parse_group(line, where))
                except InputError as error:
                    yield {"problem": str(error)}
                except OverflowError:
                    yield {"problem": f"{where}: a number is out of range"}
        except FileNotFoundError:
            raise
        except OSError as error:
            yield {"problem": f"{path}: {error.strerror}"}

    def _lines(self, path: Path, start: int) -> Iterator[tuple[int, bytes]]:
        """The lines that aren't blank, with their numbers, after skipping `start` of them."""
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
                        yield number, line

    def _read_metrics(self, problems: list[str]) -> list[dict[str, Any]]:
        path, is_training = self.folder.metrics, self.folder.is_training()
        try:
            *whole, last = (path.read_bytes() if path.exists() else b"").split(b"\n")
        except OSError as error:
            problems.append(f"{path}: {error.strerror}")
            return []
        lines = []
        # A trainer may be in the middle of the last line.
        for number, text in enumerate(whole if is_training else [*whole, last], 1):
            try:
                lines += [_parse_metrics(text, f"{path}, line {number}")] if text.strip() else []
            except InputError as error:
                problems.append(str(error))
        return sorted(lines, key=lambda line: line["step"])

    def _read_tokenizer(self, problems: list[str]) -> Tokenizer | None:
        if self._tokenizer is None and self.folder.tokenizer.exists():
            try:
                self._tokenizer = Tokenizer.from_file(str(self.folder.tokenizer))
            except Exception as error:  # The library raises nothing more specific.
                problems.append(f"{self.folder.tokenizer}: not a tokenizer ({error})")
        return self._tokenizer

    def _about(self) -> dict[str, str]:
        """The settings that tell one run from another, if its recipe can be read."""
        recipe = {}
        # Not through `recipe.saved`, whose import of OmegaConf would slow the viewer's start.
        with suppress(OSError, ValueError, yaml.YAMLError):
            recipe = yaml.load(self.folder.recipe.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        values = {label: lookup(recipe, key) for label, key in _ABOUT.items()}
        return {label: _names(value) for label, value in values.items() if value not in (ABSENT, None, [])}


def _parse_metrics(text: bytes, where: str) -> dict[str, Any]:
    with reading(where, "a step's metrics"):
        record = json.loads(text)
        if trees.rounded(record["step"]) is None:
            raise ValueError("its step is not a number")
        return {name: trees.rounded(value) for name, value in record.items()} | {"step": int(record["step"])}


def _names(choice: Any) -> str:
    if isinstance(choice, list):
        return " + ".join(map(_names, choice))
    return str(choice.get("name") if isinstance(choice, dict) else choice)


def _stamp(path: Path) -> str:
    with suppress(OSError):
        status = path.stat()
        return f"{status.st_mtime_ns}:{status.st_size}"
    return ""
