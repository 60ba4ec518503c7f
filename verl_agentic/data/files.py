"""Finds the task files that a path names, and reads their text in blocks."""

import glob
import gzip
import io
import json
import re
import unicodedata
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from verl_agentic.data.row import MAX_ROW_SIZE, Place
from verl_agentic.errors import InputError, nearest

BLOCK_SIZE = 2**20

_SUFFIXES = {".parquet", ".arrow", ".jsonl", ".ndjson", ".json", ".csv", ".tsv"}
_NOT_DATA = re.compile(r"(dataset_infos?|dataset_dict|state)\.json|cache-\w+\.arrow")
_SHARD_NUMBER = re.compile(r"\d+-of-\d+(-[0-9a-f]+)?|(?<![^-_.])\d{5}(?=[-_.])|^\d+(?=\.)")


def task_files(path: Path) -> list[Path]:
    """The file itself, the matches of a pattern, the shards of a dataset folder, or each Harbor task's `task.toml`."""
    if path.is_dir():
        return _harbor_tasks(path) or _shards(path)
    if path.exists() or path.is_symlink():
        return [path]
    if matches := [Path(match) for match in sorted(glob.glob(str(path)))]:  # noqa: PTH207 (it may be absolute)
        return _complete([file for match in matches for file in task_files(match)], path)
    missing = next(part for part in (path, *path.parents) if part.parent.is_dir())
    hint = nearest(
        missing.name, [entry.name for entry in missing.parent.iterdir() if entry.is_dir() or _is_data(entry)]
    )
    raise InputError(f"{path}: no such file. The folder {missing.parent.resolve()} has no '{missing.name}'. {hint}")


def suffix(path: Path) -> str:
    """The suffix that tells the format: `.jsonl` for `TRAIN.JSONL.GZ`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _is_data(path: Path) -> bool:
    return suffix(path) in _SUFFIXES and not _NOT_DATA.fullmatch(path.name)


def _harbor_tasks(folder: Path, depth: int = 3) -> list[Path]:
    """A task that has lost its `task.toml` is listed too, so that it is missed."""
    if (folder / "task.toml").is_file() or all(
        (folder / name).is_file() for name in ("instruction.md", "tests/test.sh")
    ):
        return [folder / "task.toml"]
    inner = sorted(
        each for each in folder.iterdir() if depth and each.is_dir() and not each.name.startswith((".", "__"))
    )
    return [file for each in inner for file in _harbor_tasks(each, depth - 1)]


def _shards(folder: Path) -> list[Path]:
    splits: dict[Path, list[Path]] = {}
    for file in sorted(folder.rglob("*"), key=lambda file: (len(file.name), file)):
        hidden = any(part.startswith((".", "__")) for part in file.relative_to(folder).parts)
        if _is_data(file) and not hidden and not file.is_dir():
            splits.setdefault(file.with_name(_SHARD_NUMBER.sub("*", file.name)), []).append(file)
    if not splits:
        raise InputError(f"{folder}: the folder has no task file ({', '.join(sorted(_SUFFIXES))}).")
    if len(splits) > 1:
        choices = ", ".join(sorted(map(str, splits)))
        raise InputError(f"{folder}: the folder has several splits or sets. Name one of them: {choices}")
    (shards,) = splits.values()
    return _complete(shards, folder)


def _complete(files: list[Path], source: Path) -> list[Path]:
    """The files, unless their names tell that a download stopped half-way."""
    if (total := re.search(r"\d-of-(\d+)", files[0].name)) and len(files) < int(total[1]):
        raise InputError(f"{source}: has {len(files)} of the {int(total[1])} shards that {files[0].name} belongs to.")
    return files


def text_blocks(path: Path) -> Iterator[str]:
    """A file's text. Each block ends with a whole line, unless that line is longer than a row may be."""
    try:
        with path.open("rb") as file:
            content: Any = gzip.GzipFile(fileobj=file) if file.peek().startswith(b"\x1f\x8b") else file
            encoding = json.detect_encoding(content.peek(4))
            with io.TextIOWrapper(content, encoding, errors="surrogateescape", newline="") as text:
                yield from _normalized(text, path)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: the gzip file is damaged: {error}.") from None
    except UnicodeError as error:
        raise InputError(f"{path}: the text is damaged: {error}.") from None


def _normalized(file: io.TextIOWrapper, path: Path) -> Iterator[str]:
    """The blocks in NFC, with `\\n` for every line end, and no byte-order mark or code fence."""
    following, line = file.read(BLOCK_SIZE), 1
    if fence := re.match(r"(\s*)```\w*(?=[\r\n])", following):
        following = fence[1] + following[fence.end() :]
    while following:
        block, following = following + file.readline(MAX_ROW_SIZE), file.read(BLOCK_SIZE)
        if following.startswith("\r\n"):  # Python's csv module writes \r\r\n on Windows.
            block = block.removesuffix("\r")
        block = re.sub(r"\r\r\n|\r\n?", "\n", block).replace("\n\ufeff", "\n").lstrip("\ufeff")
        if not following:
            block = block.rstrip("\0\x1a")
        if fence and not following.strip():
            block = re.sub(r"(?m)^```\s*\Z", "", block)
        if bad := re.search("[\0\udc80-\udcff]", block):
            byte = f"byte 0x{ord(bad[0]) % 256:02x} is not valid {file.encoding.upper().removesuffix('-SIG')}"
            cause = "a NUL byte is not text" if bad[0] == "\0" else byte
            place = Place(path, line=line + block.count("\n", 0, bad.start()))
            raise place.error(f'{cause}. Save the file as UTF-8, which Excel calls "CSV UTF-8".')
        line += block.count("\n")
        if not unicodedata.is_normalized("NFC", block):  # An escape's last letter must not take the next accent.
            pieces = re.split(r"(\\u[0-9a-fA-F]{4}|\\[a-z])", block)
            block = "".join(unicodedata.normalize("NFC", piece) for piece in pieces)
        yield block
