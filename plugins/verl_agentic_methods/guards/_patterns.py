"""Globs over a call's tool, command, path, URL and other arguments."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from pydantic import BaseModel, ConfigDict

from verl_agentic import Call
from verl_agentic_methods._shared.text import as_text

OUTSIDE = "external"
"""The path that stands for any outside the workspace."""
_SEPARATOR = re.compile(r"(?<![<>])&|[;|\n\r`()]")


class Target(NamedTuple):
    """What a call touches, in normal form. It may have several of each."""

    call: Call
    commands: list[str]
    paths: list[str]
    urls: list[str]
    workspace: str


class Pattern(BaseModel):
    """All its fields must match. `*` stops at a slash, and `**` does not."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    tool: str | None = None
    command: str | None = None
    path: str | None = None
    url: str | None = None
    arguments: dict[str, str | bool] = {}

    def matches(self, target: Target, wholly: bool = False) -> bool:
        """Of a call's several paths, say, one must match. With `wholly` all must, as a permission asks."""
        call, tests = target.call, []
        if self.tool is not None:
            tests.append([matches(self.tool, call.name)])
        if self.command is not None:
            parts = [part.strip() for command in target.commands for part in _SEPARATOR.split(command) if part.strip()]
            commands = parts if wholly else [*parts, *target.commands]
            tests.append([matches(self.command, " ".join(command.split())) for command in commands])
        if self.path == OUTSIDE:
            tests.append([not f"{path}/".startswith(f"{target.workspace.rstrip('/')}/") for path in target.paths])
        elif self.path is not None:
            glob = self.path if self.path.startswith("**") else normal_path(self.path, target.workspace)
            tests.append([matches(glob, path) for path in target.paths])
        if self.url is not None:
            tests.append([matches(self.url, url) for url in target.urls])
        for name, wanted in self.arguments.items():
            values = texts_in(call.arguments.get(name))
            tests.append([matches(as_text(wanted).casefold(), value.strip().casefold()) for value in values])
        return all(any(test) and (all(test) or not wholly) for test in tests)

    def __str__(self) -> str:
        return as_text(self.model_dump(exclude_defaults=True))


def matches(glob: str, text: str) -> bool:
    return _compiled(glob).fullmatch(text) is not None


def texts_in(value: Any) -> Iterator[str]:
    """An argument's values, at any depth."""
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from texts_in(item)
    elif value is not None:
        yield as_text(value)


def normal_path(path: str, workspace: str) -> str:
    """Absolute, and without `..`. A home folder is outside the workspace. Links are not followed."""
    path = path.strip().removeprefix("file://")
    return posixpath.normpath("/" + (path if path.startswith("~") else posixpath.join(workspace, path)).lstrip("/"))


def normal_urls(url: str) -> Iterator[str]:
    """Without a user, a fragment or `..`. Clients differ on a backslash, so it is read both ways."""
    for reading in dict.fromkeys([url.strip(), url.strip().replace("\\", "/")]):
        normal = "unreadable:"
        with suppress(ValueError):
            parts = urlsplit(reading if re.match(r"[\w+.-]+://", reading) else f"https://{reading.lstrip('/')}")
            port = "" if parts.port in (None, {"http": 80, "https": 443}.get(parts.scheme)) else f":{parts.port}"
            path = posixpath.normpath("/" + unquote(parts.path).lstrip("/"))
            normal = (
                f"{parts.scheme}://{(parts.hostname or '').rstrip('.')}{port}{path}{parts.query and '?'}{parts.query}"
            )
        yield normal


@cache
def _compiled(glob: str) -> re.Pattern[str]:
    """A folder's `/**` also matches the folder."""
    wildcards = {"**": ".*", "*": "[^/]*", "?": "[^/]"}
    body, tail = (glob.removesuffix("/**"), "(/.*)?") if glob.endswith("/**") else (glob, "")
    parts = re.split(r"(\*\*|\*|\?)", body)
    return re.compile("".join(wildcards.get(part) or re.escape(part) for part in parts) + tail, re.DOTALL)
