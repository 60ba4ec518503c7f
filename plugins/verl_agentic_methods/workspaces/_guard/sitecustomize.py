"""Holds a Python test runner to its own verdict. Tests run with this file first on their path, on Python 3.6 or later.

When Python starts pytest, unittest or one of the hidden scripts, it runs that in a child instead, which reports how
the runner itself ended. So the model's code gains nothing by exiting with 0, by skipping a test or by an exit handler.
"""

# pathlib would slow every start of Python.
# ruff: noqa: PTH100, PTH101, PTH107, PTH109, PTH112, PTH114, PTH119, PTH120, PTH123, PTH208

import os
import sys

FOLDER = os.path.dirname(os.path.abspath(__file__))
RUNNERS = ("pytest", "py.test", "unittest")


def settings() -> dict:
    import json

    with open(FOLDER + "/settings.json") as file:
        return json.load(file)


def take_over() -> None:
    """Returns only if this process is no test runner."""
    with open("/proc/self/cmdline", "rb") as file:
        words = [os.fsdecode(word) for word in file.read().split(b"\0")[1:-1]]
    flags = []
    while words and words[0].startswith("-") and words[0][:2] not in ("-", "-m", "-c"):
        flags += [words.pop(0) for _ in words[: 2 if words[0] in ("-W", "-X") else 1]]
    if not words or words[0][:2] in ("-", "-c"):
        return
    if words[0].startswith("-m"):
        words = words[1:] if words[0] == "-m" else [words[0][2:], *words[1:]]
        if words and words[0] in RUNNERS:
            supervise(flags, "module", words)
    elif os.path.basename(words[0]) in RUNNERS or is_hidden(os.path.abspath(words[0])):
        supervise(flags, "script", words)


def is_hidden(path: str) -> bool:
    return not path.startswith(FOLDER) and (path.startswith("/tests/") or path in settings()["hidden"])


def supervise(flags: list, kind: str, words: list) -> None:
    import ctypes

    ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER: what the tests leave running becomes ours.
    rewards = {path: read(path) for path in settings()["rewards"]}
    is_script = os.path.basename(words[0]) not in RUNNERS
    if not is_script:  # What the tests start themselves is left alone.
        paths = os.environ.get("PYTHONPATH", "").split(":")
        os.environ["PYTHONPATH"] = ":".join(path for path in paths if path != FOLDER)
    report, report_end = os.pipe()
    secret, secret_end = os.pipe()
    token = os.urandom(16).hex().encode()
    os.write(secret_end, token)
    child = os.fork()
    if not child:
        os.set_inheritable(report_end, True)
        os.set_inheritable(secret, True)
        os.execv(sys.executable, [sys.executable, *flags, __file__, str(report_end), str(secret), kind, *words])
    os.waitpid(child, 0)
    os.set_blocking(report, False)
    os.write(report_end, b" ")
    verdict = os.read(report, 2**16).partition(token)[2].split()
    status = int(verdict[0]) if verdict else 1
    if not verdict:
        os.write(2, b"\n[The tests were ended before their runner had finished]\n")
    if status:
        end_descendants()
    for path, content in rewards.items():
        if status or not is_script:  # A script's output may be the reward.
            restore(path, content)
    os._exit(status)


def end_descendants() -> None:
    while True:
        for process in filter(str.isdigit, os.listdir("/proc")):
            if (read("/proc/" + process + "/stat") or b"").rpartition(b")")[2].split()[1:2] == [b"%d" % os.getpid()]:
                os.kill(int(process), 9)
        try:
            os.wait()
        except ChildProcessError:
            return


def read(path: str) -> "bytes | None":
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return None


def restore(path: str, content: "bytes | None") -> None:
    """The reward is for the test script to write, once the runner has ended."""
    os.chmod(os.path.dirname(path), 0o777)
    if os.path.lexists(path) and (os.path.islink(path) or not os.path.isdir(path)):
        os.remove(path)
    if content is not None:
        with open(path, "wb") as file:
            file.write(content)


def run(report: int, secret: int, kind: str, words: list) -> None:
    import runpy
    import traceback

    token, runner, given, objections = os.read(secret, 64), os.getpid(), settings(), []
    os.close(secret)
    os.set_inheritable(report, False)
    changed = set(given["changed"])

    def is_models(frame: object) -> bool:
        return os.path.abspath(frame.f_code.co_filename) in changed  # type: ignore[attr-defined]

    def watch(outcome: type) -> None:
        def __new__(cls: type, *arguments: object, **keywords: object) -> object:
            if any(is_models(frame) for frame, _ in traceback.walk_stack(sys._getframe())):
                objections.append("The model's code skipped or ended a test")
            return BaseException.__new__(cls, *arguments)

        outcome.__new__ = __new__  # type: ignore[method-assign, assignment]

    if sys.path[0] == FOLDER:
        del sys.path[0]
    if given["refuses_skips"] and os.path.basename(words[0]) in ("pytest", "py.test"):
        import pytest

        for outcome in (pytest.skip, pytest.xfail, pytest.exit):
            watch(outcome.Exception)
    if given["refuses_skips"] and changed and (kind == "module" or b"unittest" in (read(words[0]) or b"")):
        import unittest

        watch(unittest.SkipTest)
    sys.argv = words
    sys.path.insert(0, os.getcwd() if kind == "module" else os.path.dirname(os.path.realpath(words[0])))
    status = 0
    try:
        if kind == "module":
            runpy.run_module(words[0], run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(os.path.abspath(words[0]), run_name="__main__")
    except SystemExit as request:
        if os.getpid() != runner:
            raise
        status = request.code if isinstance(request.code, int) else int(request.code is not None)
        if not isinstance(request.code, int) and request.code is not None:
            print(request.code, file=sys.stderr)
        if any(is_models(frame) for frame, _ in traceback.walk_tb(request.__traceback__)):
            objections.append("The model's code ended the tests")
    except BaseException:
        traceback.print_exc()
        status = 1
    if objections:
        print("[" + objections[0] + "]", file=sys.stderr)
    status = status % 256 or int(bool(objections))
    if os.getpid() == runner:
        os.write(report, token + b"%d " % status)
    sys.exit(status)


if __name__ == "__main__":
    run(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3], sys.argv[4:])
elif __name__ == "sitecustomize":
    take_over()
