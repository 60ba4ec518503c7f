"""One of TextArena's games."""

from collections import defaultdict
from typing import Any, NoReturn

from verl_agentic_methods.environments._guests.errors import InfrastructureError, InputError, require
from verl_agentic_methods.environments._guests.games import forbid_downloads, import_game, naming_missing_data


def prepare(game: str | None) -> None:
    require("textarena", 'pip install "verl-agentic[textarena]"')
    forbid_downloads()
    import textarena

    textarena.agents.OpenRouterAgent.__init__ = _refuse_openrouter
    if game:
        import_game(game, textarena.envs.registration.ENV_REGISTRY)


def _refuse_openrouter(*_: Any, **__: Any) -> NoReturn:
    raise InputError("this game would send the episode to a model on OpenRouter, so it cannot be used")


class Game:
    """An answer has the policy's `text`, or else the messages from which the `opponent` must move."""

    def __init__(self, game: str, kwargs: dict[str, Any], seed: int, players: int) -> None:
        import textarena

        import_game(game, textarena.envs.registration.ENV_REGISTRY)
        with naming_missing_data():
            self._game = textarena.make(game, **kwargs)
        # The wrappers tidy moves, which we keep, and repeat the whole game in each observation, which we don't.
        self._bare = self._game
        while isinstance(self._bare, textarena.Wrapper):
            self._bare = self._bare.env
        self._seed, self._players, self._seat = seed, players, seed % players
        self._mover = self._seat
        self._conversations: dict[int, list[dict[str, str]]] = defaultdict(list)

    def reset(self) -> dict[str, Any]:
        try:
            with naming_missing_data():
                self._game.reset(num_players=self._players, seed=self._seed)
        except AssertionError as error:
            raise InputError(f"the game cannot start with `players: {self._players}`: {error}") from None
        return self._observe()

    def step(self, move: str) -> dict[str, Any]:
        self._conversations[self._mover].append({"role": "assistant", "content": move})
        try:
            done, _ = self._game.step(move)
        except Exception as error:
            if self._mover == self._seat:
                raise
            raise InfrastructureError(f"the opponent's move broke the game: {error!r}") from error
        if not done:
            return self._observe()
        rewards, _ = self._game.close()
        reward = float((rewards or {}).get(self._seat, -1))
        return {"text": "", "reward": max(0.0, reward if self._players == 1 else (reward + 1) / 2), "done": True}

    def close(self) -> None:
        pass

    def _observe(self) -> dict[str, Any]:
        self._mover, messages = self._bare.get_observation()
        names = self._bare.state.role_mapping
        lines = [
            f"[{names.get(sender, f'Player {sender}')}] {text}" if sender >= 0 else str(text)
            for sender, text, kind in messages
            if sender != self._mover or kind.name != "PLAYER_ACTION"
        ]
        text = "\n".join(lines).strip() or "It is your move."
        self._conversations[self._mover].append({"role": "user", "content": text})
        if self._mover != self._seat:
            return {"opponent": self._conversations[self._mover]}
        return {"text": text, "reward": 0.0, "done": False}
