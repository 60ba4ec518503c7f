"""`verl-agentic new`: writes a plugin package to start from."""

import argparse
import shlex
from pathlib import Path

from verl_agentic.cli.arguments import Commands, add_command
from verl_agentic.plugin.scaffold import CHOSEN_BY, write_package


def add_parser(commands: Commands) -> None:
    summary = "write a plugin package to start from, with a working example and its test"
    parser = add_command(commands, "new", summary, run)
    parser.add_argument("kind", metavar="KIND", help=", ".join(CHOSEN_BY))
    parser.add_argument("name", metavar="NAME", help="what recipes will call it")
    parser.add_argument("--out", metavar="DIR", type=Path, help="the package's folder; by default ./NAME")


def run(args: argparse.Namespace) -> int:
    folder = args.out or Path(args.name)
    source = write_package(args.kind, args.name, folder)
    print(f"The plugin is in {source}. To install and check it:")
    print(f"  cd {shlex.quote(str(folder))} && pip install --editable . pytest && pytest")
    return 0
