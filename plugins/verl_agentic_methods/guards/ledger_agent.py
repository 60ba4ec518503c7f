import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from string import Formatter
from typing import Any

from pydantic import Field

from verl_agentic import Attempt, Call, CallError, Guard, History, Setup, Verdict, call_in_thread
from verl_agentic_methods._shared.arguments import read_json
from verl_agentic_methods._shared.loading import load_callable
from verl_agentic_methods._shared.text import as_text
from verl_agentic_methods.guards._patterns import texts_in
from verl_agentic_methods.guards._rules import holds, refuse_misspelt


class _MissingError(KeyError):
    """A rule needs what isn't there. Its argument says what to do about it."""


class _Watched(dict[str, Any]):
    """Remembers what is read of it."""

    def __init__(self, entries: Mapping[str, Any], advice: str) -> None:
        super().__init__(entries)
        self.advice, self.read = advice, dict[str, Any]()

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise _MissingError(self.advice.format(key))
        return self.read.setdefault(key, super().__getitem__(key))


class LedgerAgent(Guard):
    """Keeps what the tools returned in a ledger, shows it when it changes, and has your code check each write by it.

    A rule is `rule(ledger, arguments)`, and returns whether the write may run. Its docstring tells the model why not.
    One that reads a missing entry, as `ledger[path]`, has the model look that up first. A write drops the entries
    that its arguments name, at once, so a second write of the same turn cannot pass on the old state.

    The ledger follows a turn's results, so the row stays one sequence. `own_agent` gets the checks, but is not shown
    it. The paper does not train: the penalty is ours.
    """

    name = "ledger_agent"
    paper = "arXiv 2606.20529"
    evidence = "abstract"

    paths: dict[str, str] = Field(min_length=1, examples=[{"get_order": "order.{order_id}"}])
    """Where each tool's result is stored, as a template over its arguments. JSON is stored parsed."""
    path: str | None = None
    """A Python file."""
    rules: dict[str, str | list[str]] = {}  # noqa: RUF012
    """For each tool that writes, the functions in that file that must hold. The list may be empty."""

    def check(self, setup: Setup) -> None:
        _ = self._rules, self._fields

    async def review(self, call: Call, history: History) -> Verdict:
        refuse_misspelt({*self.paths, *self.rules}, history, self)
        missing = None
        for name, rule in self._rules.get(call.name, {}).items():
            ledger = _Watched(self._ledger(history.attempts), "look up {} first.")
            try:
                value = await call_in_thread(rule, ledger, _Watched(call.arguments, "give '{}'."), interrupt=True)
            except _MissingError as error:
                missing = missing or Verdict("refuse", error.args[0], details={"rule": name, "kind": "revise"})
                continue
            if not holds(value, name):
                reason = f"it breaks the rule {name}. {inspect.getdoc(rule) or ''}".strip()
                state = f" The ledger has {_shown(ledger.read)}" if ledger.read else ""
                return Verdict("refuse", reason + state, details={"rule": name, "kind": "block"})
        return missing or Verdict("allow")

    async def remark(self, history: History) -> str:
        earlier = [attempt for attempt in history.attempts if attempt.turn < len(history.episode.turns) - 1]
        ledger = self._ledger(history.attempts)
        return "" if ledger == self._ledger(earlier) else f"Ledger: {_shown(ledger)}"

    def _ledger(self, attempts: Sequence[Attempt]) -> dict[str, Any]:
        entries: dict[str, tuple[set[str], Any]] = {}
        """By path, the arguments that name an entry, and its value."""
        for attempt in (attempt for attempt in attempts if attempt.ran):
            call, result = attempt.call, attempt.result
            if call.name in self.rules:  # One that failed or timed out may have had its effect too.
                named = set(texts_in(call.arguments))
                entries = {path: entry for path, entry in entries.items() if entry[0] and named.isdisjoint(entry[0])}
            fields = self._fields.get(call.name)
            if fields is not None and result and result.status == "ok" and call.arguments.keys() >= set(fields):
                names = {field: as_text(call.arguments[field]) for field in fields}
                entries[self.paths[call.name].format(**names)] = set(names.values()), _parsed(result.text)
        return {path: value for path, (_, value) in entries.items()}

    @cached_property
    def _fields(self) -> dict[str, list[str]]:
        """The arguments in each template."""
        fields = {}
        for tool, template in self.paths.items():
            fields[tool] = [field for _, field, _, _ in Formatter().parse(template) if field is not None]
            if not all(map(str.isidentifier, fields[tool])):
                raise ValueError(f"paths.{tool}: write an argument's name in each pair of braces, unlike '{template}'")
        return fields

    @cached_property
    def _rules(self) -> dict[str, dict[str, Callable[..., Any]]]:
        names = {tool: [own] if isinstance(own, str) else own for tool, own in self.rules.items()}
        if any(names.values()) and not self.path:
            raise ValueError("`rules` names functions, so `path` must name their file")
        return {tool: {name: load_callable(str(self.path), name) for name in own} for tool, own in names.items()}


def _parsed(text: str) -> Any:
    with suppress(CallError):
        return read_json(text)
    return text


def _shown(entries: Mapping[str, Any]) -> str:
    return json.dumps(entries, sort_keys=True, ensure_ascii=False)
