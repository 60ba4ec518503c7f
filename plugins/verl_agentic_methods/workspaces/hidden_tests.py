import json
import math
import os
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from pydantic import PositiveFloat, PositiveInt

from verl_agentic import Environment, Episode, InputError, Setup, Task, Verifier
from verl_agentic_methods._shared.parameters import check_time_limit
from verl_agentic_methods._shared.tasks import question_of
from verl_agentic_methods.sandbox.bubblewrap import Mount
from verl_agentic_methods.workspaces import _swe_bench
from verl_agentic_methods.workspaces._diff import is_noise, unified_diff
from verl_agentic_methods.workspaces._files import Blob, Checkout, in_thread, remove, within, write_files
from verl_agentic_methods.workspaces._protection import Protection
from verl_agentic_methods.workspaces._site import Site, copy_readable, scripts_in
from verl_agentic_methods.workspaces._spec import CONTROL, HOME, LOGS, TESTS, Spec, cell
from verl_agentic_methods.workspaces.workspace import Workspace, WorkspaceSession

_GUARD, _REWARDS = f"{CONTROL}/guard", f"{LOGS}/verifier"
_TEST_FILE = re.compile(r"(.*/)?(test_[^/]*|[^/]*_test|tests?)\.py")
_DOWNLOADS = re.compile(r"^[^#\n]*\b(apt(-get)? +(update|install)|curl [^\n]*https://)", re.MULTILINE)
_TIME_LIMIT, _SHOWN_CHARS, _SHOWN_PATHS, _REWARD_BYTES = 600.0, 2000, 20, 2**16


class HiddenTests(Verifier):
    """1 if the task's tests pass on the files that the model left in its `workspace`, else 0.

    They run in a new sandbox or container, on a fresh copy with the model's changes, except those to tests, to what
    Python and pytest load unasked (conftest.py, sitecustomize, configuration, a module named like a standard one), to
    .git and to the home folder, and links that lead to the tests. pytest, unittest and hidden Python scripts must end
    by themselves: code that exits, skips a test or writes the reward file gains nothing.

    The model's code still runs beside the tests. Code that is written to read them then, or to patch their runner, can
    pass, and other runners are judged by their exit status alone. `unit_tests` keeps the two apart.

    A task's columns:
      tests            a mapping from paths in the working folder to their text, or a folder, which is seen at /tests
      test_command     passes if it exits with 0. By default, pytest runs `tests`. Put what it runs into `tests`
      reward_files     names in /logs/verifier, of which the first that it wrote holds the score, as in Harbor
      protect          globs of further paths whose changes the tests don't get, and `editable` of exceptions
      test_env, test_time_limit, test_image, test_dockerfile   where the tests' differ from the workspace's

    It labels the episode with its `diff`, the end of the `test_output`, and any `ignored_changes`.
    """

    name = "hidden_tests"

    time_limit: PositiveFloat | None = None
    """Seconds after which the tests have failed. By default the task's `test_time_limit`, or 600."""
    concurrency: PositiveInt | None = None
    """The most episodes tested at once in a rollout worker. By default, one for each core."""
    timeout: PositiveFloat = 86400.0
    """Seconds for the tests with their set-up and copying, after which the episode is left out."""

    def max_concurrency(self) -> int:
        return self.concurrency or os.cpu_count() or 1

    def timeout_is_failure(self) -> bool:
        return True

    def gives(self) -> set[str]:
        return {"diff"}

    def check(self, setup: Setup) -> None:
        workspace = next((plugin for plugin in setup.plugins if isinstance(plugin, Workspace)), None)
        if workspace is None:
            raise ValueError("it tests a workspace, so agentic.tools must list `workspace`")
        for task in setup.tasks:
            try:
                spec = workspace.spec(task)
            except InputError:  # The workspace says so itself.
                return
            try:
                _command(spec)
                check_time_limit(self._time_limit(spec), self.timeout)
                if "tests" not in workspace.network and _DOWNLOADS.search(_script(spec)):
                    raise ValueError("its test.sh downloads packages. Put them in its image, or set network: [tests]")
            except (InputError, ValueError) as error:
                raise ValueError(f"task {task.id}: {error}") from None

    async def verify(self, episode: Episode, task: Task, environment: Environment) -> float:  # type: ignore[override]
        session = await environment.session(Workspace.name)
        assert isinstance(session, WorkspaceSession)
        site, changes, spec = session.site, session.changes, session.site.spec
        is_swe_bench = _swe_bench.is_row(task)
        names = _swe_bench.paths_in(cell(task, "test_patch")) if is_swe_bench else []
        hidden = {f"{site.workdir}/{name}" for name in (*names, *(spec.tests if isinstance(spec.tests, dict) else ()))}
        allowed = await in_thread(Protection(site, changes, hidden, question_of(task)).allowed)
        episode.labels["diff"] = await in_thread(unified_diff, site.base, changes, site.workdir)
        ignored = [path for path in changes.keys() - allowed.keys() if not (is_noise(path) or within(path, HOME))]
        episode.labels["ignored_changes"] = [ascii(path)[1:-1] for path in sorted(ignored)[:_SHOWN_PATHS]]

        checkout, folder, time_limit = Checkout(site.base, allowed), site.base.new_path(), self._time_limit(spec)
        try:
            mounts = await in_thread(_lay_out, site, checkout, folder, sorted(hidden), not is_swe_bench)
            command = f"export PYTHONPATH={_GUARD}${{PYTHONPATH:+:$PYTHONPATH}}\n"
            command += _command(spec) if is_swe_bench else _guarded(_command(spec))  # Its script holds a patch.
            outcome = await site.run("tests", command, checkout.root, time_limit, mounts, spec.test_env)
            limit = site.limit_passed(outcome, time_limit)
            episode.labels["test_output"] = (outcome.output + (f"\n[{limit}]" if limit else ""))[-_SHOWN_CHARS:]
            if limit:
                return 0.0
            if is_swe_bench:
                return float(await in_thread(_swe_bench.is_resolved, task, outcome.output))
            return _reward(folder / "verifier", spec.reward_files) if spec.reward_files else float(outcome.end == "ok")
        finally:
            await in_thread(remove, checkout.root, folder)

    def _time_limit(self, spec: Spec) -> float:
        return self.time_limit or spec.test_time_limit or _TIME_LIMIT


