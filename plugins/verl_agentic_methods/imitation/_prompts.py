"""Filling in the prompts that users may rewrite."""

import re


def filled(template: str, **values: str) -> str:
    """The template with each `{name}` replaced, in one pass, so that braces in a value stay text."""
    return re.sub(r"\{(\w+)\}", lambda found: values.get(found[1], found[0]), template)
