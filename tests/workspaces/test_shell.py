"""The shell, set-up and the limits, in the sandbox."""

import asyncio
import os
import re
import socket
import time

import pytest

from tests.tools.helpers import task_with
from tests.workspaces.helpers import BUGGY, FIXED, as_call, commit, git, outputs, session_results, solve, write
from verl_agentic import Setup, StopReason
from verl_agentic_methods.workspaces._files import Base, remove_abandoned
from verl_agentic_methods.workspaces.workspace import Workspace


def test_files_the_folder_and_variables_last_and_processes_dont():
    first = "mkdir sub; cd sub; export A=1; echo x > /tmp/x; sleep 100 & echo started"
    second = "pwd; echo $A $B; cat /tmp/x ../a/b.txt; cat /proc/*/comm | grep -c sleep; exit 4"
    results = session_results(first, second, files={"a/b.txt": "text\n"}, env={"B": "it's $HOME"})
    assert [(result.text, result.status) for result in results] == [
        ("started", "ok"),
        ("/workspace/sub\n1 it's $HOME\nx\ntext\n0\n[Exit status 4]", "error"),
    ]


def test_files_outlast_a_timeout():
    slow, after = session_results("echo kept > a; echo so far; sleep 60", "cat a", tool={"time_limit": 2})
    assert (slow.text, slow.status, after.text) == ("so far\n[Stopped after 2 s]", "timeout", "kept")


def test_the_supervisor_sleeps_while_a_command_runs():
    (stat,) = outputs("sleep 0.3; grep ^voluntary /proc/1/status")
    assert int(stat.split()[-1]) > 5


def test_the_host_is_out_of_reach(tmp_path):
    write(tmp_path, {"secret": "s3cret"})
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        results = session_results(f"cat {tmp_path}/secret", "touch /usr/bin/x", "ls /tests", connect)
        assert [result.status for result in results] == ["error"] * 4
        (result,) = session_results(connect, tool={"network": ["setup"]}, setup=[connect])
        assert result.status == "error"


def test_what_the_model_writes_does_not_run_outside_its_commands():
    planted = "for f in json.py ctypes.py ~/usercustomize.py; do echo 'print(\"planted\")' > $f; done"
    assert outputs(planted, "echo fine") == ["", "fine"]


@pytest.mark.parametrize(
    "command", ["kill -9 -1; kill -9 $PPID; kill -9 $$", "exit 125", "a\0b", "# " + "x" * 300_000 + "\nfalse"], ids=len
)
def test_whatever_the_model_does_is_its_own(command):
    assert [result.status for result in session_results(command, "true")] == ["error", "ok"]


@pytest.mark.parametrize(
    "command",
    [
        "head -c 3M /dev/zero > big",
        "truncate -s 1500K sparse; ln sparse link",
        "for n in $(seq 600); do : > /tmp/$n; done",
        "while :; do head -c 100K /dev/zero > $RANDOM; sleep 0.01; done",
    ],
)
def test_a_command_that_fills_the_disk_is_undone(command):
    _, full, after = outputs("echo 1 > a", f"echo 2 > a; {command}", "cat *", tool={"disk_mb": 2})
    assert full.endswith("[Disk limit: the workspace's files grew by more than 2 MB. This call's changes were undone]")
    assert after == "1"


def test_limits_on_memory_output_and_paths():
    greedy = "echo kept > a; python -c 'import time; x = b\"x\" * 2**27; time.sleep(30)'"
    deep = "mkdir -p $(printf 'folder/%.0s' $(seq 200))"
    memory, flood, path, after = outputs(greedy, "yes", deep, "cat *", tool={"memory_mb": 64, "max_output_bytes": 999})
    assert memory == "[Out of memory: the command took more than 64 MB]"
    assert flood.endswith("y\n[Stopped after 999 bytes of output]")
    assert path.startswith("[Path limit: ") and after == "kept"


