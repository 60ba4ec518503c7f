"""One of GEM's environments."""

import logging
from typing import Any

from verl_agentic_methods.environments._guests.errors import InputError, require
from verl_agentic_methods.environments._guests.games import forbid_downloads, import_game, naming_missing_data

_RUN_THE_MODELS_TEXT = ("code_env", "math_env", "math_visual_env", "reasoning_gym")


def prepare(game: str | None) -> None:
    require("gem", "run `python -m venv gem && gem/bin/pip install gem-llm`, and set `python: gem/bin/python`")
    logging.basicConfig()  # Else GEM would switch on the INFO lines of every library.
    forbid_downloads()
    from gem.envs.registration import ENV_REGISTRY

    if game:
        import_game(game, ENV_REGISTRY)


class Game:
    def __init__(self, game: str, kwargs: dict[str, Any], seed: int, unsafe: bool) -> None:
        from gem.envs.registration import ENV_REGISTRY, make

        if import_game(game, ENV_REGISTRY).removeprefix("gem.envs.") in _RUN_THE_MODELS_TEXT and not unsafe:
            raise InputError(
                f"{game} runs or evaluates the model's text with no sandbox. Set `unsafe_no_sandbox: true`"
            )
        with naming_missing_data():
            self._environment, self._seed = make(game, **kwargs), seed

    def reset(self) -> dict[str, Any]:
        return {"text": _text(*self._environment.reset(seed=self._seed % 2**32))}

    def step(self, action: str) -> dict[str, Any]:
        observation, reward, terminated, truncated, info = self._environment.step(action)
        return {"text": _text(observation, info), "reward": float(reward), "done": bool(terminated or truncated)}

    def close(self) -> None:
        pass


def _text(observation: Any, info: dict[str, Any]) -> str:
    return f"{str(observation).strip()}\n{info.get('suffix', '')}".strip()
