"""Workspaces: how long a fork of a large repository takes, and that hundreds at once leave nothing behind.

They are kept in the temporary folder, so TMPDIR chooses the file system.
"""

import asyncio
import gc
import os
import random
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

from benchmarks.measure import Figures, ratios, seconds
from benchmarks.survival import adopting_orphans
from verl_agentic import Call, Context, Task
from verl_agentic.conformance.rollout_trial import byte_chat
from verl_agentic.rollout.config import Phase, RolloutOptions
from verl_agentic.rollout.generator import Sample, Sampling
from verl_agentic.rollout.runner import RolloutRunner
from verl_agentic.training.config import TrainingConfig
from verl_agentic_methods.workspaces.workspace import Workspace

FILES, FILE_BYTES, TARGET_SECONDS = 2000, 50_000, 0.2
LIVE, GROUP = 256, 8
PROMPT = [{"role": "user", "content": "Go."}]
COMMANDS = {
    "echo done > result": 1,
    "echo done > result; setsid sleep 600 &": 1,
    "echo done > result; sleep 600": 1,
    "echo done > result; mkdir -p a/b; chmod 0 a/b a; kill -9 -1": 1,
    "echo done > result; head -c 3M /dev/zero > big": 0,
}
"""Each with the reward that it must get. The last passes the disk limit, and is undone."""


def run(repeats: int) -> Figures:
    return {"workspace_fork": asyncio.run(_fork(repeats)), "workspace_leaks": asyncio.run(_leaks(repeats))}


async def _fork(repeats: int) -> dict[str, object]:
    """From asking for a fork until it has answered its first call, against a plain copy of the same files."""
    baseline, ours, cpu = [], [], []
    with tempfile.TemporaryDirectory() as folder:
        source, rng = Path(folder, "repository"), random.Random(0)
        for number in range(FILES):
            (source / str(number // 20)).mkdir(parents=True, exist_ok=True)
            (source / f"{number // 20}/{number}").write_bytes(rng.randbytes(FILE_BYTES))
        parent = await Workspace().open(Task("t", PROMPT, extra={"files": str(source)}), 0)
        await parent.call(Call("bash", {"command": "echo changed > 0/0; rm 0/1"}))
        for _ in range(3 * repeats):
            baseline.append(seconds(lambda: shutil.copytree(source, Path(folder, "copy"))))
            shutil.rmtree(Path(folder, "copy"))
            start, cpu_start = time.perf_counter(), sum(os.times()[:4])
            fork = await parent.copy()
            result = await fork.call(Call("edit", {"command": "view", "path": "0/0"}))
            ours.append(time.perf_counter() - start)
            cpu.append(sum(os.times()[:4]) - cpu_start)
            if "changed" not in str(result):
                raise AssertionError(f"the fork lacks its parent's change: {result}")
            await fork.close()
        await parent.close()
        kind = subprocess.run(["findmnt", "-no", "FSTYPE", "-T", folder], capture_output=True, text=True).stdout
    figure = ratios(baseline, ours) | {"cpu_seconds": statistics.median(cpu)}
    return figure | {"file_system": kind.strip(), "under_target": figure["ours"] < TARGET_SECONDS}


class _Policy:
    """Runs one command, and answers only once every episode has, so that all workspaces are live together."""

    def __init__(self, episodes: int, storage: Path) -> None:
        self._barrier, self._storage, self._calls = asyncio.Barrier(episodes), storage, 0
        self.live = 0

    async def generate(self, prompt: Sequence[int], sampling: Sampling, route: str) -> Sample:
        chat = byte_chat()
        seen = chat.decode(prompt)
        if seen.endswith("undone]</result>"):  # Its workspace has no folder until the next call.
            ids = chat.encode('<edit>{"command": "view", "path": "."}</edit>')
        elif "</result>" in seen:
            if await asyncio.wait_for(self._barrier.wait(), 400) == 0:  # One that has failed never comes.
                self.live = len(list(self._storage.glob("*/*/workspace"))) - len(list(self._storage.glob("*/base")))
            ids = chat.encode("<answer>.</answer>")
        else:
            self._calls += 1
            ids = chat.encode(f"<bash>{list(COMMANDS)[self._calls % len(COMMANDS)]}</bash>")
        return Sample(ids, [-1.0] * len(ids), "stop", [])

    async def score(self, prompt: Sequence[int], continuation: Sequence[int], route: str) -> list[float]:
        raise NotImplementedError


async def _leaks(rounds: int) -> dict[str, object]:
    """It raises if a file, a process or a descriptor is left. The ratio is the memory after a warm-up over the last."""
    process, memory = psutil.Process(), []
    with adopting_orphans(), tempfile.TemporaryDirectory() as folder:
        tool = {"name": "workspace", "storage": folder, "time_limit": 10, "disk_mb": 2, "concurrency": 16}
        keys = {
            "tools": [tool],
            "tool_manager": {"name": "tags", "describe": False},
            "rewards": [{"name": "hidden_tests"}],
        }
        recipe = TrainingConfig.from_keys(keys)
        recipe.rollout = RolloutOptions(2048, 4096, Phase(GROUP))
        async with RolloutRunner(recipe, byte_chat()) as runner:
            descriptors = process.num_fds()
            for episodes in [GROUP, *[LIVE] * rounds]:
                policy = _Policy(episodes, Path(folder))
                columns = ({"files": {"task": str(n)}, "test_command": "cat result"} for n in range(episodes // GROUP))
                tasks = [Task(str(number), PROMPT, extra=extra) for number, extra in enumerate(columns)]
                groups = await runner.grow_all(policy, tasks, Context())
                if causes := {episode.labels["failure"] for group in groups for episode in group.failed}:
                    raise AssertionError(f"episodes failed: {causes}")
                played = [episode for group in groups for episode in group.episodes]
                wrong = [
                    each for each in played if each.reward != COMMANDS[each.turns[0].calls[0].arguments["command"]]
                ]
                if wrong or len(played) != episodes or policy.live != episodes:
                    raise AssertionError(f"{len(played)} played, {policy.live} were live, {len(wrong)} scored wrongly")
                del groups, played
                gc.collect()
                left = [*Path(folder).iterdir(), *process.children(recursive=True)]
                if left or process.num_fds() != descriptors:
                    raise AssertionError(f"left behind: {left[:5]}, and {process.num_fds() - descriptors} descriptors")
                memory.append(process.memory_info().rss / 2**20)
    return ratios(memory[:1], memory[-1:], "MB") | {"live": LIVE, "rounds": rounds}
