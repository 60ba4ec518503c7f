"""A support procedure as a graph, and a journey: one path through it, with the values that make it the right one."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from random import Random
from typing import Annotated, Any, Self

import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from verl_agentic import Call, ToolSpec
from verl_agentic_methods.conversations._domain import first_problem, read_text

END = "end"
MAX_PATHS = 10_000


def _filled(value: str) -> str:
    if not value:
        raise ValueError("it is empty. Put quotes around a value that starts with #")
    return value


Choices = Annotated[
    list[Annotated[str, AfterValidator(_filled)]],
    Field(min_length=1),
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
]
"""One value or several. Each # in one stands for a random digit."""


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class MockTool(_Strict):
    description: str
    arguments: list[str] = []
    """Each is a fact of the user's, or a field that an earlier tool returns."""
    returns: dict[str, Choices] = {}


class Edge(_Strict):
    to: str
    when: dict[str, str] = {}


class Node(_Strict):
    instructions: str
    tools: list[str] = []
    edges: list[Edge] = []
    """The first whose `when` agrees with the tools' results is taken."""


class Procedure(_Strict):
    request: str
    """What the user opens with."""
    facts: dict[str, Choices] = {}
    tools: dict[str, MockTool]
    nodes: dict[str, Node] = Field(min_length=1)
    """The first is the start."""

    @model_validator(mode="after")
    def _is_sound(self) -> Self:
        for name, node in self.nodes.items():
            if name == END or (node.edges and not node.tools):
                raise ValueError(f"node '{name}' needs {'another name' if name == END else 'a tool, as it has edges'}")
            targets = [edge.to for edge in node.edges]
            if unknown := sorted({*node.tools} - {*self.tools} | {*targets} - {*self.nodes, END}):
                raise ValueError(f"node '{name}' names '{unknown[0]}', which is not defined")
            if len(set(targets)) < len(targets):
                raise ValueError(f"node '{name}' has two edges to one node")
            if never := [target for target in targets if not self.conditions(name, target)]:
                raise ValueError(f"no result that the tools of node '{name}' can return leads to '{never[0]}'")
        reached = set()
        for path in self.paths():
            reached |= set(path)
            self._check_calls(path)
        if unreached := [name for name in self.nodes if name not in reached]:
            raise ValueError(f"no edge leads to node '{unreached[0]}'")
        return self

    def _check_calls(self, path: Sequence[str]) -> None:
        known, tools = set(self.facts), self.tools_on(path)
        for tool in tools:
            if tools.count(tool) > 1:
                raise ValueError(f"the path {' > '.join(path)} calls {tool} twice")
            if missing := [each for each in self.tools[tool].arguments if each not in known]:
                raise ValueError(f"on the path {' > '.join(path)}, no fact or result gives {tool} its '{missing[0]}'")
            known |= self.tools[tool].returns.keys()

    def paths(self) -> Iterator[list[str]]:
        """Breadth first."""
        waiting, count = deque([[next(iter(self.nodes))]]), 0
        while waiting:
            path = waiting.popleft()
            if (count := count + 1) > MAX_PATHS:
                raise ValueError(f"it has more than {MAX_PATHS:,} paths")
            for target in [edge.to for edge in self.nodes[path[-1]].edges] or [END]:
                if target in path:
                    raise ValueError(f"it has a cycle: {' > '.join([*path, target])}")
                if target == END:
                    yield path
                else:
                    waiting.append([*path, target])

    def tools_on(self, path: Sequence[str]) -> list[str]:
        return [tool for name in path for tool in self.nodes[name].tools]

    def conditions(self, name: str, target: str) -> list[dict[str, str]]:
        """The values of the fields that a node's edges test, with which it leads to the target."""
        node = self.nodes[name]
        tested = {field for edge in node.edges for field in edge.when}
        returned = {key: values for tool in node.tools for key, values in self.tools[tool].returns.items()}
        fields = {key: values for key, values in returned.items() if key in tested}
        cases = [dict(zip(fields, values, strict=True)) for values in product(*fields.values())]

        def leads_to(case: dict[str, str]) -> str | None:
            return next((edge.to for edge in node.edges if edge.when.items() <= case.items()), None)

        return [case for case in cases if not node.edges or leads_to(case) == target]

    def specs(self, names: Sequence[str]) -> list[ToolSpec]:
        def spec(name: str, tool: MockTool) -> ToolSpec:
            properties = {argument: {"type": "string"} for argument in tool.arguments}
            schema = {"type": "object", "properties": properties, "required": tool.arguments}
            return ToolSpec(name, tool.description, schema)

        return [spec(name, self.tools[name]) for name in names]

    def describe(self, name: str, with_edges: bool) -> str:
        node = self.nodes[name]
        lines = [f"Step '{name}': {node.instructions.strip()}"]
        lines += [f"Call {', then '.join(node.tools)}."] if node.tools else []
        for edge in node.edges if with_edges else ():
            condition = " and ".join(f"{field} is {value}" for field, value in edge.when.items())
            lead = f"If {condition}" if condition else "Otherwise" if len(node.edges) > 1 else "Then"
            lines.append(f"{lead}, {'stop' if edge.to == END else f'go to step {edge.to!r}'}.")
        return " ".join(lines)


@dataclass(frozen=True)
class Journey:
    path: Sequence[str]
    facts: Mapping[str, str]
    """What the user knows."""
    lacks: str | None
    fails: str | None
    results: Mapping[str, Mapping[str, str]]
    """What each tool returns."""
    expected: Sequence[Call]

    @classmethod
    def of(cls, procedure: Procedure, path: Sequence[str], lacks: str | None, fails: str | None, seed: int) -> Self:
        rng = Random(seed)

        def drawn(fields: Mapping[str, list[str]]) -> dict[str, str]:
            return {key: re.sub("#", lambda _: str(rng.randrange(10)), rng.choice(fields[key])) for key in fields}

        facts = {name: value for name, value in drawn(procedure.facts).items() if name != lacks}
        results = {name: drawn(tool.returns) for name, tool in procedure.tools.items()}
        for name, target in zip(path, [*path[1:], END], strict=True):
            case = rng.choice(procedure.conditions(name, target))
            for tool in procedure.nodes[name].tools:
                results[tool] |= {field: value for field, value in case.items() if field in results[tool]}
        known, expected = dict(facts), []
        for tool in procedure.tools_on(path):
            if not set(arguments := procedure.tools[tool].arguments) <= known.keys():
                break
            expected.append(Call(tool, {name: known[name] for name in arguments}))
            if tool == fails:
                break
            known |= results[tool]
        return cls(path, facts, lacks, fails, results, expected)


@cache
def load_procedure(file: Path) -> Procedure:
    """Raises ValueError. Every value is read as text, so that `007`, `no` and `true` stay as they were typed."""
    try:
        values: Any = yaml.load(read_text(file), _Loader)
        return Procedure.model_validate(values)
    except yaml.YAMLError as error:
        raise ValueError(f"{file} is not valid YAML: {error}") from None
    except ValidationError as error:
        raise ValueError(f"{file}: {first_problem(error)}") from None


class _Loader(yaml.BaseLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        keys = [key.value for key, _ in node.value]
        if twice := next((key for key in keys if keys.count(key) > 1), None):
            raise yaml.YAMLError(f"'{twice}' appears twice, below line {node.start_mark.line}")
        return super().construct_mapping(node, deep)
