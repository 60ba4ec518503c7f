"""Workers that are forked from a server behave as those that Python starts."""

import json
import os
import shlex
import subprocess
import sys

import psutil
import pytest
from omegaconf import OmegaConf

from verl_agentic.adapter.launch import fork_client
from verl_agentic.adapter.launch.local_ray import can_fork_workers

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks workers")]

SERVER = """
import os, sys
from verl_agentic.adapter.launch.fork_server import preloading, start_fork_server
with preloading():
    import numpy.random, torch
    torch.ones(10**6).sum()
print(start_fork_server(sys.argv[1], [int(sys.argv[2])]), flush=True)
"""
WORKER = """
import json, os, sys
forked = "torch" in sys.modules
import random, numpy, subprocess, torch
found = {
    "name": __name__,
    "arguments": sys.argv[1:],
    "folder": os.getcwd(),
    "variables": [os.environ.get(name) for name in ("SERVERS", "WORKERS")],
    "threads": torch.get_num_threads(),
    "sum": torch.ones(10**6).sum().item(),
    "own_group": os.getpgrp() != os.getpgid(int(os.environ["TEST"])),
    "input": sys.stdin.read(),
    "child": subprocess.run("exit 3", shell=True).returncode,
}
print(json.dumps([forked, found, [random.random(), numpy.random.random(), torch.rand(()).item()]]))
raise ValueError("the end")
"""


def start_server(folder, private):
    command = [sys.executable, "-c", SERVER, folder / "a socket", str(private)]
    environment = os.environ | {"SERVERS": "1", "OMP_NUM_THREADS": "3"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, env=environment, pass_fds=[private], text=True, **pipes)


def run_worker(python, folder):
    (folder / "worker.py").write_text(WORKER)
    environment = os.environ | {"WORKERS": "1", "OMP_NUM_THREADS": "2", "TEST": str(os.getpid())}
    options = {"cwd": folder, "env": environment, "process_group": 0, "capture_output": True, "text": True}
    done = subprocess.run([*python, "worker.py", "a b", "--c"], input="typed", timeout=120, **options)
    assert done.stderr.endswith("ValueError: the end\n")
    return json.loads(done.stdout)


def test_a_fork_is_like_a_new_python_and_one_is_started_once_the_server_has_ended(tmp_path):
    read_end, private = os.pipe()
    with start_server(tmp_path, private) as server:
        os.close(private)
        python = shlex.split(server.stdout.readline())
        assert fork_client.__file__ in python
        with os.fdopen(read_end) as kept_by_nobody:
            assert kept_by_nobody.read() == ""
        first, second = (run_worker(python, tmp_path) for _ in range(2))
        server.stdin.close()
        assert server.stdout.read() == ""  # So the server has ended.
    plain = run_worker(python, tmp_path)
    assert [first[0], second[0], plain[0]] == [True, True, False]
    assert first[1] == second[1] == plain[1]
    assert all(one != other for one, other in zip(first[2], second[2], strict=True))


@pytest.mark.parametrize(
    ("backend", "options", "forks"),
    [
        ("cpu", {"num_cpus": 9, "runtime_env": {"py_executable": None}}, True),
        ("fsdp", {}, False),
        ("cpu", {"address": "auto"}, False),
        ("cpu", {"runtime_env": {"env_vars": {"HF_HOME": "elsewhere"}}}, False),
    ],
)
def test_only_the_cpu_backends_own_plain_ray_forks(monkeypatch, backend, options, forks):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    config = OmegaConf.create({"ray_kwargs": {"ray_init": options}, "trainer": {"nnodes": 1}})
    assert can_fork_workers(backend, config) == forks


def test_a_refused_recipe_leaves_no_driver():
    from verl_agentic.cli.main import main

    before = set(psutil.Process().children())
    assert main(["train", "no_such_recipe"]) == 2
    assert set(psutil.Process().children()) <= before
