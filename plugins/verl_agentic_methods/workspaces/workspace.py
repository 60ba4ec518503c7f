from __future__ import annotations

import asyncio
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

from pydantic import DirectoryPath, Field, PositiveFloat, PositiveInt

from verl_agentic import (
    Call,
    CallError,
    InfrastructureError,
    InputError,
    Result,
    Setup,
    Task,
    Tool,
    ToolSession,
    ToolSpec,
    TypedFunction,
)
from verl_agentic_methods._shared.calls import text_of, text_spec
from verl_agentic_methods._shared.parameters import check_time_limit
from verl_agentic_methods.workspaces import _swe_bench
from verl_agentic_methods.workspaces._dockerfile import without_image
from verl_agentic_methods.workspaces._editor import Editor, edit
from verl_agentic_methods.workspaces._engines import Engine, EngineName, Job
from verl_agentic_methods.workspaces._files import (
    MB,
    Base,
    Changes,
    Checkout,
    LimitError,
    in_thread,
    remove,
    remove_abandoned,
    to_the_end,
)
from verl_agentic_methods.workspaces._site import Site, Stage
from verl_agentic_methods.workspaces._spec import Spec, given_columns, read_spec

_BASH = text_spec(
    "bash",
    "Runs a shell command in the workspace and returns what it prints. Files, the current folder and exported "
    "variables persist. Background processes don't.",
    "command",
)


class Workspace(Tool):
    """A shell, `bash`, and a file editor, `edit`, on each episode's own copy of its task's files.

    Each command has a new sandbox or container, so files outlast it, even after a timeout, and processes don't. Only
    the working folder, /tmp and the home folder can be written. A fork copies the files and replays nothing.

    A task's columns, all optional, of which `hidden_tests` lists more:
      files         a folder, or a mapping from paths to their text
      repo, commit  a git repository's folder or URL, and the commit to check out
      setup         commands that run first, once for all the episodes that are open together
      keep_history  whether .git keeps more than the present commit, and so perhaps the fix
      image         the container's image, which needs bash and GNU's coreutils, or a `dockerfile` to build
      workdir       where the files are: by default the image's working folder (Apptainer has none), or /workspace
      folders       further folders that can be written, such as /etc, which start as the image has them
      env           variables. A value may hold $PATH

    It also reads SWE-bench's rows, and the rows that Harbor's task folders are read as.
    """

    name = "workspace"

    engine: EngineName | None = None
    """What runs commands. By default the sandbox, which refuses a task with an image unless it is named here.

    It then follows a Dockerfile's WORKDIR, ENV, COPY and RUN, with this machine's programs in place of the image's.
    """
    editor: bool = True
    """Whether to offer `edit` beside `bash`."""
    columns: dict[str, Any] = {}  # noqa: RUF012
    """Values for every task, in place of its own, such as `{image: python:3.12, keep_history: false}`."""
    root: DirectoryPath | None = None
    """Where the columns' relative paths start. For SWE-bench's rows in the sandbox, it holds clones as OWNER/NAME."""
    storage: DirectoryPath | None = None
    """Where workspaces are kept: by default the temporary folder. On XFS or Btrfs, copies share their blocks."""
    network: list[Stage] = []  # noqa: RUF012
    """Which of `setup`, `model` and `tests` have the network. In the sandbox and Apptainer that is this machine's."""
    time_limit: PositiveFloat = 60.0
    """Seconds after which a command is stopped, and the model is shown what it had printed."""
    setup_time_limit: PositiveFloat = 1200.0
    """Seconds for each set-up command, and to pull or build an image."""
    disk_mb: PositiveInt = 1024
    """By how much the files may grow. A command that passes it is stopped and undone. It is measured at intervals."""
    memory_mb: int = Field(2048, ge=64)
    """The memory of a command's processes together."""
    max_processes: int = Field(256, ge=8)
    """The most processes and threads of a command."""
    max_output_bytes: PositiveInt = 16 * MB
    """A command that prints more is stopped."""
    timeout: PositiveFloat = 3600.0
    """Seconds for all of a task's set-up, or for a call with its copying, after which the episode is left out."""

    def forks(self) -> Literal["copy"]:
        return "copy"

    def timeout_is_failure(self) -> bool:
        return True

    def check(self, setup: Setup) -> None:
        check_time_limit(self.time_limit, self.timeout)
        if unknown := sorted(self.columns.keys() - Spec.model_fields.keys()):
            raise ValueError(f"`columns` has '{unknown[0]}'. A workspace's are: {', '.join(Spec.model_fields)}")
        for task in setup.tasks:
            try:
                self.spec(task)
            except InputError as error:
                raise ValueError(f"task {task.id}: {error}") from None
        if self._engine.name == "sandbox":  # Where a recipe is checked, a cluster's engine need not be installed.
            with ThreadPoolExecutor(1) as thread:  # The caller may have an event loop running.
                thread.submit(asyncio.run, self._try_engine()).result()

    def spec(self, task: Task) -> Spec:
        """What the task's columns ask for. It raises InputError if this engine cannot give that."""
        given, name = given_columns(task) | self.columns, self._engine.name
        if _swe_bench.is_row(task):
            given = _swe_bench.columns(task, given, in_container=name != "sandbox")
        spec = read_spec(given, self.root)
        if self.engine is None and (spec.image or spec.dockerfile):
            engines = "docker, podman or apptainer, or to sandbox to do without the image"
            raise InputError(f"it has a container image. Set the workspace's engine to {engines}")
        if name != "sandbox" and not (spec.image or spec.dockerfile):
            raise InputError(f"it has no `image` for {name}. To give all tasks one, set columns: {{image: NAME}}")
        unbuilt = (spec.dockerfile and not spec.image) or (spec.test_dockerfile and not spec.test_image)
        if name == "apptainer" and unbuilt:
            raise InputError("Apptainer cannot build its Dockerfile. Build the image, and name it")
        return read_spec(given | without_image(spec), self.root) if name == "sandbox" and spec.dockerfile else spec

    async def setup(self) -> list[ToolSpec]:
        await self._try_engine()
        await in_thread(remove_abandoned, self.storage)
        return [_BASH, self._edit.spec] if self.editor else [_BASH]

    async def open(self, task: Task, seed: int) -> ToolSession:
        spec = self.spec(task)
        key = spec.model_dump_json()
        shared = self._sites.get(key)
        if shared is None or shared.has_failed:
            parent = self.storage and self.storage.absolute()
            site = Site(spec, self._engine, Base(parent, self._engine.owner), self.disk_mb * MB, self.network)
            shared = self._sites[key] = _SharedSite(site, asyncio.create_task(site.prepare(self.setup_time_limit)), key)
        session = WorkspaceSession(self, shared, {})
        try:
            await asyncio.shield(shared.preparing)
        except BaseException:
            await session.close()
            raise
        return session

    async def _try_engine(self) -> None:
        name = self._engine.name
        if name != "sandbox":
            if not shutil.which(name):
                raise ValueError(f"{name} is not installed")
            return
        try:
            outcome = await self._engine.run(Job("true", [], 60))
            if outcome.end != "ok":
                raise InfrastructureError(outcome.output.strip())
        except InfrastructureError as error:
            needs = "It needs Linux, bubblewrap 0.7 or later and user namespaces"
            raise ValueError(f"{error}. {needs}. Or set the engine to docker, podman or apptainer") from None

    @cached_property
    def _engine(self) -> Engine:
        return Engine(self.engine or "sandbox", self.memory_mb, self.max_processes, self.max_output_bytes)

    @cached_property
    def _edit(self) -> TypedFunction:
        return TypedFunction(edit)

    @cached_property
    def _sites(self) -> dict[str, _SharedSite]:
        return {}