def test_a_folder_of_files_is_copied_and_set_up_once(tmp_path):
    task = task_with(files="task", setup=["date +%N > stamp", "echo more >> a"])
    write(tmp_path, {"task/a": "first\n"})

    async def run():
        tool = Workspace(root=tmp_path)
        sessions = await asyncio.gather(*(tool.open(task, 0) for _ in range(3)))
        texts = [(await session.call(as_call("cat a stamp; echo own >> a"))).text for session in sessions]
        await asyncio.gather(*(session.close() for session in sessions))
        return texts

    (text,) = set(asyncio.run(run()))
    assert re.fullmatch(r"first\nmore\n\d+", text) and (tmp_path / "task/a").read_text() == "first\n"


def test_a_failed_set_up_is_not_the_models_fault():
    episode = solve("true", setup="echo no such package; false\necho unreached", test_command="true")
    assert episode.stop is StopReason.FAILURE
    assert episode.labels["failure"].endswith("failed: no such package\n[Exit status 1]")


@pytest.mark.parametrize("column", ["repo", "files"])
def test_the_fix_is_not_in_gits_history(tmp_path, column):
    commit(tmp_path, {"calc.py": FIXED + "# before\n"})
    git(tmp_path, "tag", "v1")
    broken = commit(tmp_path, {"calc.py": BUGGY})
    git(tmp_path, "checkout", "-qb", "future")
    commit(tmp_path, {"calc.py": FIXED})
    if column == "files":
        git(tmp_path, "checkout", "-q", broken)
    search = "git cat-file --batch-all-objects --batch | grep -ac 'a + b'"
    columns = {column: str(tmp_path), "commit": broken[:8]}
    found, state = outputs(search, "git status -s; git log --format=%H; git commit -q --allow-empty -m x", **columns)
    assert (found, state) == ("0\n[Exit status 1]", broken)
    assert outputs(search, keep_history=True, **columns) != [found]


def test_being_cancelled_leaves_nothing():
    async def run(delay):
        async def work():
            session = await Workspace().open(task_with(files={"a": "1"}, setup="true"), 0)
            try:
                await session.call(as_call("sleep 60"))
            finally:
                await session.close()

        with pytest.raises(TimeoutError):
            await asyncio.wait_for(work(), delay)

    for delay in (0.001, 0.02, 0.1, 0.5):
        asyncio.run(run(delay))


def test_only_the_folders_of_dead_processes_are_swept(storage):
    live, dead = Base(None, None), storage / "verl-agentic-workspace-dead"
    write(dead, {"a": ""})
    for folder in (live.folder, dead):
        os.utime(folder, (0, time.time() - 100))
    remove_abandoned(None)
    assert list(storage.iterdir()) == [live.folder]
    live.delete()


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"files": {"../up": ""}}, "stay in the working folder"),
        ({"files": {"/etc/x": ""}}, "must be relative"),
        ({"files": {"a": "", "a/b": ""}}, "both a file and a folder"),
        ({"files": ["a.py"]}, "from each file's path to its text"),
        ({"files": '{"a.py": "x"'}, "from each file's path to its text"),
        ({"files": "nowhere"}, "must name a folder"),
        ({"files": "/usr", "tests": "/usr/bin"}, "could read them"),
        ({"workdir": "app"}, "must be an absolute path"),
        ({"env": {"A B": "1"}}, "not a variable's name"),
        ({"image": "python:3.12"}, "Set the workspace's engine"),
    ],
)
def test_a_wrong_column_is_named_before_the_run(columns, words):
    with pytest.raises(ValueError, match=f"task t: .*{words}"):
        Workspace().check(Setup(tasks=[task_with(**columns)]))


def test_columns_as_tables_store_them():
    clean = Workspace().spec(task_with(files={"a/b": "1"}, setup=["x\ny"], test_command='[ "$x" ]', keep_history=True))
    cells = {"Files": '{"a\\\\b": "1", "c": null}', "Setup": "x\r\ny", "Test Command": '[ "$x" ]', "image": " "}
    assert Workspace().spec(task_with(setup="['a', 'b']", test_time_limit="NaN")).setup == ["a", "b"]
    assert Workspace().spec(task_with(**cells, extra_info={"keep_history": "TRUE"})) == clean
