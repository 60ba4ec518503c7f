"""`verl-agentic data`: prints a file's tasks as training reads them."""

import argparse
import json
import sys

from verl_agentic.cli.arguments import Commands, add_command


def add_parser(commands: Commands) -> None:
    summary = "print a file's tasks as they are read, a JSON object a line"
    parser = add_command(commands, "data", summary, run)
    parser.add_argument(
        "file", metavar="FILE", help="parquet, JSON Lines, JSON, CSV or TSV; a pattern; a dataset folder"
    )
    for role in ("prompt", "answer", "id"):
        parser.add_argument(f"--{role}", metavar="COLUMN", help=f"the column with the {role}; a.b reaches inside a")


def run(args: argparse.Namespace) -> int:
    from verl_agentic.data import Columns, read_tasks

    columns = Columns(prompt=args.prompt or None, answer=args.answer or None, id=args.id or None)
    for task in read_tasks(args.file, columns):
        shown = {"id": task.id, "prompt": task.prompt, "answer": task.answer}
        line = json.dumps({**shown, "extra": task.extra} if task.extra else shown, ensure_ascii=False)
        sys.stdout.buffer.write(f"{line}\n".encode())  # JSON is UTF-8, whatever the locale.
    return 0
