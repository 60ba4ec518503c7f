"""Writes reference.md from the method files and the plugins' docstrings, and recipes.md's table of verl's keys."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from verl_agentic.conformance.vector_file import read_vectors
from verl_agentic.plugin.describe import describe
from verl_agentic.plugin.registry import KINDS, Registry
from verl_agentic.recipe.files import BUNDLED, RecipeFiles
from verl_agentic.recipe.summary import Method, read_method
from verl_agentic.recipe.verl_keys import DERIVED, HONOURED, Table

PAGE = Path(__file__).with_name("reference.md")
RECIPES_PAGE = PAGE.with_name("recipes.md")
KEYS_BEGIN, KEYS_END = "<!-- verl keys: begin -->", "<!-- verl keys: end -->"
VECTORS = Path(__file__).parents[1] / "tests/vectors"
ARXIV = re.compile(r"arXiv (\d{4}\.\d{4,5})")
TEMPLATE = """\
<!-- Written by `python docs/plugin_reference.py`. -->
# Methods and plugins

`verl-agentic plugins NAME` prints any of these in full: its parameters, needs, limits and departures from its paper.

## Methods

Choose one with `method=NAME`. The headings say what its parts rest on, and ✓ marks a method whose reward, advantage or
loss is tested against [outputs of the authors' code](vectors.md). [The arena](arena.md) has their measured effects.

### From the authors' code, a description of it, or the paper

{founded}

### Partly from an abstract

The parts in brackets are our reading of the abstract and of third parties' summaries.

{partly}

### From an abstract alone

Treat these as ideas to try. Their formulas and defaults may not be the papers'.

{abstract}

## Other plugins

A method's parts have its name. These plugins have names of their own, and `verl-agentic plugins` says what each does.

{others}

### verl's own

verl's functions compute these. Set parameters on the plugin, as in `{{name: verl.sapo, tau_neg: 1.1}}`.

{verls}
"""

Part = dict[str, Any]


def methods() -> list[Method]:
    shelf, registry = RecipeFiles([BUNDLED]), Registry()
    return [read_method(name, shelf, registry) for name in sorted(shelf.names("method"))]


def own_parts(method: Method) -> list[Part]:
    """The parts with the method's name, or else those that set it apart from plain GRPO."""
    named = [part for part in method.parts if part["name"] == method.name]
    apart = [part for part in method.parts if part["name"] not in ("flat", "grpo", "ppo_clip") or part["chosen"]]
    return named or apart or method.parts


def paper(method: Method) -> str:
    """The one that its file cites, or else that of its own parts."""
    if cited := ARXIV.search(method.summary):
        return cited[0]
    return "; ".join(dict.fromkeys(part["paper"] for part in own_parts(method) if part["paper"]))


def page() -> str:
    bundled = methods()
    sections: dict[str, list[str]] = {"founded": [], "partly": [], "abstract": []}
    for method in bundled:
        parts = own_parts(method)
        guessed = [part["kind"] for part in parts if part["evidence"] == "abstract"]
        if len(guessed) == len(parts):
            sections["abstract"].append(_method(method))
        elif guessed:
            sections["partly"].append(f"{_method(method)} ({', '.join(guessed)})")
        else:
            sections["founded"].append(_method(method))

    method_names = {method.name for method in bundled}
    plugins = [describe(entry) for entry in Registry() if entry.package == "verl-agentic"]
    verls = [plugin for plugin in plugins if plugin["name"].startswith("verl.")]
    others = [plugin for plugin in plugins if plugin not in verls and plugin["name"] not in method_names]
    lists = {name: "\n".join(items) for name, items in sections.items()}
    return TEMPLATE.format(**lists, others="\n".join(_names(others)), verls="\n".join(_names(verls)))


def _method(method: Method) -> str:
    name, source = f"`{method.name}`", paper(method)
    idea = re.sub(r" \(arXiv [^)]*\)", "", method.summary).replace("*", "\\*")
    idea = re.split(r"(?<=\.) (?=[A-Z])(?!After|GRPO:)", idea)[0]  # Further sentences are for `verl-agentic plugins`.
    title, colon, rest = idea.partition(": ")
    if colon and re.sub(r"[^a-z0-9]", "", title.lower()) == method.name.replace("_", ""):
        idea = rest
    if cited := ARXIV.search(source):
        name = f"[{name}](https://arxiv.org/abs/{cited[1]})"
    elif source.startswith("github.com"):
        name = f"[{name}](https://{source})"
    tested = any((part["kind"], part["name"]) in _with_vectors() for part in own_parts(method))
    return f"- {name}{'✓' if tested else ''} {idea}"


@cache
def _with_vectors() -> set[tuple[str, str]]:
    return {(case.stage, file.method) for file in map(read_vectors, VECTORS.glob("*.json")) for case in file.cases}


def _by_kind(plugins: list[Part]) -> Iterable[tuple[str, list[Part]]]:
    for kind in KINDS:
        if of_kind := [plugin for plugin in plugins if plugin["kind"] == kind]:
            yield kind.replace("_", " ").capitalize(), of_kind


def _names(plugins: list[Part]) -> Iterable[str]:
    for kind, of_kind in _by_kind(plugins):
        yield f"- {kind}: " + ", ".join(f"`{plugin['name']}`" for plugin in of_kind)


def recipes_page() -> str:
    """recipes.md, with the table of verl's keys written anew between its marks."""
    text = RECIPES_PAGE.read_text("utf-8")
    tables = [_key_table("Honoured | What for", HONOURED), _key_table("Derived | Into", DERIVED)]
    return text[: text.index(KEYS_BEGIN)] + f"{KEYS_BEGIN}\n" + "\n".join(tables) + text[text.index(KEYS_END) :]


def _key_table(heading: str, table: Table) -> str:
    lines = [f"| {heading} |", "|---|---|"]
    for meaning, row in table.items():
        names = [name for keys in row for name in keys.names.split()]
        outermost = [f"`{name}`" for name in names if name.rpartition(".")[0] not in names]
        lines.append(f"| {', '.join(outermost)} | {meaning} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
    RECIPES_PAGE.write_text(recipes_page(), "utf-8")
