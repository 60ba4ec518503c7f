"""The episode file: JSON Lines, a tree a line, in which each shared segment and each image stands once."""

import array
import base64
import io
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from verl_agentic.episode import Call, Episode, Group, Parent, Result, Segment, StopReason, Task, Turn
from verl_agentic.redaction import redact
from verl_agentic.runs.files import check_version, reading, write_atomically

VERSION = 2
"""The records have the fields of the classes in `episode.py`, so a change to those is a change of this format."""


def write_groups(path: str | Path, groups: Iterable[Group], step: int) -> None:
    lines = ({"version": VERSION, "step": step} | encode_group(group, tables=False) for group in groups)
    write_atomically(Path(path), map(_as_line, lines))


def _as_line(record: dict[str, Any]) -> str:
    try:
        return msgspec.json.encode(record, enc_hook=plain).decode() + "\n"
    except (TypeError, ValueError):  # msgspec writes numbers ten times as fast, but refuses a lone surrogate.
        return json.dumps(record, default=plain, separators=(",", ":")) + "\n"


def read_groups(path: str | Path) -> Iterator[Group]:
    with reading(path, "an episode file"), Path(path).open("rb") as file:
        for number, line in enumerate(file, 1):
            if line.strip():
                yield parse_group(line, f"{path}, line {number}")


def parse_group(line: bytes, where: str) -> Group:
    with reading(where, "an episode tree"):
        return decode_group(json.loads(line), where)


def plain(value: Any) -> Any:
    """What `json` writes for a value that it doesn't know. Labels and task columns may hold anything."""
    if isinstance(value, np.ndarray | np.generic | array.array):
        return value.tolist()
    kind: Any = type(value)
    if names := _field_names(kind):
        return {name: getattr(value, name) for name in names}
    return dict(value) if isinstance(value, Mapping) else str(value)


@cache
def _field_names(kind: Any) -> tuple[str, ...]:
    return tuple(field.name for field in fields(kind)) if is_dataclass(kind) else ()


def encode_group(group: Group, tables: bool = True) -> dict[str, Any]:
    """A record for `json.dumps(..., default=plain)`."""
    segments: dict[int, tuple[int, Segment]] = {}  # By identity, in the order that they are first seen.
    contexts: list[Any] = []
    offers: list[Any] = []
    images: dict[str, int] = {}

    def numbered(holder: Any) -> Any:
        return _with_images(holder, lambda image: images.setdefault(image, len(images)))

    def number(segment: Segment | None) -> int | None:
        return None if segment is None else segments.setdefault(id(segment), (len(segments), segment))[0]

    def encode_turn(turn: Turn) -> dict[str, Any]:
        return plain(turn) | {
            "prompt": number(turn.prompt),
            "trained_prompt": number(turn.trained_prompt),
            "context": _place(turn.context, contexts),
            "offered_tools": _place(turn.offered_tools, offers),
            "action": [number(segment) for segment in turn.action],
            "observation": number(turn.observation),
            "reply": numbered(turn.reply),
            "results": [numbered(plain(result)) if result.images else result for result in turn.results],
        }

    def encode_episode(episode: Episode) -> dict[str, Any]:
        turns = list(map(encode_turn, episode.turns))
        # A failure's cause is an exception's message, which may quote a key.
        labels = {name: redact(value) if isinstance(value, str) else value for name, value in episode.labels.items()}
        encoded_tables = _encode_arrays(episode.tables) if tables else {}
        return plain(episode) | {"turns": turns, "labels": labels, "tables": encoded_tables}

    # The episodes go first, as encoding them fills the tables.
    encoded = {"episodes": list(map(encode_episode, group.episodes)), "failed": list(map(encode_episode, group.failed))}
    encoded["segments"] = [numbered(_encode_segment(segment)) for _, segment in segments.values()]
    encoded["contexts"] = list(map(numbered, contexts))
    task = plain(group.task) | {"prompt": numbered(group.task.prompt)}
    return {"version": VERSION} | plain(group) | encoded | {"task": task, "offers": offers, "images": list(images)}


