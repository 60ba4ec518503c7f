"""Writes the table in methods.md anew, from the bundled method files and their plugins."""

import json
import re
from functools import cache
from pathlib import Path
from typing import Any

from verl_agentic.plugin.registry import Registry
from verl_agentic.recipe.composing.shelf import BUNDLED, Shelf
from verl_agentic.recipe.methods import Method, read_method
from verl_agentic.vectors.file import read_vectors

PAGE = Path(__file__).with_name("methods.md")
MARKER = "<!-- The rest is written by `python docs/methods_table.py`. -->\n"
VECTORS = Path(__file__).parents[1] / "tests/vectors"
_ARXIV = re.compile(r"arXiv (\d{4}\.\d{4,5})")


def methods() -> list[Method]:
    shelf, registry = Shelf([BUNDLED]), Registry()
    return [read_method(name, shelf, registry) for name in sorted(shelf.names("method"))]


def page() -> str:
    rows = [["`method=`", "Paper", "Idea", "Parts: evidence, parameters"], ["---"] * 4, *map(_row, methods())]
    table = "".join("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |\n" for row in rows)
    return f"{PAGE.read_text('utf-8').partition(MARKER)[0]}{MARKER}\n{table}"


def own_parts(method: Method) -> list[dict[str, Any]]:
    """Without GRPO's parts, unless it sets their parameters or has no others."""
    plain = ("flat", "grpo", "ppo_clip")
    return [part for part in method.parts if part["name"] not in plain or part["chosen"]] or method.parts


def paper(method: Method) -> str:
    """The one that its file cites, or else that of its own parts."""
    if cited := _ARXIV.search(method.summary):
        return cited[0]
    parts = [part for part in method.parts if part["name"] == method.name] or own_parts(method)
    return "; ".join(dict.fromkeys(part["paper"] for part in parts if part["paper"]))


def _row(method: Method) -> list[str]:
    linked = _ARXIV.sub(r"[\1](https://arxiv.org/abs/\1)", paper(method))
    idea = re.sub(r" \(arXiv [^)]*\)", "", method.summary).replace("*", "\\*")
    return [f"`{method.name}`", linked or "none", idea, "<br>".join(map(_part, own_parts(method)))]


def _part(part: dict[str, Any]) -> str:
    inherited = {"weight", "timeout", "concurrency", "retries", "backoff", "cache"} - part["chosen"].keys()
    values = {name: parameter["default"] for name, parameter in part["parameters"].items()} | part["chosen"]
    parameters = " ".join(_parameter(name, value) for name, value in values.items() if name not in inherited)
    evidence = f"**{part['evidence']}**" if part["evidence"] else "ours"
    evidence += " with vectors" if (part["kind"], part["name"]) in _with_vectors() else ""
    return f"{part['kind']} `{part['name']}`: {evidence}" + (f", {parameters}" if parameters else "")


@cache
def _with_vectors() -> set[tuple[str, str]]:
    return {(case.stage, file.method) for file in map(read_vectors, VECTORS.glob("*.json")) for case in file.cases}


def _parameter(name: str, value: Any) -> str:
    """A prompt or another long default is left to `verl-agentic plugins`."""
    text = value if isinstance(value, str) and re.fullmatch(r"[\w-]+", value) else json.dumps(value, ensure_ascii=False)
    return f"`{name}={text}`" if len(text) <= 24 and "`" not in text else f"`{name}`"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
