import json
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, FilePath, PositiveInt

from verl_agentic import Call, CallError, Task, Tool, ToolSession, ToolSpec, call_in_thread
from verl_agentic_methods._shared.calls import text_of, text_spec
from verl_agentic_methods._shared.tasks import column
from verl_agentic_methods.search_tasks._names import Name, listed, normalized
from verl_agentic_methods.search_tasks._records import read_records
from verl_agentic_methods.tools._retrieval import Bm25

MAX_LOOKUPS = 10
_LOOKUP = text_spec("lookup", "Gives the typical findings of diseases. Put semicolons between them.", "diseases")
_MATCH = text_spec("match", "Finds past cases with these findings. Put semicolons between them.", "findings")

_Names = Annotated[list[str], BeforeValidator(lambda value: listed(value) if isinstance(value, str) else value)]


class _Disease(BaseModel):
    name: str
    findings: _Names


class _Case(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: str | None = None
    diseases: _Names
    findings: _Names


class MedicalRecords(Tool):
    """Two of Deep-DxSearch's retrievers: `lookup` gives diseases' findings, and `match` similar past cases.

    The third is the `search` tool. These rank by BM25, where the authors match cases by embeddings.
    """

    name = "medical_records"
    paper = "arXiv 2508.15746"
    evidence = "code"

    diseases: FilePath
    """JSON Lines with `name` and `findings`."""
    cases: FilePath
    """JSON Lines with `findings`, `diseases` and perhaps `id`. A task's `case` column hides its own, by that id."""
    top_k: PositiveInt = 5
    """The most cases that a match gives."""

    _records: Any = None

    def model_post_init(self, context: object) -> None:
        if self.cache:
            raise ValueError("`cache` cannot apply: a match leaves out the task's own case")

    def forks(self) -> Literal["stateless"]:
        return "stateless"

    async def setup(self) -> list[ToolSpec]:
        self._records = await call_in_thread(_Records, self)
        return [_LOOKUP, _MATCH]

    async def open(self, task: Task, seed: int) -> ToolSession:
        return _Patient(self._records, str(column(task, "case", "")))


class _Records:
    def __init__(self, tool: MedicalRecords) -> None:
        self._top_k = tool.top_k
        self._diseases, self._cases = read_records(tool.diseases, _Disease), read_records(tool.cases, _Case)
        self._named: dict[Name, _Disease] = {normalized(disease.name): disease for disease in self._diseases}
        self._disease_index = Bm25((disease.name for disease in self._diseases), tool.diseases)
        self._case_index = Bm25((" ".join(case.findings) for case in self._cases), tool.cases)

    def lookup(self, name: str) -> str:
        nearest = (self._diseases[place] for place in self._disease_index.rank(name, 1))
        disease = self._named.get(normalized(name)) or next(nearest, None)
        return f"{disease.name}: {'; '.join(disease.findings)}" if disease else f"{name}: not found"

    def match(self, findings: str, own: str) -> str:
        """A line of JSON for each case, which the reward reads."""
        found = (self._cases[place] for place in self._case_index.rank(findings, self._top_k + 1))
        others = [case.model_dump(exclude={"id"}) for case in found if case.id != own][: self._top_k]
        return "\n".join(json.dumps(case, ensure_ascii=False) for case in others) or "No case was found."


@dataclass
class _Patient(ToolSession):
    records: _Records
    case: str

    async def call(self, call: Call) -> str:
        if call.name == _MATCH.name:
            return await call_in_thread(self.records.match, text_of(call, _MATCH), self.case)
        if not 0 < len(names := listed(text_of(call, _LOOKUP))) <= MAX_LOOKUPS:
            raise CallError(f"name 1 to {MAX_LOOKUPS} diseases.")
        return "\n".join(map(self.records.lookup, names))
