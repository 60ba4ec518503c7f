"""A workspace's files: the task's `Base`, an episode's `Changes` to it, and a `Checkout` of both to work in.

Each is laid out as the model sees it, so that `/app/x.py` is `ROOT/app/x.py`. The host touches a checkout only while
nothing runs in it, and follows none of its links. Whole trees are left to GNU's tools, which don't hold Python's lock.
"""

from __future__ import annotations

import asyncio
import fcntl
import os
import shutil
import subprocess
import tempfile
import time
import uuid
import weakref
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from pathlib import Path
from posixpath import dirname
from typing import Any, NamedTuple, TypeVar

from verl_agentic import InfrastructureError

T = TypeVar("T")

MB = 2**20
MAX_PATH = 1024
MAX_LINKS = 40
_ENTRY_BYTES = 4096
_PREFIX = "verl-agentic-workspace-"

Listing = dict[str, str]
"""By path: its kind as `find` names it, mode, size, inode and ctime. No program can write a file and keep the ctime."""


class LimitError(Exception):
    """The files exceed a limit, and the model is at fault."""


class Blob:
    """One version of a file. It is deleted when no state refers to it."""

    def __init__(self, source: Path, folder: Path) -> None:
        self.path = folder / uuid.uuid4().hex
        weakref.finalize(self, self.path.unlink, missing_ok=True)
        shutil.copyfile(source, self.path)


class Entry(NamedTuple):
    mode: int
    mtime: int
    content: Blob | str | None
    """A file's bytes, a link's target, or None for a folder."""


Changes = Mapping[str, Entry | None]
"""By path, with None for what was removed. It is never altered, so forks share it."""


class Base:
    """A task's files after set-up, in a folder that also holds all that its episodes store."""

    def __init__(self, parent: Path | None, owner: int | None) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
        self._lock = os.open(self.folder, os.O_RDONLY)
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        self.root, self.owner = self.folder / "base", owner
        """`owner` is the user that commands run as, if that is not us."""
        self.listing: Listing = {}
        self.size = 0

    def scan(self) -> None:
        self.listing = _scan(self.root)
        self.size = _size(self.listing)

    def new_path(self) -> Path:
        return self.folder / uuid.uuid4().hex

    def give(self, path: Path) -> None:
        """Lets commands write to it."""
        if self.owner is not None:
            os.chown(path, self.owner, self.owner, follow_symlinks=False)

    def delete(self) -> None:
        try:
            remove(self.folder)
        finally:
            os.close(self._lock)


class Checkout:
    """A real folder with the base's files and some changes. Where the file system can, it shares the base's blocks."""

    def __init__(self, base: Base, changes: Changes) -> None:
        self.base, self.changes, self.root = base, changes, base.new_path()
        self._listing: Listing = {}

    def create(self, *, tracked: bool = True) -> None:
        host("cp", "-RP", "--preserve=mode,ownership,timestamps", "--reflink=auto", self.base.root, self.root)
        self._apply()
        self._listing = _scan(self.root) if tracked else {}

    def record(self, limit: int) -> Changes:
        """Adds what has changed in the folder to `changes`. It raises LimitError if the files grew by over `limit`."""
        listing = _scan(self.root)
        if _size(listing) > self.base.size + limit:
            raise LimitError(disk_message(limit))
        changes = dict(self.changes)
        for path in self._listing.keys() - listing.keys():
            changes[path] = None
            if path not in self.base.listing:
                del changes[path]
        for path, stamp in listing.items() - self._listing.items():
            file = on_host(self.root, path)
            target = os.readlink(file) if stamp[0] == "l" else None  # noqa: PTH115 (it must stay as written)
            content, status = Blob(file, self.base.folder) if stamp[0] == "f" else target, file.lstat()
            changes[path] = Entry(status.st_mode & 0o777, status.st_mtime_ns, content)
        self._listing, self.changes = listing, changes
        return changes

    def _apply(self) -> None:
        """The changes may be only some of an episode's. So a folder that isn't empty stays, and none is assumed."""
        listing, paths = self.base.listing, sorted(self.changes)
        folders = {"/", *(path for path, stamp in listing.items() if stamp[0] == "d")}
        for path in reversed(paths):  # All removals come first, while no link of the model's can lead them astray.
            entry = self.changes[path]
            if path not in folders and path in listing:
                on_host(self.root, path).unlink()
            elif path in folders and (entry is None or entry.content is not None):
                with suppress(OSError):
                    on_host(self.root, path).rmdir()
                    folders.remove(path)
        made = []
        for path in paths:
            entry, file = self.changes[path], on_host(self.root, path)
            if entry is None or dirname(path) not in folders:
                continue
            if not os.path.lexists(file):
                if isinstance(entry.content, Blob):
                    shutil.copyfile(entry.content.path, file)
                elif entry.content is not None:
                    file.symlink_to(entry.content)
                else:
                    file.mkdir()
                    folders.add(path)
            elif entry.content is not None or path not in folders:
                continue
            made.append((file, entry))
        for file, entry in made:
            self.base.give(file)
            os.utime(file, ns=(entry.mtime, entry.mtime), follow_symlinks=False)
            if not isinstance(entry.content, str):
                file.chmod(entry.mode)


