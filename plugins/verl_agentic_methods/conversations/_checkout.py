"""The domains of a checkout of τ²-bench, run by its own code."""

import os
import sys
from collections.abc import Hashable, Mapping
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

from verl_agentic import Call, Result, ToolSpec
from verl_agentic_methods._shared.loading import require_extra
from verl_agentic_methods.conversations._domain import Author, Domain, World, read_text


class CheckoutDomain(Domain):
    def __init__(self, root: Path, name: str | None, solo: bool) -> None:
        data = root / "data" / "tau2"
        # banking_knowledge searches its documents with a hosted embedding model.
        known = sorted({file.parent.name for file in data.glob("domains/*/tasks.json")} - {"banking_knowledge"})
        if name not in known:
            raise ValueError(f"`domain` must be one of {', '.join(known)}, not {name}")
        super().__init__(data / "domains" / name / "tasks.json")
        self._solo = solo
        try:
            self._make = _import(root, f"domains.{name}.environment").get_environment
            self._state = _import(root, "data_model.tasks").InitialState
            probe = self._make(solo_mode=solo)
        except (ImportError, OSError) as error:
            raise ValueError(f"{root}: the domain {name} cannot be loaded: {error}") from None
        own, users = _specs(probe.tools), _specs(probe.user_tools)
        self.specs = {"assistant": own + users, "user": []} if solo else {"assistant": own, "user": users}
        self.policy = probe.get_policy()
        self.guidelines = read_text(data / "user_simulator" / f"simulation_guidelines{'_tools' if users else ''}.md")
        kits = filter(None, (probe.tools, probe.user_tools))
        self._writing = {name for kit in kits for name in kit.get_tools() if kit.tool_mutates_state(name)}

    def start(self, initial_state: Mapping[str, Any]) -> World:
        environment, state = self._make(solo_mode=self._solo), self._state(**initial_state)
        environment.set_state(state.initialization_data, state.initialization_actions, [])
        return _World(environment, self._solo)

    def may_write(self, tool: str) -> bool:
        return tool in self._writing


class _World(World):
    def __init__(self, environment: Any, solo: bool) -> None:
        self._environment, self._solo = environment, solo

    def call(self, author: Author, call: Call) -> Result:
        # Their calculator is `eval`, where 9**9**9 would hold the interpreter, and so the whole worker, for ever.
        if call.name == "calculate" and "**" in str(call.arguments.get("expression")):
            return Result("Error: Invalid characters in expression", "error")
        environment = self._environment
        try:
            value = environment.make_tool_call(call.name, "assistant" if self._solo else author, **call.arguments)
            environment.sync_tools()
        except Exception as error:
            return Result(f"Error: {error}", "error")
        return Result(environment.to_json_str(value))

    def fingerprint(self) -> Hashable:
        return self._environment.get_db_hash(), self._environment.get_user_db_hash()

    def holds(self, assertion: Mapping[str, Any]) -> bool:
        checked = import_module("tau2.data_model.tasks").EnvAssertion(**assertion)
        return self._environment.run_env_assertion(checked, raise_assertion_error=False)


def _specs(toolkit: Any) -> list[ToolSpec]:
    return [ToolSpec(**tool.openai_schema["function"]) for tool in toolkit.get_tools().values()] if toolkit else []


def _import(root: Path, module: str) -> Any:
    """Skips the package's `__init__`, which loads LiteLLM, and so goes online. No `.env` file is read either."""
    require_extra("loguru", "tau2")
    from loguru import logger

    logger.disable("tau2")
    folder = root / "src" / "tau2"
    if "tau2" not in sys.modules:
        package = sys.modules["tau2"] = module_from_spec(ModuleSpec("tau2", None, is_package=True))
        package.__path__ = [str(folder)]
    if (loaded := Path(next(iter(sys.modules["tau2"].__path__))).resolve()) != folder.resolve():
        raise ValueError(f"a run can use one checkout of τ²-bench, and {loaded} is loaded already")
    settings = {"PYTHON_DOTENV_DISABLED": "1", "TAU2_DATA_DIR": str(root / "data")}
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        return import_module(f"tau2.{module}")
    finally:
        for name in settings:
            del os.environ[name]
        os.environ.update(before)