def _command(spec: Spec) -> str:
    if spec.test_command:
        return spec.test_command
    if not spec.tests:
        raise InputError("it has neither `tests` nor a `test_command`")
    if isinstance(spec.tests, str):
        names = [f"{TESTS}/{file.relative_to(spec.tests)}" for file in sorted(Path(spec.tests).rglob("*.py"))]
    else:
        names = [f"./{name}" for name in spec.tests]
    if not (files := list(filter(_TEST_FILE.fullmatch, names))):
        raise InputError("none of its `tests` is named test_*.py, for pytest to run, and it has no `test_command`")
    return f"python3 -m pytest -q -x -p no:cacheprovider {shlex.join(files)}"


def _guarded(script: str) -> str:
    """A script that sets Python's path would drop our guard from it."""
    return re.sub(r"\bPYTHONPATH=", f"PYTHONPATH={_GUARD}:", script)


def _script(spec: Spec) -> str:
    """The text of `test.sh`, if a folder of tests has one."""
    file = Path(spec.tests, "test.sh") if isinstance(spec.tests, str) else None
    return file.read_text(errors="replace") if file and file.is_file() else ""


def _lay_out(site: Site, checkout: Checkout, folder: Path, hidden: list[str], refuses_skips: bool) -> list[Mount]:
    """Makes the tests' copy of the workspace, and in `folder` what else they see."""
    spec = site.spec
    checkout.create(tracked=False)
    mounts = [Mount(folder / "guard", _GUARD, writable=False)]
    mounts += [Mount(folder / name, f"{LOGS}/{name}") for name in ("verifier", "artifacts")]
    for mount in mounts:
        mount.source.mkdir(parents=True)
        mount.source.chmod(0o755)
        site.base.give(mount.source)
    if isinstance(spec.tests, str):
        copy_readable(Path(spec.tests), folder / "tests")
        for script in scripts_in(folder / "tests"):
            script.write_bytes(os.fsencode(_guarded(os.fsdecode(script.read_bytes()))))
        mounts.append(Mount(folder / "tests", TESTS, writable=False))
    else:
        texts = {name: _guarded(text) if name.endswith(".sh") else text for name, text in spec.tests.items()}
        write_files(site.base, checkout.root, {f"{site.workdir}/{name}": text for name, text in texts.items()})
    in_python = isinstance(spec.tests, str) and any(
        b"reward" in file.read_bytes().lower() for file in (folder / "tests").rglob("*.py") if file.is_file()
    )
    settings = {
        "hidden": hidden,
        "changed": [path for path, entry in checkout.changes.items() if entry and isinstance(entry.content, Blob)],
        "refuses_skips": refuses_skips,  # SWE-bench names the tests that must pass.
        # A reward that the tests write from Python cannot be told from one that the model's code writes.
        "rewards": [] if in_python or not _script(spec) else [f"{_REWARDS}/{name}" for name in spec.reward_files],
    }
    (folder / "guard/settings.json").write_text(json.dumps(settings))
    shutil.copyfile(Path(__file__).with_name("_guard") / "sitecustomize.py", folder / "guard/sitecustomize.py")
    for file in (folder / "guard").iterdir():
        file.chmod(0o644)
    return mounts


def _reward(folder: Path, names: Sequence[str]) -> float:
    """The number in the first of these files. The model's code can have kept them from being written, so none is 0."""
    folder.chmod(0o700)
    for file in (folder / Path(name).name for name in names):
        if not os.path.lexists(file):
            continue
        if file.is_symlink() or not file.is_file() or file.stat().st_size > _REWARD_BYTES:
            return 0.0
        text = file.read_text(errors="replace")
        try:
            value = json.loads(text) if file.suffix == ".json" else text
            if isinstance(value, dict):
                (value,) = [value["reward"]] if "reward" in value else value.values()
            if math.isfinite(reward := float(value)):
                return reward
        except (ValueError, TypeError):
            pass
        raise ValueError(f"{file.name} must hold a number, or an object with one or with `reward`, not {text!r:.80}")
    return 0.0
