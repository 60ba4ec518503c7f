import asyncio
import random

import pytest

from tests.kit.scripted import grow_groups
from tests.tools.helpers import task_with
from tests.workspaces.helpers import as_call, create, keys, write
from verl_agentic import Need, Strategy
from verl_agentic_methods.workspaces.workspace import Workspace

LIST = "find . -mindepth 1 -printf '%p %y %m %l' -type f -printf ' %T@ ' -exec cat {} \\; , -printf '\\n' | sort; pwd"


class ForkEverywhere(Strategy):
    name = "fork_everywhere"

    def needs(self):
        return {Need.FORKS}

    async def grow(self, tree, size):
        (root,) = await tree.finish([tree.start()])
        return [root, *(root.fork(turns=turns) for turns in range(4))]


def test_a_fork_at_any_earlier_turn_has_that_turns_files_and_replays_nothing():
    def script(text, rng):
        return "<answer>.</answer>" if text.count("</bash>") == 3 else "<bash>echo $SRANDOM >> log; cat log</bash>"

    task = task_with(setup="echo $SRANDOM > log", test_command="[ $(wc -l < log) = 4 ]")
    (group,) = grow_groups(script, [task], **keys(strategy=ForkEverywhere()))
    logs = [episode.turns[2].results[0].text.split() for episode in group.episodes]
    shared = [sum(mine == theirs for mine, theirs in zip(log, logs[0], strict=True)) for log in logs]
    assert shared == [4, 1, 2, 3, 4] and [episode.reward for episode in group.episodes] == [1] * 5
    for episode, log in zip(group.episodes, logs, strict=True):
        assert episode.labels["diff"].endswith("".join(f"+{line}\n" for line in log[1:]))


@pytest.mark.parametrize("seed", range(3))
def test_a_copy_equals_the_folder_whatever_was_done(seed, tmp_path):
    """A link that replaces a folder leads to one of the host's, in which nothing may change."""
    rng, names = random.Random(seed), ["a", "b", "a/a", "a/b", "b/a", "'c\nd'", "$'\\377'"]
    write(tmp_path, {"a": "host", "b": "host"})
    forms = ["rm -rf {0}; mkdir {0}", "echo $RANDOM >> {0}", "rm -rf {0}", "mv {0} {1}", "chmod {2} {0}", "mkfifo {0}"]
    forms += [f"rm -rf {{0}}; ln -s {tmp_path} {{0}}", "rm -rf {0}; echo new > {0}", "touch -d 2001-01-01 {0}"]

    def command():
        parts = (rng.choice(forms).format(*rng.sample(names, 2), rng.choice([0, 500, 755])) for _ in range(5))
        return f"({'; '.join(parts)}) >/dev/null 2>&1 < /dev/null".replace("mkfifo", "mkfifo pipe; true")

    async def run():
        session = await Workspace().open(task_with(files={"a/a": "1", "a/b": "2", "b": "3"}), 0)
        for _ in range(4):
            await session.call(as_call(command()))
            copy = await session.copy()
            assert await copy.call(as_call(LIST)) == await session.call(as_call(LIST))
            await copy.close()
        await session.close()

    asyncio.run(run())
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"a": "host", "b": "host"}


def test_a_change_that_keeps_the_size_and_the_time_is_copied_and_old_versions_are_freed():
    async def run():
        session = await Workspace().open(task_with(files={"a": "1"}), 0)
        await session.call(as_call("cp -p a /dev/shm/t; printf 2 > a; touch -r /dev/shm/t a; cd /tmp"))
        for text in "345":
            await session.call(as_call(create("b", text)))
        copy = await session.copy()
        stored = [file.read_text() for file in session.site.base.folder.iterdir() if file.is_file()]
        await session.close()
        result = await copy.call(as_call("pwd; cat /workspace/*"))
        await copy.close()
        return result.text, sorted(text for text in stored if len(text) == 1)

    assert asyncio.run(run()) == ("/tmp\n25", ["2", "5"])
