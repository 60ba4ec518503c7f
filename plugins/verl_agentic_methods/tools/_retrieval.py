"""Where the `search` tool finds documents: in a corpus file, or on a retrieval server."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from verl_agentic import InfrastructureError, InputError, call_in_thread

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


class Index:
    """BM25 over a corpus, in memory."""

    def __init__(self, corpus: Path) -> None:
        import bm25s

        self._documents = list(_read_corpus(corpus))
        words = [_words(f"{document.title} {document.text}") for document in self._documents]
        if not any(words):
            raise InputError(f"{corpus} has no document")
        self._bm25 = bm25s.BM25()
        self._bm25.index(words, show_progress=False)

    async def find(self, query: str, count: int) -> list[Document]:
        return await call_in_thread(self._rank, query, count)

    async def close(self) -> None:
        pass

    def _rank(self, query: str, count: int) -> list[Document]:
        """Only documents that share a word with the query, and those that tie in the corpus's order."""
        if not (words := _words(query)):
            return []
        scores = self._bm25.get_scores(words)
        found = np.flatnonzero(scores > 0)
        if len(found) > count:
            found = found[scores[found] >= np.partition(scores[found], -count)[-count]]
        return [self._documents[index] for index in found[np.argsort(-scores[found], kind="stable")[:count]]]


class Server:
    """A client for Search-R1's retrieval server."""

    def __init__(self, url: str) -> None:
        import aiohttp

        self._url = url
        # The tool's own concurrency and timeout apply.
        self._http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout())

    async def find(self, query: str, count: int) -> list[Document]:
        import aiohttp

        request = {"queries": [query], "topk": count, "return_scores": True}
        try:
            async with self._http.post(self._url, json=request, raise_for_status=True) as response:
                (hits,) = (await response.json(content_type=None))["result"]
            return [Document.from_json(hit.get("document", hit)) for hit in hits[:count]]
        except aiohttp.ClientError as error:
            raise InfrastructureError(f"the retrieval server at {self._url} failed: {error}") from error
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InfrastructureError(f"{self._url} did not answer as Search-R1's server does: {error!r}") from error

    async def close(self) -> None:
        await self._http.close()


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def _read_corpus(path: Path) -> Iterator[Document]:
    is_json: bool | None = path.suffix.lower() in (".jsonl", ".json", ".ndjson") or None
    with path.open("rb") as lines:
        for number, raw in enumerate(lines, 1):
            try:
                if not (line := raw.decode("utf-8-sig").strip()):
                    continue
                is_json = line.startswith("{") if is_json is None else is_json
                yield Document.from_json(json.loads(line)) if is_json else Document("", line)
            except ValueError as error:
                raise InputError(f"{path}, line {number}: {error}") from None