def _with_images(holder: Any, convert: Callable[[Any], Any]) -> Any:
    """A record, or a list of them, with each of its `images` converted."""
    if isinstance(holder, list):
        return [_with_images(each, convert) for each in holder]
    if isinstance(holder, dict) and holder.get("images"):
        return holder | {"images": list(map(convert, holder["images"]))}
    return holder


def _place(value: Any, distinct: list[Any]) -> int | None:
    """Its index in the list, which it joins unless an equal one is there."""
    if value is not None and value not in distinct:
        distinct.append(value)
    return None if value is None else distinct.index(value)


def _encode_segment(segment: Segment) -> dict[str, Any]:
    record = plain(segment) | {"extras": _encode_arrays(segment.extras)}
    del record["routing"]  # It is hundreds of bytes a token, and only the step that sampled it replays it.
    return record


def _decode_segment(data: dict[str, Any]) -> Segment:
    decoded: dict[str, Any] = {"extras": _decode_arrays(data["extras"])}
    return Segment(**data | decoded)


def _encode_arrays(arrays: Mapping[str, np.ndarray]) -> dict[str, str]:
    """Each as a .npy file in base64, which keeps its type and shape."""
    encoded = {}
    for name, values in arrays.items():
        np.save(file := io.BytesIO(), values, allow_pickle=False)
        encoded[name] = base64.b64encode(file.getvalue()).decode()
    return encoded


def _decode_arrays(encoded: Mapping[str, str]) -> dict[str, np.ndarray]:
    return {name: np.lib.format.read_array(io.BytesIO(base64.b64decode(text))) for name, text in encoded.items()}


def decode_group(record: Mapping[str, Any], where: str) -> Group:
    """A field that the record lacks gets its default, so most fields can be added without a migration."""
    check_version(record, VERSION, where)

    def shown(holder: Any) -> Any:  # Version 1 has no table of images, and holds their addresses in place.
        return _with_images(holder, record["images"].__getitem__) if record.get("images") else holder

    segments, contexts = list(map(_decode_segment, shown(record["segments"]))), shown(record["contexts"])

    def decode_turn(data: dict[str, Any]) -> Turn:
        decoded: dict[str, Any] = {
            "prompt": _item(segments, data["prompt"]),
            "trained_prompt": _item(segments, data["trained_prompt"]),
            "context": _item(contexts, data["context"]),
            "reply": shown(data["reply"]),
            "offered_tools": _item(record["offers"], data["offered_tools"]),
            "action": [segments[number] for number in data["action"]],
            "predicted_positions": tuple(data["predicted_positions"]),
            "observation": _item(segments, data["observation"]),
            "reward": _number(data["reward"]),
            "calls": [Call(**call) for call in data["calls"]],
            "results": [Result(**own | {"images": tuple(own.get("images", ()))}) for own in shown(data["results"])],
        }
        return Turn(**data | decoded)

    def decode_episode(data: dict[str, Any]) -> Episode:
        decoded: dict[str, Any] = {
            "turns": list(map(decode_turn, data["turns"])),
            "tables": _decode_arrays(data["tables"]),
            "accuracy": _number(data["accuracy"]),
            "reward": _number(data["reward"]),
            "parent": data["parent"] and Parent(**data["parent"]),
            "stop": data["stop"] and StopReason(data["stop"]),
            "arrays": {name: _number_or_array(value) for name, value in data["arrays"].items()},
        }
        return Episode(**data | decoded)

    episodes, failed = (list(map(decode_episode, record[key])) for key in ("episodes", "failed"))
    task = Task(**record["task"] | {"prompt": shown(record["task"]["prompt"])})
    return Group(task, episodes, record["generated_tokens"], failed)


def _item(table: list[Any], index: int | None) -> Any:
    return None if index is None else table[index]


def _number(value: Any) -> float:
    """What was not finite has been written as null."""
    return np.nan if value is None else float(value)


def _number_or_array(value: Any) -> Any:
    return np.array(value, dtype=np.float64) if isinstance(value, list) else _number(value)
