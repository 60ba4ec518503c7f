"""The `search` tool's documents, and its index of a corpus file."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from verl_agentic import InputError, call_in_thread

MAX_LINE_BYTES = 64_000_000

# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_\u3040-\u30ff\u3400-\u9fff]+")


@dataclass(frozen=True, slots=True)
class Document:
    title: str
    text: str

    @classmethod
    def from_json(cls, record: Any) -> "Document":
        """In Search-R1's corpora, the first of several lines of `contents` is the title."""
        match record:
            case {"contents": str(contents)}:
                title, _, text = contents.partition("\n")
                return cls(title, text) if text else cls("", title)
            case {"text": str(text)}:
                return cls(str(record.get("title") or ""), text)
        raise ValueError("a document needs `contents`, or `text` and perhaps `title`")


class CorpusIndex:
    """BM25 over a corpus, in memory."""

    def __init__(self, corpus: Path) -> None:
        self._documents = list(_read_corpus(corpus))
        self._index = Bm25((f"{document.title} {document.text}" for document in self._documents), corpus)

    async def find(self, query: str, count: int) -> list[Document]:
        return [self._documents[place] for place in await call_in_thread(self._index.rank, query, count)]

    async def close(self) -> None:
        pass


class Bm25:
    """An index of texts, which come from the file `source`."""

    def __init__(self, texts: Iterable[str], source: Path) -> None:
        import bm25s

        if not any(words := list(map(_words, texts))):
            raise InputError(f"{source} has no document")
        self._bm25 = bm25s.BM25()
        self._bm25.index(words, show_progress=False)

    def rank(self, query: str, count: int) -> list[int]:
        """The places of the best texts that share a word with the query. Ties keep their order."""
        if not (words := _words(query)):
            return []
        scores = self._bm25.get_scores(words)
        found = np.flatnonzero(scores > 0)
        if len(found) > count:  # Sorting every match would be slow on a large corpus.
            found = found[scores[found] >= np.partition(scores[found], -count)[-count]]
        return found[np.argsort(-scores[found], kind="stable")[:count]].tolist()


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def _read_corpus(path: Path) -> Iterator[Document]:
    """It is JSON Lines if its suffix or its first line says so, and else plain text."""
    is_json = True if path.suffix.lower() in (".jsonl", ".json", ".ndjson") else None
    with path.open("rb") as file:
        for number, raw in enumerate(iter(partial(file.readline, MAX_LINE_BYTES + 1), b""), 1):
            try:
                if len(raw) > MAX_LINE_BYTES:
                    raise ValueError(f"the document is larger than the limit of {MAX_LINE_BYTES:,} bytes")
                if not (line := raw.decode("utf-8-sig").strip()):
                    continue
                if is_json is None:
                    is_json = line.startswith("{")
                yield Document.from_json(json.loads(line)) if is_json else Document("", line)
            except ValueError as error:
                raise InputError(f"{path}, line {number}: {error}") from None
            except RecursionError:
                raise InputError(f"{path}, line {number}: the document is nested too deeply") from None
