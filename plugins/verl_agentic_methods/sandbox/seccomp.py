"""A system-call filter that closes the ways around the sandbox's limits, as a classic BPF program."""

import errno
import platform
import struct

from verl_agentic import InfrastructureError

_MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
"""For each machine: which of the two numbers in the tables below is its own, and the kernel's id for it."""

# These calls fail as if the kernel lacked them.
_ABSENT = {
    # Memory that no limit counts.
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
    "shmget": (29, 194),
    "msgget": (68, 186),
    # The user's keys, and the supervising process.
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "ptrace": (101, 117),
    # Their arguments can't be filtered. The C library falls back to `clone`.
    "clone3": (435, 435),
    "io_uring_setup": (425, 425),
}
# In a user namespace of its own, code could mount a disk of any size.
_MAKE_NAMESPACES = {"clone": (56, 220), "unshare": (272, 97)}

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000
_X32_CALLS, _CLONE_NEWUSER = 0x40000000, 0x10000000


def program() -> bytes:
    if platform.machine() not in _MACHINES:
        raise InfrastructureError(f"it has no system-call filter for {platform.machine()}")
    column, architecture = _MACHINES[platform.machine()]
    absent, allow = _step(_RETURN, _FAIL | errno.ENOSYS), _step(_RETURN, _ALLOW)
    steps = [_step(_LOAD, _ARCHITECTURE), _step(_IF_EQUAL, architecture, skip_if_true=1), absent]
    steps += [_step(_LOAD, _NUMBER), _step(_IF_AT_LEAST, _X32_CALLS, skip_if_false=1), absent]
    for numbers in _ABSENT.values():
        steps += [_step(_IF_EQUAL, numbers[column], skip_if_false=1), absent]
    for numbers in _MAKE_NAMESPACES.values():
        steps += [_step(_IF_EQUAL, numbers[column], skip_if_false=4), _step(_LOAD, _FIRST_ARGUMENT)]
        steps += [_step(_IF_ANY_BIT, _CLONE_NEWUSER, skip_if_false=1), _step(_RETURN, _FAIL | errno.EPERM), allow]
    return b"".join([*steps, allow])


def _step(operation: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", operation, skip_if_true, skip_if_false, value)
