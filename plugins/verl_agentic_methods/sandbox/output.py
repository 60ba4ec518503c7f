"""What the model is shown of a sandbox's output."""

import re

RESTARTED = "[The sandbox was restarted: earlier variables and files are gone]\n"
_ADDRESS = re.compile(r" at 0x[0-9a-f]{6,16}\b")


def without_addresses(output: str) -> str:
    """Objects' addresses differ in every process, and would fail a fork's replay."""
    return _ADDRESS.sub(" at 0x...", output)
