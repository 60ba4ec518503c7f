"""A task's workspace in one rollout worker: it is set up once, and all the task's open episodes share that."""

from __future__ import annotations

import os
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from verl_agentic import InfrastructureError
from verl_agentic_methods.sandbox.bubblewrap import Mount
from verl_agentic_methods.workspaces import _files
from verl_agentic_methods.workspaces._dockerfile import CONTEXT
from verl_agentic_methods.workspaces._engines import Engine, Job, Outcome, client
from verl_agentic_methods.workspaces._files import MB, Base, LimitError, host, in_thread, on_host, within
from verl_agentic_methods.workspaces._spec import CONTROL, HOME, Spec

Stage = Literal["setup", "model", "tests"]

_WORKDIR = "/workspace"
_VARIABLES = {"HOME": HOME, "TMPDIR": "/tmp", "PYTHONDONTWRITEBYTECODE": "1", "PAGER": "cat"}
# As the model's shell exits, it writes the commands that restore its state. Forks get them with the other files.
_KEEP_SHELL = (
    f"[ -f {HOME}/.shell ] && . {HOME}/.shell 2>/dev/null; "
    """trap '{ set +eux; { export -p; declare -f; printf "cd %q\\n" "$PWD"; }"""
    f" > {HOME}/.shell; }} 2>/dev/null' EXIT"
)
# A new .git with only the present commit, and the task's, which test scripts check files out of. Versions that are
# worked out from the nearest tag stay about right.
_DROP_HISTORY = """
cd "$FOLDER"; command -v git >/dev/null || exec rm -rf .git
git rev-parse --git-dir >/dev/null; head=$(git rev-parse -q --verify HEAD) || exit 0
kept="$head $(git rev-parse -q --verify "$COMMIT^{commit}" || true)"
tag=$(git describe --tags --abbrev=0 2>/dev/null || true); branch=$(git symbolic-ref -q HEAD || echo refs/heads/main)
new=$(mktemp -d "$PWD/.git-XXXXXX"); git init -q --template= "$new"
git rev-list --objects --no-walk $kept | git pack-objects -q --threads=1 "$new/.git/objects/pack/pack"
printf '%s\\n' $kept | sort -u > "$new/.git/shallow"
for part in modules info/exclude; do [ ! -e .git/$part ] || cp -a --parents .git/$part "$new"; done
rm -rf .git; mv "$new/.git" .; rmdir "$new"
git symbolic-ref HEAD "$branch"; git update-ref --no-create-reflog HEAD "$head"; git reset -q
git config user.name agent; git config user.email agent@sandbox
[ -z "$tag" ] || git tag "$tag"
"""
_HAS_PYTEST = """python3 -c "import importlib.util as u; assert u.find_spec('pytest')" 2>/dev/null ||
{ echo "The tests need pytest, which python3 lacks. Install it, or give a test_command."; exit 1; }"""


