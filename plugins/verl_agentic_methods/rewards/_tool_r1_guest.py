"""Runs once in a `tool_r1` sandbox. It is sent as text, and defines the functions that the model's code can call."""

import json
import sys
from collections.abc import Callable
from typing import Any

REQUEST = "\x1e"
"""What follows this at the end of the output is for the host."""


def install(namespace: dict[str, Any], functions: dict[str, list[str]]) -> None:
    def ask(request: dict[str, Any]) -> Any:
        print(REQUEST + json.dumps(request, default=str), end="", file=sys.__stdout__, flush=True)
        return json.loads(namespace["__pause__"]())

    def define(name: str, parameters: list[str]) -> Callable[..., str]:
        def function(*values: Any, **named: Any) -> str:
            if len(values) > len(parameters):
                raise TypeError(f"{name}() takes {len(parameters)} arguments, but {len(values)} were given")
            ok, text = ask({"name": name, "arguments": dict(zip(parameters, values, strict=False)) | named})
            if not ok:
                raise RuntimeError(text)
            return text

        return function

    def final_answer(answer: Any) -> None:
        ask({"answer": str(answer)})

    namespace |= {name: define(name, parameters) for name, parameters in functions.items()}
    namespace["final_answer"] = final_answer
