"""Reading and comparing the names of diseases and findings."""

import re

from verl_agentic_methods._shared.answers import benchmark_words

Name = tuple[str, ...]


def normalized(name: str) -> Name:
    """Its words, in lower case, without punctuation, articles or a last "s"."""
    return tuple(word.removesuffix("s") or word for word in benchmark_words(name))


def listed(text: str) -> list[str]:
    """The names between semicolons or line breaks, or else between commas, which a name may have."""
    parts = re.split(r"[;\n]" if re.search(r"[;\n]", text.strip()) else ",", text)
    return [part.strip() for part in parts if normalized(part)]
