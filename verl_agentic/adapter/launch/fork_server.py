"""Forks a local Ray's workers from a process that has imported torch and verl, so that none imports them again."""

import gc
import marshal
import os
import runpy
import select
import shlex
import signal
import socket
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from verl_agentic.adapter.launch import fork_client


@contextmanager
def preloading() -> Iterator[None]:
    """For the imports of a process that will fork. It imports torch itself."""
    gc.disable()  # Imports leave little garbage, and looking for it takes a tenth of their time.
    try:
        import torch

        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # Were OpenMP to start threads here, a fork would wait for them for ever.
        yield
        torch.set_num_threads(threads)
    finally:
        gc.freeze()  # Otherwise each fork's first collection would copy all of these pages.
        gc.enable()


def set_torch_threads() -> None:
    """To OMP_NUM_THREADS, which torch itself reads only when it is imported."""
    if "torch" in sys.modules and (threads := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        sys.modules["torch"].set_num_threads(max(1, int(threads)))


def start_fork_server(address: str, private: Iterable[int] = ()) -> str:
    """Starts a copy of this process that serves a Unix socket, and returns the command for Ray's `py_executable`.

    Only the owner may enter the socket's folder, as whoever connects runs code. The copy closes the `private`
    descriptors, and ends when standard input does. Call this before connecting to Ray, and outside any `with` or
    `finally`: a worker exits through the caller's frames.
    """
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()
        if os.fork() == 0:
            close_all(private)
            try:
                _run_worker(_next_client(listener))
            except Exception:
                traceback.print_exc()
                sys.exit(1)
    return shlex.join([sys.executable, "-I", "-S", fork_client.__file__, address])


def close_all(descriptors: Iterable[int]) -> None:
    """Their numbers stay taken, as the objects that own them will close them again."""
    with Path(os.devnull).open() as nothing:
        for descriptor in descriptors:
            os.dup2(nothing.fileno(), descriptor, inheritable=False)


def _next_client(listener: socket.socket) -> socket.socket:
    """It returns only in a new process, one for each client."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # So workers that end leave no zombies.
    while listener in select.select([listener, sys.stdin], [], [])[0]:
        connection, _ = listener.accept()
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            listener.close()
            return connection
        connection.close()
    os._exit(0)


def _run_worker(connection: socket.socket) -> NoReturn:
    """Takes the client's place: its streams, environment, folder and process group."""
    _, streams, _, _ = socket.recv_fds(connection, 1, 3)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    with connection.makefile("rb") as request:
        arguments, environment, folder, group = marshal.loads(request.read())
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    os.setpgid(0, group)
    _seed_libraries()
    set_torch_threads()
    sys.argv = list(arguments)
    runpy.run_path(arguments[0], run_name="__main__")
    sys.exit()


def _seed_libraries() -> None:
    """They seed themselves when imported, so every fork would draw the same numbers."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
