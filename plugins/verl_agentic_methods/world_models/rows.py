"""Real transitions from episode files, and rows to fine-tune a world model on.

python -m verl_agentic_methods.world_models.rows EPISODE_FILE... > rows.jsonl
"""

import argparse
import difflib
import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from verl_agentic import Call, InputError, Message, Result, Turn
from verl_agentic_methods.world_models._model import CHANGE, RESULT, STATUS, Trace, request


def read_traces(files: Iterable[Path]) -> Iterator[tuple[Trace, str]]:
    """Each episode, with the status after its last call."""
    for file in files:
        with file.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                try:
                    yield from _traces(json.loads(line)) if line.strip() else ()
                except (ValueError, LookupError, TypeError) as error:
                    raise InputError(f"{file}, line {number}: not a tree of an episode file ({error!r})") from None


def training_rows(files: Iterable[Path], changes: bool = False, max_chars: int = 8000) -> Iterator[list[Message]]:
    """A conversation for each distinct step, in the prompt of `reasons: false`.

    With `changes` the target is the lines that differ from the last observation, for `wma`.
    """
    seen = set()
    for trace, ending in read_traces(files):
        for index, (before, call, after) in enumerate(trace.transitions()):
            so_far = Trace(trace.opening, trace.steps[:index])
            messages = [request(so_far, call, CHANGE if changes else RESULT, False, max_chars)]
            if changes:
                lines = difflib.ndiff(before.splitlines(), after.splitlines())
                said = ["\n".join(line for line in lines if line[0] in "+-") or "Nothing."]
            else:
                said = [after, STATUS, ending if index == len(trace.steps) - 1 else "Continuing"]
            messages += [{"role": ("assistant", "user")[place % 2], "content": text} for place, text in enumerate(said)]
            if (key := json.dumps(messages)) not in seen:
                seen.add(key)
                yield messages


def _traces(tree: dict[str, Any]) -> Iterator[tuple[Trace, str]]:
    for episode in tree["episodes"]:
        turns = [
            Turn(
                context=None if turn["context"] is None else tree["contexts"][turn["context"]],
                **{name: turn[name] for name in ("speech", "reply", "role")},
                calls=[Call(call["name"], call["arguments"]) for call in turn["calls"]],
                results=[Result(result["text"], result["status"]) for result in turn["results"]],
            )
            for turn in episode["turns"]
        ]
        ending = "Succeeded" if (episode["accuracy"] or 0) >= 1 else "Failed"
        yield Trace.of(turns), ending if episode["stop"] == "environment" else "Continuing"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Prints a world model's training rows, as JSON Lines of `messages`.")
    parser.add_argument("files", nargs="+", type=Path, help="episode files of real rollouts")
    parser.add_argument("--changes", action="store_true", help="train it to say what changes, as wma asks")
    arguments = parser.parse_args()
    try:
        for row in training_rows(arguments.files, arguments.changes):
            sys.stdout.write(json.dumps({"messages": row}) + "\n")
    except (InputError, OSError) as error:
        parser.error(str(error))
