"""The program inside the sandbox. It is sent as text, and uses the standard library only.

Each line of its input is a cell to run. After the cell's output it writes the cell's marker, and `+` or `-`.
"""

import ast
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


def supervise(interpreter: int) -> NoReturn:
    """Reaps orphans, and ends everything when the interpreter ends or the host closes our input."""

    def leave() -> NoReturn:
        if os.getpid() != 1:  # The end of a sandbox's first process is the end of all the others.
            os.killpg(0, signal.SIGKILL)
        os._exit(0)

    def reap(*_: object) -> None:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == interpreter:
                code = os.waitstatus_to_exitcode(ended[1])
                print(f"[{signal.strsignal(-code)}]" if code < 0 else f"[Exit status {code}]", flush=True)
                leave()

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, reap)
    reap()
    hang_up = select.poll()
    hang_up.register(0, 0)
    hang_up.poll()
    leave()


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


def serve() -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    cells, interpreter, marker = Cells(), os.getpid(), ""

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
        succeeded = getattr(cells, language)(code)
        if os.getpid() != interpreter:  # The cell forked, and this is the child.
            os._exit(0)
        os.write(replies, marker.encode() + (b"+" if succeeded else b"-"))


def main() -> None:
    settings = json.loads(sys.argv.pop())
    if interpreter := os.fork():
        supervise(interpreter)
    restrict(settings)
    random.seed(settings["seed"])
    serve()


if __name__ == "__main__":
    main()
