"""`verl-agentic plugins`: lists the plugins, or explains one."""

import argparse
import json
import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from verl_agentic.errors import InputError, nearest
from verl_agentic.plugin.describe import EVIDENCE, describe
from verl_agentic.plugin.registry import Registry


def add_parser(commands: argparse._SubParsersAction) -> None:
    summary = "list the plugins, or explain one"
    parser = commands.add_parser("plugins", help=summary, description=summary)
    parser.add_argument("name", metavar="NAME", nargs="?", help="a plugin, a method, or a kind such as tool")
    parser.add_argument("--json", action="store_true", help="print a JSON list")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from verl_agentic.recipe.composing.layers import BUNDLED, Shelf
    from verl_agentic.recipe.methods import read_method

    registry = Registry()
    shelf = Shelf([BUNDLED, *registry.recipe_folders])
    methods = shelf.names("method")
    named = [entry for entry in registry if entry.plugin.name == args.name]
    plugins = [describe(entry) for entry in named or registry if named or args.name in (None, entry.plugin.kind)]
    method = read_method(args.name, shelf, registry) if args.name in methods else None
    if method and not named:
        plugins = method.parts
    if not plugins and not method:
        known = {*(entry.plugin.name for entry in registry), *methods}
        raise InputError(f"no plugin is named '{args.name}'. {nearest(str(args.name), known)}")

    if args.json:
        print(json.dumps(plugins, indent=2))
    elif named or method:
        borrowed = [part for part in method.parts if part["name"] != args.name] if method and named else []
        sections = ["\n".join(_explanation(plugin)) for plugin in [*plugins, *borrowed]]
        if method:
            text = method.file.read_text("utf-8").removeprefix("# @package _global_").strip()
            sections.insert(0, f"method={args.name} applies:\n{textwrap.indent(text, '  ')}")
        print("\n\n".join(sections))
    else:
        print("\n".join(_listing(plugins)))
        for label, names in {"methods": methods, "recipes": shelf.names()}.items() if not args.name else ():
            print(f"\n{label}\n{_wrapped(', '.join(names), '  ')}")
    return 0


def _listing(plugins: Sequence[dict[str, Any]]) -> Iterator[str]:
    width = max(len(plugin["name"]) for plugin in plugins)
    for kind, of_kind in groupby(plugins, lambda plugin: plugin["kind"]):
        yield kind
        for plugin in of_kind:
            package = "" if plugin["package"] == "verl-agentic" else f" [{plugin['package']}]"
            yield f"  {plugin['name']:<{width}}  {plugin['summary']}{package}"


def _explanation(plugin: dict[str, Any]) -> Iterator[str]:
    yield f"{plugin['kind']} {plugin['name']}, from {plugin['package']}"
    yield textwrap.indent(plugin["description"], "  ")
    if source := ", ".join(filter(None, [plugin["paper"], EVIDENCE.get(plugin["evidence"])])):
        yield f"  Source: {source}."
    if plugin["parameters"]:
        yield ""
    for name, parameter in plugin["parameters"].items():
        default = (
            ", required" if parameter["required"] else f" = {json.dumps(parameter['default'], ensure_ascii=False)}"
        )
        yield f"  {name}: {parameter['type']}{default}"
        if parameter["description"]:
            yield _wrapped(parameter["description"], " " * 6)


def _wrapped(text: str, indent: str) -> str:
    return textwrap.fill(text, 100, initial_indent=indent, subsequent_indent=indent)