def on_host(root: Path, path: str) -> Path:
    return root / path.lstrip("/")


def within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def resolve(path: str, target_of: Callable[[str], str | None]) -> str | None:
    """An absolute path without links, as a command would follow it. None if they go round in circles."""
    done, rest, links = "", path.split("/")[::-1], 0
    while rest:
        name = rest.pop()
        if name == "..":
            done = done.rpartition("/")[0]
        elif name in ("", "."):
            continue
        elif (target := target_of(f"{done}/{name}")) is None:
            done = f"{done}/{name}"
        elif (links := links + 1) > MAX_LINKS:
            return None
        else:
            done, rest = "" if target.startswith("/") else done, rest + target.split("/")[::-1]
    return done or "/"


def write_files(base: Base, root: Path, files: Mapping[str, str]) -> None:
    """Writes these texts by their absolute paths, in place of whatever is there or in the way."""
    for path, text in files.items():
        place = root
        for name in Path(path).parts[1:-1]:
            place /= name
            if place.is_symlink() or not place.is_dir():
                place.unlink(missing_ok=True)
                place.mkdir()
                base.give(place)
        file = on_host(root, path)
        if os.path.lexists(file):
            remove(file)
        file.write_bytes(text.encode())
        file.chmod(0o755 if text.startswith("#!") else 0o644)
        base.give(file)


def disk_message(limit: int) -> str:
    return f"Disk limit: the workspace's files grew by more than {limit // MB} MB"


def disk_used(root: Path) -> int:
    """The size of a folder in which a command is at work."""
    sizes = subprocess.run(["find", root, "-printf", r"%s\n"], capture_output=True).stdout.split()
    return sum(map(int, sizes)) + _ENTRY_BYTES * len(sizes)


def remove(*paths: Path) -> None:
    if subprocess.run(["rm", "-rf", *paths], capture_output=True).returncode:
        subprocess.run(["chmod", "-R", "u+rwX", *paths], capture_output=True)
        host("rm", "-rf", *paths)


def remove_abandoned(parent: Path | None) -> None:
    """Deletes the folders of processes that were killed. A live one holds a lock on each of its own."""
    for folder in Path(parent or tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError, InfrastructureError):
            lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                status = os.fstat(lock)
                if status.st_uid == os.getuid() and status.st_mtime < time.time() - 60:  # A new one isn't locked yet.
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    remove(folder)
            finally:
                os.close(lock)


def host(*command: str | Path) -> bytes:
    done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, env=os.environ | {"LC_ALL": "C"})
    if done.returncode:
        raise InfrastructureError(f"{command[0]} failed: {done.stderr.decode(errors='replace').strip()[-500:]}")
    return done.stdout


async def in_thread(function: Callable[..., T], *arguments: Any) -> T:
    """Being cancelled waits for it, or it would go on writing to a folder that is being deleted."""
    try:
        return await to_the_end(asyncio.to_thread(function, *arguments))
    except OSError as error:
        raise InfrastructureError(f"the workspace's folder: {error}") from error


async def to_the_end(work: Awaitable[T]) -> T:
    """Finishes the work even if the caller is cancelled."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.shield(asyncio.gather(task, return_exceptions=True))
        raise


def _scan(root: Path) -> Listing:
    """It also makes all readable to its owner, and deletes what no fork could have: pipes, sockets and devices."""
    output = host(
        *("find", root, "-mindepth", "1"),
        *("-path", "?" * (len(bytes(root)) + MAX_PATH + 1) + "*", "-printf", r"long\0\0", "-quit", "-o"),
        *("!", "-type", "f,d,l", "-exec", "rm", "-f", "{}", "+", "-o"),  # -delete would visit a folder last.
        *("(", "-type", "d", "!", "-perm", "-700", "-exec", "chmod", "u+rwx", "{}", ";", "-o"),
        *("-type", "f", "!", "-perm", "-400", "-exec", "chmod", "u+r", "{}", "+", "-o", "-true", ")"),
        *("-printf", r"/%P\0%y %m %s %i %C@\0"),
    )
    fields = os.fsdecode(output).split("\0")
    listing = dict(zip(fields[::2], fields[1::2], strict=False))
    if "long" in listing:
        raise LimitError(f"Path limit: a path in the workspace is longer than {MAX_PATH} bytes")
    return listing


def _size(listing: Listing) -> int:
    """A sparse file and each hard link count in full, as their copies will."""
    return sum(int(stamp.split(" ", 3)[2]) for stamp in listing.values()) + _ENTRY_BYTES * len(listing)
