import asyncio
import json
import subprocess

from tests.kit.scripted import in_order, limits, play
from tests.tools.helpers import task_with
from verl_agentic import Call
from verl_agentic_methods.workspaces.workspace import Workspace

BUGGY, FIXED = "def add(a, b):\n    return a - b\n", "def add(a, b):\n    return a + b\n"
FIX = "sed -i 's/a - b/a + b/' calc.py"
PYTEST = "from calc import add\n\n\ndef test_add():\n    assert add(2, 3) == 5\n"
CALC = {"files": {"calc.py": BUGGY}, "tests": {"tests/test_calc.py": PYTEST}}


def as_call(step):
    """Text is a command, and a mapping is the editor's arguments."""
    return Call("bash", {"command": step}) if isinstance(step, str) else Call("edit", step)


def session_results(*steps, tool=None, **columns):
    async def run():
        session = await Workspace(**tool or {}).open(task_with(**columns), 0)
        try:
            return [await session.call(as_call(step)) for step in steps]
        finally:
            await session.close()

    return asyncio.run(run())


def outputs(*steps, **keys):
    return [result.text for result in session_results(*steps, **keys)]


def turn(step):
    return f"<bash>{step}</bash>" if isinstance(step, str) else f"<edit>{json.dumps(step)}</edit>"


def keys(tool=None, verifier=None, **more):
    return {
        "tools": [{"name": "workspace", "retries": 0, **(tool or {})}],
        "rewards": [{"name": "hidden_tests", **(verifier or {})}],
        "tool_manager": {"name": "tags", "describe": False},
        **more,
    }


def solve(*steps, task=None, tool=None, verifier=None, **columns):
    """The episode of a model that takes these steps, scored by the hidden tests."""
    script = in_order(*map(turn, steps), "<answer>Done.</answer>")
    tasks = [task or task_with(**columns)]
    return play(script, tasks=tasks, options=limits(30_000, 40_000), **keys(tool, verifier, max_turns=len(steps) + 1))


def reward(*steps, **keys):
    episode = solve(*steps, **keys)
    assert not episode.labels.keys() & {"failure", "error"}, episode.labels
    return episode.reward


def create(path, text):
    return {"command": "create", "path": path, "file_text": text}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return str(folder)


def git(folder, *arguments):
    command = ["git", "-C", folder, "-c", "user.name=A", "-c", "user.email=a@example.com", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def commit(folder, files):
    write(folder, files)
    git(folder, "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "A change")
    return git(folder, "rev-parse", "HEAD").strip()
