"""The file editor. It runs on the host, between commands, and follows links only as the model would see them."""

import errno
import os
import posixpath
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from verl_agentic import CallError
from verl_agentic_methods.workspaces._files import MAX_PATH, MB, on_host, resolve, within
from verl_agentic_methods.workspaces._site import Site

_MAX_BYTES = 16 * MB
_CONTEXT_LINES = 3
_HOSTS_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EMFILE)


def edit(
    command: Literal["view", "create", "str_replace", "insert"],
    path: Annotated[str, Field(description="Absolute, or relative to the working folder.")],
    file_text: Annotated[str | None, Field(description="For create: the whole file.")] = None,
    old_str: Annotated[str | None, Field(description="For str_replace: text that the file has exactly once.")] = None,
    new_str: Annotated[str | None, Field(description="For str_replace and insert: the new text.")] = None,
    insert_line: Annotated[int | None, Field(description="For insert: the line to insert after, or 0.")] = None,
    view_range: Annotated[list[int] | None, Field(description="For view: the first and the last line.")] = None,
) -> dict[str, object]:
    """Views a file or a folder, creates a file, replaces text in one, or inserts lines."""
    return locals()


class Editor:
    def __init__(self, site: Site, root: Path) -> None:
        self._site, self._root = site, root

    def run(self, command: str, path: str, **arguments: object) -> str:
        given = {name: value for name, value in arguments.items() if value is not None}
        needs = {"create": ["file_text"], "str_replace": ["old_str"], "insert": ["insert_line", "new_str"]}
        takes = {**needs, "view": ["view_range"], "str_replace": ["old_str", "new_str"]}[command]
        if missing := [name for name in needs.get(command, ()) if name not in given]:
            raise CallError(f"{command} needs {' and '.join(missing)}.")
        try:
            return getattr(self, f"_{command}")(self._locate(path), path, *map(given.get, takes))
        except UnicodeError:
            raise CallError("the text is not valid Unicode.") from None
        except OSError as error:
            if error.errno in _HOSTS_FAULTS:
                raise
            raise CallError(f"{path}: {error.strerror}.") from None

    def _locate(self, path: str) -> Path:
        def target_of(place: str) -> str | None:
            file = on_host(self._root, place)
            return os.readlink(file) if os.path.islink(file) else None  # noqa: PTH114, PTH115

        if "\0" in path or len(path) > MAX_PATH:
            raise CallError("that is no path.")
        found = resolve(posixpath.join(self._site.workdir, path), target_of)
        if not found or not any(within(found, folder) for folder in self._site.folders):
            raise CallError(f"{path} leads out of {', '.join(self._site.folders)}. Use bash to read other files.")
        if len(os.fsencode(found)) > MAX_PATH:
            raise CallError(f"the path is longer than {MAX_PATH} bytes.")
        return on_host(self._root, found)

    def _view(self, file: Path, path: str, view_range: list[int] | None) -> str:
        if file.is_dir():
            names = (each.name + "/" * (not each.is_symlink() and each.is_dir()) for each in file.iterdir())
            return "\n".join(sorted(names)) or f"{path} is empty."
        lines = _lines(_read(file, path))
        first, last = view_range if view_range and len(view_range) == 2 else (1, -1)
        if view_range and not (len(view_range) == 2 and 1 <= first <= len(lines) and (last == -1 or last >= first)):
            raise CallError(f"view_range must be [first, last], within the file's {len(lines)} lines. -1 is the last.")
        return _numbered(lines, first, len(lines) if last == -1 else last) or f"{path} is empty."

    def _create(self, file: Path, path: str, text: str) -> str:
        for folder in reversed(file.parents):
            if not folder.exists():
                folder.mkdir()
                self._site.base.give(folder)
        self._write(file, text)
        return f"Wrote {path}."

    def _str_replace(self, file: Path, path: str, old: str, new: str | None) -> str:
        text = _read(file, path)
        old, new = (_with_line_ends(part, text) for part in (old, new or "")) if old not in text else (old, new or "")
        start = text.find(old)
        if not old or start < 0 or text.find(old, start + 1) >= 0:
            problem = "does not have old_str" if start < 0 else "has old_str more than once. Give more of the text"
            raise CallError(f"{path} {problem}.")
        return self._changed(file, path, text[:start], _with_line_ends(new, text), text[start + len(old) :])

    def _insert(self, file: Path, path: str, line: int, new: str) -> str:
        lines = _lines(text := _read(file, path))
        if not 0 <= line <= len(lines):
            raise CallError(f"insert_line must be from 0 to {len(lines)}.")
        before, end = "".join(lines[:line]), _with_line_ends("\n", text)
        before += end if before and not before.endswith("\n") else ""
        new = _with_line_ends(new.removesuffix("\n") + "\n", text)
        return self._changed(file, path, before, new, "".join(lines[line:]))

    def _changed(self, file: Path, path: str, before: str, new: str, after: str) -> str:
        self._write(file, text := before + new + after)
        first = before.count("\n") + 1
        shown = _numbered(_lines(text), max(1, first - _CONTEXT_LINES), first + new.count("\n") + _CONTEXT_LINES)
        return f"Changed {path}:\n{shown}"

    def _write(self, file: Path, text: str) -> None:
        """The new file has another inode, so the change is seen however soon it follows the last."""
        draft, content = self._site.base.new_path(), text.encode(errors="surrogateescape")
        try:
            draft.write_bytes(content)
            draft.chmod(file.stat().st_mode & 0o777 if file.exists() else 0o644)
            self._site.base.give(draft)
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)


def _read(file: Path, path: str) -> str:
    if file.stat().st_size > _MAX_BYTES:
        raise CallError(f"{path} is larger than {_MAX_BYTES // MB} MB. Use bash.")
    if b"\0" in (content := file.read_bytes()):
        raise CallError(f"{path} is not text.")
    return content.decode(errors="surrogateescape")


def _lines(text: str) -> list[str]:
    """Split at line feeds only, as `grep -n` counts them."""
    *lines, last = text.split("\n")
    return [f"{line}\n" for line in lines] + [last] * bool(last)


def _with_line_ends(part: str, text: str) -> str:
    """A file with Windows' line ends keeps them, though the model is shown and writes none."""
    return part.replace("\r\n", "\n").replace("\n", "\r\n") if text.count("\r\n") * 2 > text.count("\n") else part


def _numbered(lines: list[str], first: int, last: int) -> str:
    numbered = enumerate(lines[first - 1 : last], first)
    return "\n".join(f"{number}\t" + line.removesuffix("\n").removesuffix("\r") for number, line in numbered)
