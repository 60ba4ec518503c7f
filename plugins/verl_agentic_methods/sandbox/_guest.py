"""The program inside the sandbox. It is sent as text, and uses the standard library only.

Each line of its input is a cell to run. After the cell's output it writes the cell's marker, and `+` or `-`.
Given a `command`, it runs only that, and exits with 0 if it succeeded and with `FAILED` if not.
"""

import ast
import contextlib
import json
import linecache
import os
import random
import resource
import select
import signal
import sys
import types
from typing import Any, NoReturn

# As a shell exits, it writes the commands that restore its state to a file descriptor.
SAVE_SHELL = """trap '{ export -p; declare -f; printf "cd %%q\\n" "$PWD"; } >&%d' EXIT"""


# Seconds between measurements of memory: the first while it changes, growing to the second while it does not.
BUSY, IDLE = 0.01, 0.25
PR_SET_DUMPABLE = 4
INODE_BYTES = 1024
FAILED = 3
# A file in a process's folder of /proc, and its lines for private, swapped and shared memory.
RESIDENT = ("status", b"RssAnon:", b"VmSwap:", b"RssShmem:")
EXACT = ("smaps_rollup", b"Pss_Anon:", b"SwapPss:", b"Pss_Shmem:")


def supervise(interpreter: int, calls: int, replies: int, memory: dict[str, Any] | None, once: bool) -> NoReturn:
    """Reaps orphans, and ends everything when the interpreter ends, memory runs out or the host closes our input.

    Memory is measured at intervals, and whenever the interpreter writes a byte to `calls`.
    """

    def leave(message: str = "") -> NoReturn:
        if os.getpid() == 1:  # Nothing may print or answer after the message.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(-1, signal.SIGKILL)
        with contextlib.suppress(OSError):
            os.write(1, message.encode())
        if os.getpid() != 1:  # The end of a sandbox's first process is the end of all the others.
            os.killpg(0, signal.SIGKILL)
        os._exit(FAILED if message else 0)

    def reap() -> None:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == interpreter:
                code = os.waitstatus_to_exitcode(ended[1])
                if once and not code:
                    leave()
                leave(f"[{signal.strsignal(-code)}]\n" if code < 0 else f"[Exit status {code}]\n")

    if memory:
        import ctypes

        # Code that runs as our user could otherwise rewrite us through /proc.
        if ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0):
            leave("the supervisor cannot protect itself\n")
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # The handler only wakes the loop. Were it to reap, a second signal could interrupt it.
    signals, signals_end = os.pipe()
    os.set_blocking(signals_end, False)
    signal.set_wakeup_fd(signals_end, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    reap()
    events = select.poll()
    events.register(0, 0)
    events.register(signals, select.POLLIN)
    events.register(calls, select.POLLIN)
    interval, last = BUSY, 0
    while 0 not in (ready := dict(events.poll(interval * 1000 if memory else None))):
        if ready.pop(signals, 0):
            os.read(signals, 4096)
            reap()
        used = memory_used(**memory) if memory else 0
        if memory and used > memory["limit"]:
            megabytes = memory["limit"] // 2**20
            what = "the command" if once else "the sandbox's processes and files together"
            leave(f"[Out of memory: {what} took more than {megabytes} MB]\n")
        interval, last = BUSY if ready or abs(used - last) > 2**20 else min(IDLE, interval * 1.1), used
        if ready and (call := os.read(calls, 1)):
            with contextlib.suppress(BlockingIOError):
                os.write(replies, call)
        elif ready:  # It is closed, as a command's always is, and would wake us for ever.
            events.unregister(calls)
    leave()


def memory_used(limit: int, folders: list[str]) -> int:
    """The bytes in the sandbox's files and in its processes, apart from this one and from the libraries' code."""
    files = {}
    for folder in folders:
        disk = os.statvfs(folder)
        files[folder] = (disk.f_blocks - disk.f_bfree) * disk.f_frsize + (disk.f_files - disk.f_ffree) * INODE_BYTES
    processes = [name for name in os.listdir("/proc") if name.isdigit() and name != "1"]  # noqa: PTH208

    def total(sizes: list[tuple[int, int]]) -> int:
        private, shared = sum(size[0] for size in sizes), sum(size[1] for size in sizes)
        return sum(files.values()) + private + max(0, shared - files["/dev/shm"])  # A mapped file counts once.

    if (used := total([process_memory(process, *RESIDENT) or (0, 0) for process in processes])) <= limit:
        return used
    # That counts the pages which forks share in each of them. The exact figure is slower to get.
    return total([process_memory(each, *EXACT) or process_memory(each, *RESIDENT) or (0, 0) for each in processes])


def process_memory(process: str, file: str, private: bytes, swapped: bytes, shared: bytes) -> tuple[int, int] | None:
    """A process's private and shared bytes, or None if it has ended or hides that file."""
    try:
        threads = os.listdir(f"/proc/{process}/task")  # noqa: PTH208
    except (FileNotFoundError, ProcessLookupError):
        return None
    for thread in threads:  # The first may have ended before the others.
        with (
            contextlib.suppress(FileNotFoundError, ProcessLookupError, PermissionError, KeyError),
            open(f"/proc/{process}/task/{thread}/{file}", "rb") as lines,  # noqa: PTH123
        ):
            rows = (line.split() for line in lines if line.startswith((private, swapped, shared)))
            sizes = {row[0]: int(row[1]) * 1024 for row in rows}
            return sizes[private] + sizes[swapped], sizes[shared]
    return None


def restrict(settings: dict[str, Any]) -> None:
    """Makes this process the kernel's first choice when memory runs out, leaves root, and sets the limits."""
    if os.path.exists("/proc/self/oom_score_adj"):  # noqa: PTH110
        os.write(score := os.open("/proc/self/oom_score_adj", os.O_WRONLY), b"1000")
        os.close(score)
    if user := settings["user"]:
        os.setgroups([])
        os.setgid(user)
        os.setuid(user)
    if "NPROC" in settings["limits"] and can_exceed_process_limit():
        sys.exit("the kernel does not enforce the limit on processes here")
    for name, wanted in settings["limits"].items():
        kind = getattr(resource, f"RLIMIT_{name}")
        ceiling = resource.getrlimit(kind)[1]
        limit = wanted if ceiling == resource.RLIM_INFINITY else min(wanted, ceiling)
        resource.setrlimit(kind, (limit, limit))


def can_exceed_process_limit() -> bool:
    """Whether a fork succeeds under a limit of one process."""
    resource.setrlimit(resource.RLIMIT_NPROC, (1, resource.getrlimit(resource.RLIMIT_NPROC)[1]))
    try:
        if os.fork() == 0:
            os._exit(0)
    except BlockingIOError:
        return False
    return True


class Cells:
    def __init__(self) -> None:
        self.module = sys.modules["__main__"] = types.ModuleType("__main__")
        self.count = 0
        self.shell_state = b""

    def python(self, code: str) -> bool:
        """Runs code as a notebook does: the value of a last expression is printed."""
        self.count += 1
        name = f"<cell {self.count}>"
        linecache.cache[name] = (len(code), None, code.splitlines(keepends=True), name)
        try:
            body = ast.parse(code, name).body
            last = [body.pop()] if body and isinstance(body[-1], ast.Expr) else []
            exec(compile(ast.Module(body, []), name, "exec"), vars(self.module))
            exec(compile(ast.Interactive(last), name, "single"), vars(self.module))
        except SystemExit as request:
            if request.code:
                print(f"SystemExit: {request.code}", file=sys.__stderr__)
            return not request.code
        except BaseException as error:
            import traceback

            frames = error.__traceback__
            while frames and not frames.tb_frame.f_code.co_filename.startswith("<cell"):
                frames = frames.tb_next
            traceback.print_exception(type(error), error, frames, file=sys.__stderr__)
            return False
        return True

    def bash(self, command: str) -> bool:
        """Runs a command in a new shell, with the last one's folder, functions and exported variables."""
        import subprocess
        import tempfile

        try:
            with tempfile.TemporaryFile(dir="/dev/shm") as saved:
                script = f'eval "$1" 2>/dev/null; {SAVE_SHELL % saved.fileno()}; eval "set --; $2"'
                shell: list[str | bytes] = ["bash", "-c", script, "bash", self.shell_state, command]
                status = subprocess.call(shell, pass_fds=[saved.fileno()])
                saved.seek(0)
                self.shell_state = saved.read() or self.shell_state
        except (OSError, ValueError) as error:
            print(f"bash could not start: {error}", file=sys.__stderr__)
            return False
        if status:
            print(f"[Exit status {status}]", file=sys.__stderr__)
        return not status


def serve(calls: int, measured: int) -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    cells, interpreter, marker = Cells(), os.getpid(), ""

    def measure_memory() -> None:
        """The supervisor then watches closely for a while, and no cell succeeds with too much."""
        os.write(calls, b".")
        os.read(measured, 1)

    def pause() -> str:
        """Lets a cell ask the host something, as `tool_r1`'s code does to call a tool.

        It answers as if the cell had ended, and returns the next cell's text instead of running it.
        """
        nonlocal marker
        os.write(replies, marker.encode() + b"+")
        _, text, marker = json.loads(requests.readline())
        return text

    vars(cells.module)["__pause__"] = pause
    for line in requests:
        language, code, marker = json.loads(line)
        measure_memory()
        succeeded = getattr(cells, language)(code)
        if os.getpid() != interpreter:  # The cell forked, and this is the child.
            os._exit(0)
        measure_memory()
        os.write(replies, marker.encode() + (b"+" if succeeded else b"-"))


def main() -> None:
    settings = json.loads(sys.argv.pop())
    (calls_end, calls), (measured, measured_end) = os.pipe(), os.pipe()
    os.set_blocking(measured_end, False)  # The supervisor never waits for the code.
    if interpreter := os.fork():
        supervise(interpreter, calls_end, measured_end, settings["memory"], once="command" in settings)
    os.close(calls_end)
    os.close(measured_end)
    restrict(settings)
    if command := settings.get("command"):
        for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and the command would inherit that.
            signal.signal(ignored, signal.SIG_DFL)
        os.execvp(command[0], command)
    random.seed(settings["seed"])
    serve(calls, measured)


if __name__ == "__main__":
    main()
