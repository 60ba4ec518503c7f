"""`verl-agentic view`: runs' curves and episodes, in a browser."""

import argparse
import errno
from contextlib import suppress
from pathlib import Path

from verl_agentic.errors import InputError

USUAL_PORT = 8642


def add_parser(commands: argparse._SubParsersAction) -> None:
    summary = "look at runs' curves and episodes in a browser"
    parser = commands.add_parser("view", help=summary, description=summary)
    parser.add_argument("runs", metavar="RUN_DIR", nargs="+", help="a run folder, or a folder of them")
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--port", type=int, help=f"the port on 127.0.0.1; by default {USUAL_PORT}, or any free one")
    how.add_argument("--out", metavar="FILE", type=Path, help="write one HTML file instead of serving")
    parser.add_argument("--size", metavar="MB", type=float, default=50, help="for episodes in that file (default 50)")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from verl_agentic.viewer.one_file import write_one_file
    from verl_agentic.viewer.run import open_runs
    from verl_agentic.viewer.server import ViewerServer

    runs = open_runs(args.runs)
    if args.out:
        if args.out.suffix.lower() not in (".html", ".htm"):  # A slip must not overwrite a run's own file.
            raise InputError(f"--out: {args.out} must end in .html")
        written, steps = write_one_file(runs, args.out, args.size * 1e6)
        partly = f" It has the episodes of {written} of {steps} steps; --size adds more." if written < steps else ""
        print(f"Wrote {args.out}.{partly}")
        return 0
    try:
        server = ViewerServer(runs, USUAL_PORT if args.port is None else args.port)
    except (OSError, OverflowError) as error:
        if args.port is not None or getattr(error, "errno", None) != errno.EADDRINUSE:
            raise InputError(f"--port: cannot listen on {args.port}: {error}") from None
        server = ViewerServer(runs, 0)
    with server, suppress(KeyboardInterrupt):
        print(f"The viewer is at {server.url} until Ctrl-C.", flush=True)
        server.serve_forever()
    return 0
