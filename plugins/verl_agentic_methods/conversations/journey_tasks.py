"""Writes a procedure's tasks as JSON Lines: each path, also with each fact missing and with each tool failing."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from verl_agentic_methods.conversations._procedure import Journey, Procedure, load_procedure


def make_rows(procedure: Procedure) -> Iterator[dict[str, Any]]:
    """Paths that break off at the same call are one task."""
    seen = set()
    for path in procedure.paths():
        yield {"path": path, "variant": "complete"}
        tools = procedure.tools_on(path)
        mishaps = [*((fact, None) for fact in procedure.facts), *((None, tool) for tool in tools)]
        for lacks, fails in mishaps:
            calls = tuple(call.name for call in Journey.of(procedure, path, lacks, fails, seed=0).expected)
            key = (lacks, calls, tuple(tools[len(calls) : len(calls) + 1]) if lacks else ())
            if (fails or len(calls) < len(tools)) and key not in seen:
                seen.add(key)
                variant = "lacks" if lacks else "fails"
                yield {"path": path, "variant": variant, variant: lacks or fails}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("procedure", type=Path, help="a YAML file")
    try:
        rows = list(make_rows(load_procedure(parser.parse_args().procedure)))
    except ValueError as error:
        parser.error(str(error))
    print(*map(json.dumps, rows), sep="\n")


if __name__ == "__main__":
    main()
