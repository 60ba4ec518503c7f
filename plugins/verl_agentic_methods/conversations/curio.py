import asyncio
from collections.abc import Sequence
from functools import partial
from itertools import zip_longest
from string import ascii_uppercase
from typing import Literal

import numpy as np
from pydantic import Field, NonNegativeFloat

from verl_agentic import Advantage, Array, Context, Episode, Group, InputError, Setup, Signal, Task, Tree, Turn
from verl_agentic_methods._shared.judging import QUOTING_NOTE, ask_within_context, quoted
from verl_agentic_methods._shared.once import once_per_tree
from verl_agentic_methods._shared.parameters import ChatModel, Rate
from verl_agentic_methods._shared.statistics import exact_mean
from verl_agentic_methods._shared.tasks import column, last_user_message, list_column

PAPER = "arXiv 2504.03206"
CURIOSITY = "curiosity"
_FLOOR = 1e-4
_MAX_TYPES = 20
"""A server gives the probabilities of this many first tokens."""


class Curiosity(Signal):
    """`curiosity` on each turn that a user answers: how much the answer improved a frozen model's guess at their type.

    A row lists the possible `types`, and has the true one in `user_type`. The guesser sees the user's first message
    and the messages since, but no brief, reasoning or call. It is asked once for each distinct dialogue of a tree.
    """

    name = "curio"
    paper = PAPER
    evidence = "abstract"

    guesser: ChatModel
    """The model that guesses."""
    potential: Literal["accuracy", "log_accuracy", "entropy"] = "accuracy"
    """The true type's probability, its logarithm, or minus the guess's entropy, which the paper found to be gamed."""
    gamma: Rate = 1.0
    """A turn earns `gamma` times the potential after it, less that before it."""
    max_chars: int = Field(8000, ge=32)
    """A longer dialogue loses its middle."""

    def gives(self) -> set[str]:
        return {CURIOSITY}

    def check(self, setup: Setup) -> None:
        if setup.max_turns < 2:
            raise ValueError("it pays for the user's replies, so agentic.max_turns must be at least 2")
        for task in setup.tasks:
            _types(task)

    async def measure(self, episode: Episode, tree: Tree) -> None:
        answered = [turn for turn in episode.turns if _user_reply(turn)]
        if not answered:
            return
        lines = [_line("User", last_user_message(episode.turns[0].context or []))]
        lines += [f"{_line('Assistant', turn.speech)}\n{_line('User', _user_reply(turn))}" for turn in answered]
        dialogues = ["\n".join(lines[: end + 1]) for end in range(len(lines))]
        asked = (once_per_tree(tree, (id(self), text), partial(self._level, tree.task, text)) for text in dialogues)
        levels = await asyncio.gather(*asked)
        for turn, before, after in zip(answered, levels, levels[1:], strict=False):
            turn.signals[CURIOSITY] = self.gamma * after - before

    async def _level(self, task: Task, dialogue: str) -> float:
        types, true = _types(task)
        belief = await ask_within_context(partial(self._belief, types, dialogue), self.max_chars)
        if self.potential == "entropy":
            return float(belief @ np.log(belief))
        return float(belief[true] if self.potential == "accuracy" else np.log(belief[true]))

    async def _belief(self, types: list[str], dialogue: str, max_chars: int) -> Array:
        letters = list(ascii_uppercase[: len(types)])  # A server's probabilities tell options apart by their start.
        options = "\n".join(f"{letter}: {name}" for letter, name in zip(letters, types, strict=True))
        request = (
            f"{QUOTING_NOTE}\n\n{quoted(dialogue, max_chars)}\n\nWhich type is the user?\n{options}\nGive the letter."
        )
        belief = np.maximum(await self.guesser.choose([{"role": "user", "content": request}], letters), _FLOOR)
        return belief / belief.sum()


def _user_reply(turn: Turn) -> str:
    return last_user_message(turn.reply) if isinstance(turn.reply, list) and not turn.calls else ""


def _line(author: str, text: str) -> str:
    """Further lines are indented, so that the policy cannot speak as the user."""
    return "\n  ".join(f"{author}: {text.strip()}".splitlines())


def _types(task: Task) -> tuple[list[str], int]:
    """The task's types, and the place of the true one."""
    listed, true = list_column(task, "types") or column(task, "types"), str(column(task, "user_type"))
    types = list(map(str, listed)) if isinstance(listed, list) else []
    if not 2 <= len(set(types)) == len(types) <= _MAX_TYPES:
        raise InputError(f"task {task.id}: `types` must list 2 to {_MAX_TYPES} different types, not {listed!r:.80}")
    if true not in types:
        raise InputError(f"task {task.id}: its `user_type` '{true:.60}' is not among its `types`")
    return types, types.index(true)


class CuriosityCredit(Advantage):
    """Adds to each turn's advantage its `curiosity`, less the group's mean at that turn. List it after an estimator.

    The paper adds it to what GAE carries back, which needs a critic. Added to the episode's reward, the turns' shares
    would sum to one number that no longer says which of them helped.
    """

    name = "curio"
    paper = PAPER
    evidence = "abstract"
    transforms = True

    weight: NonNegativeFloat = 1.0
    """The weight of the curiosity."""

    def needs(self) -> set[str]:
        return {CURIOSITY}

    def check(self, setup: Setup) -> None:
        setup.require_groups()

    def assign(self, groups: Sequence[Group], context: Context) -> None:
        for episodes in (group.counted for group in groups):
            earned = [[turn.signals.get(CURIOSITY, 0.0) for turn in episode.turns] for episode in episodes]
            means = [exact_mean(np.array([r for r in at if r is not None])) for at in zip_longest(*earned)]
            for episode, own in zip(episodes, earned, strict=True):
                credit = self.weight * (np.array(own) - means[: len(own)])
                episode.advantages = episode.advantages + episode.per_token(credit)
