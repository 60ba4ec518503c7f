"""A domain of your own: a folder with policy.md, db.json, tasks.json and tools.py."""

import copy
import hashlib
import inspect
import json
from collections.abc import Hashable, Mapping
from pathlib import Path
from types import MethodType, ModuleType
from typing import Any

from verl_agentic import (
    Call,
    CallError,
    InfrastructureError,
    Result,
    TypedFunction,
    import_file,
    is_infrastructure,
    run_sync,
)
from verl_agentic_methods.conversations._domain import Author, Domain, World, merged, read_json, read_text


class FolderDomain(Domain):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder / "tasks.json")
        self.policy, self._db = read_text(folder / "policy.md").strip(), read_json(folder / "db.json")
        if not isinstance(self._db, dict):
            raise ValueError(f"{folder / 'db.json'} must hold an object")
        self._module = import_file(folder / "tools.py")
        own = {
            name: function
            for name, function in inspect.getmembers(self._module, inspect.isfunction)
            if function.__module__ == self._module.__name__ and not name.startswith(("_", "assert_"))
        }
        for name, function in own.items():
            if [*inspect.signature(function).parameters][:1] != ["db"]:
                raise ValueError(f"{folder / 'tools.py'}: {name} must take `db` first. Start a helper's name with _")
        self.specs = {"assistant": [TypedFunction(MethodType(tool, {})).spec for tool in own.values()], "user": []}
        self._tools = set(own)

    def start(self, initial_state: Mapping[str, Any]) -> World:
        changes = (initial_state.get("initialization_data") or {}).get("agent_data") or {}
        world = _World(self._module, self._tools, copy.deepcopy(merged(self._db, changes)))
        for action in initial_state.get("initialization_actions") or ():
            world.run(action)
        return world

    def may_write(self, tool: str) -> bool:
        return tool in self._tools


class _World(World):
    def __init__(self, module: ModuleType, tools: set[str], db: dict[str, Any]) -> None:
        self._module, self._tools, self._db = module, tools, db

    def call(self, author: Author, call: Call) -> Result:
        if author != "assistant" or call.name not in self._tools:
            return Result(f"Error: there is no tool '{call.name:.80}'.", "invalid")
        try:
            value = run_sync(TypedFunction(MethodType(getattr(self._module, call.name), self._db)).call(call.arguments))
        except Exception as error:
            if is_infrastructure(error):
                raise InfrastructureError(f"tool '{call.name}': {error}") from error
            return Result(f"Error: {error}", "invalid" if isinstance(error, CallError) else "error")
        return value if isinstance(value, Result) else Result(value)

    def run(self, action: Mapping[str, Any]) -> Any:
        return getattr(self._module, action["func_name"])(self._db, **action.get("arguments", {}))

    def fingerprint(self) -> Hashable:
        return hashlib.sha256(json.dumps(self._db, sort_keys=True, default=str).encode()).digest()

    def holds(self, assertion: Mapping[str, Any]) -> bool:
        return self.run(assertion) == assertion.get("assert_value", True)
