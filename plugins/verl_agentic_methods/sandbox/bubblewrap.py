"""What a sandbox sees and who it runs as, in bubblewrap's terms."""

import functools
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from verl_agentic import InfrastructureError

# The working folder is not /tmp, which is not empty if Python is installed there.
SCRATCH = "/sandbox"
WRITABLE = (SCRATCH, "/tmp", "/dev/shm")
_NOBODY = 65534
# Not all of /usr: containers keep their applications in /usr/src and /usr/local.
_SYSTEM = (
    *("/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache"),
    *("/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/include", "/usr/share"),
)
_NETWORK = ("/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf", "/etc/ssl/certs", "/etc/pki/tls/certs")


class Mount(NamedTuple):
    """A folder of the host, and where a sandbox or a container sees it."""

    source: Path
    target: str
    writable: bool = True


def command(scratch_bytes: int, mounts: Sequence[Mount] = (), network: bool = False) -> list[str]:
    """Without `mounts`, all that can be written is in memory."""
    if not (program := shutil.which("bwrap")):
        raise InfrastructureError("bubblewrap is not installed (apt install bubblewrap)")
    arguments = [program, "--unshare-all", "--unshare-user", "--as-pid-1", "--die-with-parent", "--cap-drop", "ALL"]
    if unprivileged_user():
        # To leave root, and for the supervisor, which stays root, to measure and end the other user's processes.
        for capability in ("CAP_SETUID", "CAP_SETGID", "CAP_SYS_PTRACE", "CAP_KILL"):
            arguments += ["--cap-add", capability]
    arguments += ["--hostname", "sandbox", "--proc", "/proc", "--dev", "/dev"]
    for folder in ["/dev/shm"] if mounts else WRITABLE:
        arguments += ["--perms", "1777", "--size", str(scratch_bytes), "--tmpfs", folder]
    for source, target, writable in mounts:
        arguments += ["--dir", str(Path(target).parent), "--bind" if writable else "--ro-bind", str(source), target]
    covers = _covers(tuple(mount.target for mount in mounts))
    for folder in covers:
        arguments += ["--tmpfs", folder]
    for path in _shown():
        # Its parent folders are made anew and empty. So a private home folder is neither seen nor in the way.
        arguments += ["--dir", str(path.parent), "--ro-bind", str(path), str(path)]
    if network:
        arguments.append("--share-net")
        for path in map(Path, _NETWORK):
            arguments += ["--dir", str(path.parent), "--ro-bind-try", str(path), str(path)]
    for folder in (*covers, "/dev", "/"):
        arguments += ["--remount-ro", folder]
    return [*arguments, "--chdir", "/" if mounts else SCRATCH]


@functools.lru_cache
def _covers(targets: tuple[str, ...]) -> set[str]:
    """The folders of a mount that lead to Python, as `/app/.venv` may. Code must not swap one for a link."""
    inside = ((target, path) for target in targets for path in _shown() if path.parent.is_relative_to(target))
    return {f"{target}/{parts[0]}" for target, path in inside if (parts := path.parent.relative_to(target).parts)}


def unprivileged_user() -> int | None:
    """The user to run the code as if we are root, since no limit on processes binds root. Else None."""
    return _NOBODY if os.getuid() == 0 and any(_NOBODY in ids for ids in _own_ids("uid_map")) else None


def map_users(pid: int) -> None:
    """Gives a new sandbox all our user ids, so that it can leave root. bubblewrap would give it only one."""
    for name in ("uid_map", "gid_map"):
        lines = [f"{ids.start} {ids.start} {len(ids)}\n" for ids in _own_ids(name)]
        Path(f"/proc/{pid}/{name}").write_text("".join(lines))


@functools.cache
def _own_ids(name: str) -> list[range]:
    rows = [[int(word) for word in line.split()] for line in Path("/proc/self", name).read_text().splitlines()]
    return [range(first, first + count) for first, _, count in rows]


@functools.cache
def _shown() -> list[Path]:
    shown: list[Path] = []
    for path in sorted({*map(Path, _SYSTEM), *_python_paths()}):
        if path.exists() and not any(path.is_relative_to(other) for other in shown):
            shown.append(path)
    return shown


def _python_paths() -> list[Path]:
    """Python's programs and libraries, without the rest of its prefix, which may be a home or a project folder."""
    prefixes, link = {Path(sys.prefix), Path(sys.base_prefix)}, Path(sys.executable)
    while link.is_symlink():
        link = Path(os.path.normpath(link.parent / link.readlink()))
        prefixes.add(link.parent.parent)
    return [prefix / name for prefix in prefixes for name in ("bin", "lib", "lib64", "pyvenv.cfg")]
