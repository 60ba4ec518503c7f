"""A script that imports an environment's code once, and forks a process for each episode.

Its standard input is a socket, which first brings the function that does the importing. After that, a key that comes
with a socket starts a process, and the same key alone ends it. All end when the worker does.
"""

import gc
import os
import pickle
import random
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

NUMBER_BYTES = 8
"""The size of a key, and of the length that stands before a reply."""


def main() -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # A Ray worker may ignore it, which its children inherit.
    control = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    # The package's own `__init__` imports verl_agentic, which this Python may lack.
    package = sys.modules["verl_agentic_methods"] = ModuleType("verl_agentic_methods")
    package.__path__ = [str(Path(__file__).parents[2])]
    with control.makefile("rwb") as stream:
        path, prepare = pickle.load(stream)
        sys.path[:] = path or [*sys.path[1:], str(Path.cwd())]
        _seed(0)  # What a module draws as it is imported is then the same in every worker.
        _reply(stream, lambda: pickle.loads(prepare)())
    gc.freeze()  # Else each child's collector would copy the pages that they share.
    children: dict[bytes, int] = {}
    try:
        while (request := socket.recv_fds(control, NUMBER_BYTES, 1))[0]:
            key, sockets, _, _ = request
            if sockets:
                children[key] = _fork(sockets[0], control)
            elif key in children:
                _end(children.pop(key))
    finally:
        for child in children.values():
            _end(child)
    os._exit(0)  # A thread that an import started must not keep it alive.


def _fork(descriptor: int, control: socket.socket) -> int:
    with socket.socket(fileno=descriptor) as connection:
        if child := os.fork():
            os.setpgid(child, child)
            return child
        try:
            os.setpgid(0, 0)
            control.close()
            connection.set_inheritable(False)
            _serve(connection.makefile("rwb"))
        finally:
            os._exit(0)


def _end(child: int) -> None:
    """Kills it with whatever it started. It is reaped only now, so its id cannot be another's."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child, signal.SIGKILL)
    with suppress(ChildProcessError):
        os.waitpid(child, 0)


def _serve(stream: Any) -> None:
    """Makes one episode's object, and then calls the methods that the worker names."""
    made = []

    def make() -> None:
        factory, seed = pickle.load(stream)
        _seed(seed)
        made.append(factory())

    def call() -> Any:
        method, arguments = pickle.load(stream)
        return getattr(made[0], method)(*arguments)

    _reply(stream, make)
    while stream.peek(1):
        _reply(stream, call)


def _seed(seed: int) -> None:
    """Seeds the global generators, for environments that draw from them."""
    import numpy

    random.seed(seed)
    numpy.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed % 2**32)


def _reply(stream: Any, work: Callable[[], Any]) -> None:
    try:
        data = pickle.dumps((work(), None))
    except BaseException as error:
        data = pickle.dumps((None, _described(error)))
    stream.write(len(data).to_bytes(NUMBER_BYTES, "big") + data)
    stream.flush()


def _described(error: BaseException) -> tuple[list[str], str, str]:
    """Its classes' names, its message and its traceback. The worker may be unable to import the class itself."""
    names, message = [kind.__name__ for kind in type(error).__mro__], str(error)
    core = sys.modules.get("verl_agentic")
    if core and not {"CallError", "InputError", "InfrastructureError"} & set(names) and core.is_infrastructure(error):
        names, message = ["InfrastructureError"], f"{names[0]}: {message}"
    return names, message, "".join(traceback.format_tb(error.__traceback__)[-4:])


if __name__ == "__main__":
    main()