@dataclass
class Site:
    spec: Spec
    engine: Engine
    base: Base
    disk_bytes: int
    network: Collection[Stage]
    image: str | None = None
    test_image: str | None = None
    workdir: str = _WORKDIR
    folders: list[str] = field(default_factory=list)
    """Those whose files last. None lies within another."""

    async def prepare(self, time_limit: float) -> None:
        """Fills the base: from the image, the repository and the files, and then by the set-up commands."""
        spec, base = self.spec, self.base
        self.image = await self.engine.image(spec.image, spec.dockerfile, time_limit)
        self.test_image = await self.engine.image(spec.test_image, spec.test_dockerfile, time_limit)
        self.workdir = spec.workdir or await self._images_workdir(time_limit) or _WORKDIR
        wanted = {self.workdir, "/tmp", HOME, *spec.folders}
        self.folders = sorted(path for path in wanted if not any(within(path, other) for other in wanted - {path}))
        for path in wanted:
            on_host(base.root, path).mkdir(parents=True, exist_ok=True)
        if self.image:
            quoted = shlex.join(path for path in self.folders if path != "/tmp")
            copy = f"cp -RP --preserve=mode,timestamps $folder/. {CONTROL}$folder"
            script = f"IFS=; for folder in {quoted}; do [ ! -d $folder ] || {copy} || exit; done"
            await self._require(
                "copying from the image", Job(script, [Mount(base.root, CONTROL)], time_limit, self.image)
            )
        if self.test_image:  # Pulling it must not take the tests' time.
            await self._require("starting the tests' image", Job("true", [], time_limit, self.test_image))
        work = on_host(base.root, self.workdir)
        if spec.repo:
            await self._fetch(work, time_limit)
        await in_thread(self._add_files, work)
        for command in spec.setup:
            await self._set_up(f"the set-up command `{command[:200]}`", command, time_limit)
        for folder in [] if spec.keep_history else await in_thread(_repositories, work):
            variables = {"FOLDER": folder, "COMMIT": spec.commit or "HEAD"}
            await self._set_up("removing git's history", _DROP_HISTORY, time_limit, variables)
        if spec.tests and not spec.test_command and not self.test_image:
            await self._set_up("looking for pytest", _HAS_PYTEST, time_limit)
        try:
            await in_thread(base.scan)
        except LimitError as error:
            raise InfrastructureError(str(error)) from None

    async def run(
        self,
        stage: Stage,
        command: str,
        root: Path,
        time_limit: float,
        mounts: Sequence[Mount] = (),
        variables: Mapping[str, str] | None = None,
    ) -> Outcome:
        """Runs a command in the working folder, with the files in `root`."""
        allowed = self.base.size + self.disk_bytes
        exports = {**_VARIABLES, **self.spec.env, **(variables or {})}
        lines = [f"ulimit -c 0 -f {allowed // 1024 + 1024}"]
        lines += [f"export {name}={_quoted(value)}" for name, value in exports.items()]
        lines += [f"cd {shlex.quote(self.workdir)}", {"setup": "set -e", "model": _KEEP_SHELL, "tests": ":"}[stage]]
        file = self.base.new_path()  # An argument could not be as long as a command may be.
        mounts = [*(Mount(on_host(root, path), path) for path in self.folders), *mounts]
        measured = [root, *(mount.source for mount in mounts[len(self.folders) :] if mount.writable)]
        job = Job(
            "; ".join([*lines, f'eval "$(<{CONTROL}/command)"']),
            [*mounts, Mount(file, f"{CONTROL}/command", writable=False)],
            time_limit,
            image=(stage == "tests" and self.test_image) or self.image,
            network=stage in self.network,
            writable_image=stage == "tests",
            too_large=lambda: sum(map(_files.disk_used, measured)) > allowed + MB,
        )
        try:
            await in_thread(_write_command, file, command)
            return await self.engine.run(job)
        finally:
            file.unlink(missing_ok=True)

    def limit_passed(self, outcome: Outcome, time_limit: float) -> str | None:
        return {
            "time": f"Stopped after {time_limit:g} s",
            "output": f"Stopped after {self.engine.max_output_bytes} bytes of output",
            "disk": _files.disk_message(self.disk_bytes),
        }.get(outcome.end)

    async def _images_workdir(self, time_limit: float) -> str | None:
        if not self.image:
            return None
        found = (await self._require("starting the image", Job("pwd", [], time_limit, self.image))).strip()
        return None if found == "/" else found

    async def _fetch(self, work: Path, time_limit: float) -> None:
        assert self.spec.repo
        git = ["git", "-C", str(work), "-c", "core.hooksPath=/dev/null", "-c", "core.autocrlf=false"]
        depth = [] if self.spec.keep_history else ["--depth=1"]
        if any(work.iterdir()):
            raise InfrastructureError(f"the image has files in {self.workdir}, where the task's `repo` would go")
        await client([*git, "init", "--quiet", "--template="], time_limit)
        await client([*git, "fetch", "--quiet", *depth, "--", self.spec.repo, await self._commit()], time_limit)
        await client([*git, "checkout", "--quiet", "-B", "main", "FETCH_HEAD"], time_limit)

    async def _commit(self) -> str:
        """Only a repository on this machine can say what a short hash or `HEAD~1` stands for."""
        repo, commit = str(self.spec.repo), self.spec.commit or "HEAD"
        if not Path(repo).is_dir():
            return commit
        found = await client(
            ["git", "-C", repo, "rev-parse", "--verify", "--end-of-options", f"{commit}^{{commit}}"], 60
        )
        return found.strip()

    def _add_files(self, work: Path) -> None:
        files, base = self.spec.files, self.base
        if isinstance(files, str):
            host(
                "cp", "-RP", "--preserve=mode,timestamps", "--reflink=auto", "--remove-destination", f"{files}/.", work
            )
            host("chmod", "-R", "u+rwX", work)  # The task's own copy may be read-only.
        else:
            _files.write_files(base, base.root, {f"{self.workdir}/{path}": text for path, text in files.items()})
        if base.owner is not None:
            host("chown", "-hR", f"{base.owner}:{base.owner}", base.root)
        base.size = _files.disk_used(base.root)

    async def _set_up(
        self, what: str, command: str, time_limit: float, variables: Mapping[str, str] | None = None
    ) -> None:
        context = self.spec.dockerfile if self.engine.name == "sandbox" else None
        copy = self.base.folder / "context"
        if context and not copy.exists():
            await in_thread(copy_readable, Path(context).parent, copy)
        mounts = [Mount(copy, CONTEXT, writable=False)] if context else []
        outcome = await self.run("setup", command, self.base.root, time_limit, mounts, variables)
        self._check(what, outcome, time_limit)

    async def _require(self, what: str, job: Job) -> str:
        self._check(what, outcome := await self.engine.run(job), job.time_limit)
        return outcome.output

    def _check(self, what: str, outcome: Outcome, time_limit: float) -> None:
        if outcome.end != "ok":
            cause = f"{outcome.output.strip()[-500:]} {self.limit_passed(outcome, time_limit) or ''}"
            raise InfrastructureError(f"{what} failed: {cause.strip()}")


def copy_readable(source: Path, target: Path) -> None:
    """Copies a folder for whichever user commands run as. Its scripts run even if they were saved on Windows."""
    host("cp", "-RP", "--preserve=mode,timestamps", "--reflink=auto", f"{source}/.", target)
    host("chmod", "-R", "u+w,a+rX", target)
    for script in scripts_in(target):
        script.write_bytes(script.read_bytes().removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n"))
        script.chmod(0o755)


def scripts_in(folder: Path) -> list[Path]:
    return [file for file in folder.rglob("*.sh") if file.is_file() and not file.is_symlink()]


def _repositories(folder: Path) -> list[str]:
    """Those in the folder or below it, by their relative paths."""
    found = host("find", folder, "-name", ".git", "-type", "d", "-prune", "-printf", r"./%P\0")
    return [os.fsdecode(path).removesuffix(".git") for path in found.split(b"\0")[:-1]]


def _write_command(file: Path, command: str) -> None:
    file.write_bytes(command.encode(errors="replace"))
    file.chmod(0o644)


def _quoted(value: str) -> str:
    """The value as it is, but for `$PATH`."""
    return shlex.quote(value).replace("${PATH}", "$PATH").replace("$PATH", "'\"$PATH\"'")