@dataclass
class _SharedSite:
    site: Site
    preparing: asyncio.Task[None]
    key: str
    sessions: int = 0

    @property
    def has_failed(self) -> bool:
        return self.preparing.done() and self.preparing.exception() is not None


class WorkspaceSession(ToolSession):
    """An episode's changes to its task's files. It gets a folder at its first call, so a copy costs nothing."""

    def __init__(self, tool: Workspace, shared: _SharedSite, changes: Changes) -> None:
        self.site, self.changes = shared.site, changes
        self._tool, self._shared = tool, shared
        self._checkout: Checkout | None = None
        self._closed = False
        shared.sessions += 1

    async def call(self, call: Call) -> Result:
        if call.name == "bash":
            work = partial(self._bash, text_of(call, _BASH))
        else:
            work = partial(self._edit, json.loads(str(await self._tool._edit.call(call.arguments))))
        try:
            if self._checkout is None:
                self._checkout = Checkout(self.site.base, self.changes)
                await in_thread(self._checkout.create)
            return await work(self._checkout)
        except (InfrastructureError, asyncio.CancelledError):
            await self._discard()
            raise

    async def copy(self) -> ToolSession:
        return WorkspaceSession(self._tool, self._shared, self.changes)

    async def close(self) -> None:
        if not self._closed:
            self._closed = True
            await to_the_end(self._release())

    async def _bash(self, command: str, checkout: Checkout) -> Result:
        outcome = await self.site.run("model", command, checkout.root, self._tool.time_limit)
        limit = self.site.limit_passed(outcome, self._tool.time_limit)
        if outcome.end == "disk":
            return await self._undo(outcome.output, str(limit))
        text = f"{outcome.output.rstrip()}\n[{limit}]".lstrip("\n") if limit else outcome.output.rstrip()
        status: Any = {"ok": "ok", "time": "timeout"}.get(outcome.end, "error")
        return await self._record(checkout, Result(text, status, truncated=outcome.end == "output"))

    async def _edit(self, arguments: dict[str, Any], checkout: Checkout) -> Result:
        try:
            result = Result(await in_thread(partial(Editor(self.site, checkout.root).run, **arguments)))
        except CallError as error:  # It may have made folders.
            result = Result(f"Error: {error}", "error")
        return result if arguments["command"] == "view" else await self._record(checkout, result)

    async def _record(self, checkout: Checkout, result: Result) -> Result:
        try:
            self.changes = await in_thread(checkout.record, self.site.disk_bytes)
        except LimitError as error:
            return await self._undo(result.text, str(error))
        return result

    async def _undo(self, output: str, cause: str) -> Result:
        await self._discard()
        return Result(f"{output.rstrip()}\n[{cause}. This call's changes were undone]".lstrip("\n"), "error")

    async def _discard(self) -> None:
        checkout, self._checkout = self._checkout, None
        if checkout:
            await in_thread(remove, checkout.root)

    async def _release(self) -> None:
        shared = self._shared
        try:
            await self._discard()
        finally:
            self.changes = {}
            shared.sessions -= 1
            if not shared.sessions:
                if self._tool._sites.get(shared.key) is shared:
                    del self._tool._sites[shared.key]
                shared.preparing.cancel()
                await asyncio.gather(shared.preparing, return_exceptions=True)
                await in_thread(shared.site.base.delete)
