from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, FilePath, PositiveInt

from verl_agentic import (
    Call,
    CallError,
    Episode,
    InputError,
    Score,
    Task,
    Tool,
    ToolSession,
    ToolSpec,
    Verifier,
    call_in_thread,
)
from verl_agentic_methods._shared.calls import text_of, text_spec
from verl_agentic_methods._shared.tasks import column
from verl_agentic_methods.search_tasks._records import read_records
from verl_agentic_methods.tools._retrieval import Bm25
from verl_agentic_methods.verifiers.f1 import F1
from verl_agentic_methods.verifiers.format import Format

PAPER = "arXiv 2601.14615"
_SEARCH = text_spec("search", "Finds articles, and gives the number and the abstract of each.", "query")
_OPEN = text_spec("open", "Gives the whole article with this number.", "number")


class _Article(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    title: str
    abstract: str
    text: str
    world: str = ""


class Encyclopedia(Tool):
    """Two calls: `search` gives abstracts, and `open` a whole article. A task sees only the articles of its `world`.

    `python -m verl_agentic_methods.search_tasks.searchgym_tasks FOLDER` invents a corpus and its questions. Its text
    comes from templates, where the paper's is written by a model.
    """

    name = "encyclopedia"
    paper = PAPER
    evidence = "code"

    corpus: FilePath
    """JSON Lines with `title`, `abstract` and `text`, and with `world` if the tasks have that column."""
    top_k: PositiveInt = 3
    """The most articles that a search finds."""

    _worlds: dict[str, "_World"]

    def forks(self) -> Literal["stateless"]:
        return "stateless"

    async def setup(self) -> list[ToolSpec]:
        self._worlds = await call_in_thread(_read_worlds, self.corpus, self.top_k)
        return [_SEARCH, _OPEN]

    async def open(self, task: Task, seed: int) -> ToolSession:
        name = "" if list(self._worlds) == [""] else str(column(task, "world"))
        if name not in self._worlds:
            raise InputError(f"{self.corpus} has no world '{name}'. It has: {', '.join(self._worlds)}")
        return self._worlds[name]

    def model_post_init(self, context: object) -> None:
        if self.cache:
            raise ValueError("`cache` cannot apply: this tool's results depend on the task's world")


@dataclass
class _World(ToolSession):
    articles: list[_Article]
    index: Bm25
    titles: dict[str, int]
    top_k: int

    async def call(self, call: Call) -> str:
        if call.name == _SEARCH.name:
            return await call_in_thread(self._search, text_of(call, _SEARCH))
        number = text_of(call, _OPEN).strip("[] ")
        if not (number.isdecimal() and len(number) < 10 and int(number) < len(self.articles)):
            raise CallError("give the number that a search showed before an article.")
        return self.articles[int(number)].text

    def _search(self, query: str) -> str:
        """An article whose title is the query comes first, however many others mention it."""
        titled = [self.titles[key]] if (key := query.strip().casefold()) in self.titles else []
        found = list(dict.fromkeys([*titled, *self.index.rank(query, self.top_k)]))[: self.top_k]
        lines = (f"[{place}] {self.articles[place].title}: {self.articles[place].abstract}" for place in found)
        return "\n".join(lines) or "No article was found."


def _read_worlds(corpus: Path, top_k: int) -> dict[str, _World]:
    grouped = defaultdict(list)
    for article in read_records(corpus, _Article):
        grouped[article.world].append(article)
    return {
        name: _World(
            articles,
            Bm25((f"{article.title} {article.abstract}" for article in articles), corpus),
            {article.title.casefold(): place for place, article in enumerate(articles)},
            top_k,
        )
        for name, articles in grouped.items()
    }


class SearchGym(Verifier):
    """The answer's `f1` if every turn kept to the `format`, and else 0. The accuracy is the F1 score alone."""

    name = "searchgym"
    paper = PAPER
    evidence = "code"

    async def verify(self, episode: Episode, task: Task) -> float:
        f1 = await F1().verify(episode, task)
        return Score(f1 * await Format().verify(episode, task), f1)
