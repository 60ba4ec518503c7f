"""The script that Ray runs in place of Python to start a worker. It has the fork server start that worker.

Its arguments are the server's socket, then those that were meant for Python. It imports little, to start at once.
"""

import marshal
import os
import socket
import sys


def main(address: str, *arguments: str) -> None:
    with socket.socket(socket.AF_UNIX) as connection:
        if connection.connect_ex(address):  # The server has died.
            os.execv(sys.executable, [sys.executable, *arguments])
        socket.send_fds(connection, [b"\0"], [0, 1, 2])
        folder = os.getcwd()  # noqa: PTH109
        connection.sendall(marshal.dumps((arguments, dict(os.environ), folder, os.getpgrp())))
        connection.shutdown(socket.SHUT_WR)
        connection.recv(1)  # Ray watches this process, so it lives until the worker's end of the connection closes.


if __name__ == "__main__":
    main(*sys.argv[1:])
