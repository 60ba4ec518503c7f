"""Plain text: shortening it, taking code out of it, and the words by which two answers are compared."""

import json
import re
import unicodedata
from typing import Any

_ARTICLES = {"a", "an", "the"}
_THOUSANDS = re.compile(r"(?<![\d.,])\d{1,3}(?:,\d{3})++(?!\d)")
_ZERO_DECIMALS = re.compile(r"(?<![\d.])(\d++)\.0++(?!\.?\d)")
_PUNCTUATION = re.compile(
    r"""
    (?P<numeric>
        (?<![\w.])-(?=[.$]?\d)      # A number's sign,
      | (?<=\de)-(?=\d)             # its exponent's sign,
      | (?<![^\W\d])\.(?=\d)        # a decimal point,
      | (?<=\d)[-+*/^:,](?=\d)      # or a mark between two digits.
    )
    | [^\w\s] | _
    """,
    re.VERBOSE,
)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def shortened(text: str, max_chars: int) -> str:
    """The text, or its two ends around a mark if it is longer than `max_chars`."""
    half = max_chars // 2
    return text if len(text) <= max_chars else f"{text[:half]} [...] {text[len(text) - half :]}"


def unfenced(text: str) -> str:
    """The last Markdown code block, or all the text if it has none."""
    blocks = re.split(r"(?m)^ {0,3}```[^`\n]*$", text)[1::2]
    return blocks[-1].strip("\n") if blocks else text


def words(text: str) -> list[str]:
    """The words without case, punctuation and articles, as in SQuAD. A number keeps its sign and its inner marks.

    An answer that is only an article or only punctuation, like the choice `A` or the sign `<`, stays what it is.
    """
    text = unicodedata.normalize("NFKC", text).casefold().replace("\u2212", "-").replace("\u2013", "-")
    text = _ZERO_DECIMALS.sub(r"\1", _THOUSANDS.sub(lambda number: number[0].replace(",", ""), text))
    bare = _PUNCTUATION.sub(_without_mark, text).split()
    return [word for word in bare if word not in _ARTICLES] or bare or text.split()


def _without_mark(match: re.Match[str]) -> str:
    # To a regular expression, the vowel signs of Indic scripts are not letters.
    return match[0] if match["numeric"] or unicodedata.category(match[0]).startswith("M") else ""
