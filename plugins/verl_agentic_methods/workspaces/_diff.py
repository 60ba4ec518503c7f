"""An episode's changes to the working folder, as a unified diff."""

import os
import subprocess
from pathlib import Path

from verl_agentic_methods.workspaces._files import MB, Base, Blob, Changes, on_host, within

MAX_CHARS, _MAX_FILES, _MAX_BYTES = 100_000, 500, 4 * MB
_NOISE = {".git", "__pycache__", ".pytest_cache"}


def is_noise(path: str) -> bool:
    return not _NOISE.isdisjoint(path.split("/"))


def unified_diff(base: Base, changes: Changes, workdir: str) -> str:
    """It reads only our own copies. git would obey the model's hooks and configuration."""
    text = ""
    paths = sorted(path for path in changes if within(path, workdir) and not is_noise(path))
    for count, path in enumerate(paths):
        if len(text) > MAX_CHARS or count == _MAX_FILES:
            return f"{_cut(text)}[Cut: {len(paths) - count} more paths have changed]\n"
        entry, file = changes[path], on_host(base.root, path)
        kind = base.listing.get(path, "d")[0]
        old = file if kind == "f" else os.readlink(file) if kind == "l" else None  # noqa: PTH115
        new = entry.content if entry else None
        text += _file_diff(path.removeprefix(f"{workdir}/"), old, new.path if isinstance(new, Blob) else new)
    return text if len(text) <= MAX_CHARS else f"{_cut(text)}[Cut]\n"


def _file_diff(path: str, old: Path | str | None, new: Path | str | None) -> str:
    """Each side is a file, a link's target or nothing."""
    name = path if path.isprintable() else ascii(path)
    labels = [f"{side}/{name}" if content is not None else "/dev/null" for side, content in (("a", old), ("b", new))]
    header = f"--- {labels[0]}\n+++ {labels[1]}\n"
    if old == new:
        return ""
    if isinstance(old, str) or isinstance(new, str):
        sides = [(sign, each) for sign, each in (("-", old), ("+", new)) if each is not None]
        lines = [f"{sign}link to {each!a}\n" if isinstance(each, str) else f"{sign}a file\n" for sign, each in sides]
        ranges = ["0,0" if each is None else "1" for each in (old, new)]
        return f"{header}@@ -{ranges[0]} +{ranges[1]} @@\n{''.join(lines)}"
    large = any(file and file.stat().st_size > _MAX_BYTES for file in (old, new))
    options = ["--brief" if large else "--unified", "--label", labels[0], "--label", labels[1]]
    command: list[str | Path] = ["diff", *options, old or os.devnull, new or os.devnull]
    output = subprocess.run(command, capture_output=True, env=os.environ | {"LC_ALL": "C"}).stdout
    return output.decode(errors="replace") or ("" if old and new else header)


def _cut(text: str) -> str:
    return text[: text.rfind("\n", 0, MAX_CHARS) + 1]
