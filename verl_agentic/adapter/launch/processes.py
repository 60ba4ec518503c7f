"""Ending the processes of a run, and no others."""

import os
import time
from contextlib import suppress

import psutil


def end_session(leader: int) -> None:
    """Kills every other process of the session that `leader` started, and their children in other sessions."""
    deadline = time.monotonic() + 10
    while (members := _members(leader)) and time.monotonic() < deadline:
        for process in members:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.02)


def _members(leader: int) -> set[psutil.Process]:
    members: set[psutil.Process] = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if os.getsid(process.pid) == leader:
                family = [process, *process.children(recursive=True)]
                members.update(p for p in family if p.pid != os.getpid() and p.status() != psutil.STATUS_ZOMBIE)
    return members
