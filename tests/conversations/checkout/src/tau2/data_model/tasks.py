from dataclasses import dataclass
from types import SimpleNamespace

EnvAssertion = SimpleNamespace


@dataclass
class InitialState:
    initialization_data: dict | None = None
    initialization_actions: list | None = None
