"""A simple Dockerfile as set-up commands, for running its task in the sandbox, without the image."""

import json
import posixpath
import re
import shlex
from pathlib import Path

from verl_agentic import InputError
from verl_agentic_methods.workspaces._spec import CONTROL, Spec

CONTEXT = f"{CONTROL}/context"
"""Where set-up commands see the Dockerfile's folder."""
_WITHOUT_EFFECT = ("FROM", "CMD", "ENTRYPOINT", "EXPOSE", "LABEL", "MAINTAINER", "USER", "HEALTHCHECK", "VOLUME")


def without_image(spec: Spec) -> dict[str, object]:
    """The columns that stand for the Dockerfile's WORKDIR, ENV, COPY and RUN."""
    assert spec.dockerfile
    text = Path(spec.dockerfile).read_text("utf-8-sig", errors="replace")
    text = re.sub(r"\\[ \t]*\n", "", re.sub(r"(?m)^\s*#.*\n?", "", text))
    folder, folders, commands = "/", list(spec.folders), []
    variables: dict[str, str] = {}
    for line in filter(str.strip, text.splitlines()):
        word, rest = (*line.split(None, 1), "")[:2]
        word, rest = word.upper(), rest.strip()
        try:
            if word == "WORKDIR" and "$" not in rest:
                folders.append(folder := _path(folder, rest.strip("\"'")))
            elif word == "ENV" and "$" not in re.sub(r"\$PATH|\$\{PATH\}", "", rest):
                pairs = shlex.split(rest) if "=" in rest.split()[0] else ["=".join(rest.split(None, 1))]
                variables |= dict(pair.split("=", 1) for pair in pairs)
            elif word == "RUN" and not rest.startswith("--"):
                command = shlex.join(json.loads(rest)) if rest.startswith('["') else rest
                commands.append(f"cd {shlex.quote(folder)}; set +e; {command}")
            elif word == "COPY" and not rest.startswith(("--", "<<")) and "$" not in rest:
                *sources, target = json.loads(rest) if rest.startswith("[") else shlex.split(rest)
                for source in sources:
                    made, command = _copy(Path(spec.dockerfile).parent, source, _path(folder, target), target)
                    folders.append(made)
                    commands.append(command)
            elif word not in _WITHOUT_EFFECT:
                raise ValueError
        except (ValueError, IndexError):
            cause = f"the sandbox cannot follow `{line.strip()[:100]}` in {spec.dockerfile}"
            raise InputError(f"{cause}. Set the workspace's engine to docker or podman") from None
    workdir = spec.workdir or (folder if folder != "/" else None)
    return {"workdir": workdir, "folders": folders, "env": variables | spec.env, "setup": [*commands, *spec.setup]}


def _path(folder: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(folder, path))


def _copy(context: Path, source: str, target: str, written: str) -> tuple[str, str]:
    """The folder that it copies into, and the command. Of a folder, COPY takes the contents."""
    source = posixpath.normpath(source).lstrip("/") or "."
    matches = [context / source] if (context / source).exists() else sorted(context.glob(source))
    if not matches:
        raise InputError(f"{context} has no '{source}' for its Dockerfile to copy")
    is_folder = written.endswith(("/", ".")) or len(matches) > 1 or matches[0].is_dir()
    folder = target if is_folder else posixpath.dirname(target)
    sources = [f"{CONTEXT}/{match.relative_to(context)}{'/.' * match.is_dir()}" for match in matches]
    return folder, shlex.join(["cp", "-RP", "--preserve=mode,timestamps", *sources, target])
