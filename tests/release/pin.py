"""`python -m tests.release.pin` adds what is newly offered to api.yaml. It refuses a change that breaks a user."""

import sys
from pathlib import Path

import yaml

from tests.release.offered import REQUIRED, offered

FILE = Path(__file__).with_name("api.yaml")
HEADER = "# What releases offer. Only `python -m tests.release.pin` changes it, and only by adding.\n"


def pinned():
    return yaml.safe_load(FILE.read_text("utf-8"))


def breaks(old, new):
    """The ways in which something written against `old` may fail under `new`."""
    for name, options in old.items():
        if name not in new:
            yield f"{name} is gone"
            continue
        for option, terms in options.items():
            if new[name].get(option) != terms:
                yield f"{name}: {option} was '{terms}', and is '{new[name].get(option, 'gone')}'"
        for option in new[name].keys() - options.keys():
            if new[name][option].endswith(REQUIRED):
                yield f"{name}: {option} is new and required"


if __name__ == "__main__":
    now = offered()
    if FILE.exists() and (broken := list(breaks(pinned(), now))):
        sys.exit("\n".join(broken))
    FILE.write_text(HEADER + yaml.safe_dump(now, sort_keys=False, allow_unicode=True, width=120), "utf-8")
