"""Scripted stand-ins for a recipe's side models, and a second small policy for its trained ones."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import torch

from benchmarks.arena.reader import Reader
from benchmarks.arena.weights import CAPACITY, Weights, log_softmax, tables
from verl_agentic import InputError, Message, Plugin, Segment, SideModel, TrainedModel
from verl_agentic.episode import Array
from verl_agentic.side_models.replies import Action

CONVICTION = 4.0
"""The logit that a teacher adds to its favourite word."""


class ScriptedModel(SideModel):
    """Chats by the family's script of its name. Under any name it is also a teacher that scores, and an embedder."""

    reader: Any
    seed: int

    async def chat(self, messages: Sequence[Message], *, max_tokens: int, temperature: float = 0, seed: int = 0) -> str:
        scripts, name = self.reader.family.scripts(), self.path
        if name not in scripts:
            raise InputError(f"these tasks have no scripted model '{name}', only: {', '.join(scripts)}")
        request = "\n".join(message["content"] for message in messages)
        return scripts[name](request, Random(f"{self.path} {self.seed} {seed} {request}"))

    async def sample(self, messages: Sequence[Message], **settings: Any) -> tuple[str, list[float]]:
        return await self.chat(messages, **settings), []

    async def act(self, messages: Sequence[Message], *, seed: int = 0, **settings: Any) -> Action:
        return Action(await self.chat(messages, max_tokens=settings["max_tokens"], seed=seed))

    async def choose(self, messages: Sequence[Message], options: Sequence[str]) -> list[float]:
        reply = await self.chat(messages, max_tokens=1)
        return [float(option == reply) for option in options]

    async def embed(self, texts: Sequence[str]) -> Array:
        rows = np.array([self.reader.family.topics(text) for text in texts])
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    async def logprobs(self, context_ids: Sequence[int], continuation_ids: Sequence[int]) -> list[float]:
        odds = map(self._odds, self.reader.before_each(context_ids, continuation_ids))
        return [own.get(token, 0.0) for own, token in zip(odds, continuation_ids, strict=True)]

    async def top_logprobs(
        self, context_ids: Sequence[int], continuation_ids: Sequence[int], k: int
    ) -> tuple[list[list[int]], list[list[float]]]:
        odds = [self._odds(state) for state in self.reader.before_each(context_ids, continuation_ids)]
        ids = [sorted(own, key=own.__getitem__, reverse=True)[:k] for own in odds]
        return ids, [[own[token] for token in best] for own, best in zip(odds, ids, strict=True)]

    def _odds(self, state: int) -> dict[int, float]:
        reader: Reader = self.reader
        ids = reader.menu(state).ids
        if len(ids) == 1:
            return {ids[0]: 0.0}
        favourite = reader.family.favourite(reader.seen[state], f"{self.path} {self.seed}")
        logits = [CONVICTION * (reader.words[token] == favourite) for token in ids]
        return dict(zip(ids, log_softmax(logits).tolist(), strict=True))


class SecondPolicy(TrainedModel):
    """A copy of the untrained policy, with the same learning rate."""

    reader: Any
    weights: Any

    def logprobs(self, row: Sequence[Segment], *, initial: bool = False) -> Array:
        weights = np.zeros(CAPACITY) if initial else self.weights.values
        return self._logprobs([row], torch.from_numpy(weights)).double().numpy()

    def update(self, rows: Iterable[tuple[Sequence[Segment], Array | float]]) -> float:
        rows, weights = list(rows), self.weights.tensor()
        tokens = [sum(len(segment.ids) for segment in row if segment.kind == "action") for row, _ in rows]
        if not sum(tokens):
            return 0.0
        slopes = np.concatenate([np.broadcast_to(slope, size) for (_, slope), size in zip(rows, tokens, strict=True)])
        loss = (self._logprobs([row for row, _ in rows], weights) * torch.from_numpy(slopes)).sum()
        gradient = torch.autograd.grad(loss, weights)[0].numpy()
        self.weights.step(gradient)
        return float(np.linalg.norm(gradient))

    def _logprobs(self, rows: Sequence[Sequence[Segment]], weights: torch.Tensor) -> torch.Tensor:
        states: list[int] = []
        tokens: list[int] = []
        for row in rows:
            state = 0
            for segment in row:
                if segment.kind == "action":
                    states += self.reader.before_each((), segment.ids, state)
                    tokens += segment.ids
                state = self.reader.after(segment.ids, state)
        table, _, menus = tables(self.reader, states, weights)
        return table[menus, torch.tensor(tokens)]


def replace_models(plugins: Iterable[Plugin], reader: Reader, seed: int, lr: float) -> None:
    def stand_in(value: Any, plugin: Plugin) -> Any:
        if isinstance(value, list):
            return [stand_in(item, plugin) for item in value]
        if isinstance(value, TrainedModel):
            return SecondPolicy(reader=reader, weights=Weights(lr))
        if not isinstance(value, SideModel):
            return value
        if Path(value.path).parent.name != "scripted":
            names = ", ".join(f"scripted/{name}" for name in [*reader.family.scripts(), "teacher", "embedder"])
            raise InputError(f"the {plugin} uses {value.path}, and the arena runs no real model. It has: {names}")
        return ScriptedModel(path=Path(value.path).name, reader=reader, seed=seed)

    for plugin in plugins:
        vars(plugin).update({name: stand_in(value, plugin) for name, value in plugin})
