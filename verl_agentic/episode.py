"""The vocabulary. A task's rollouts form a group: one tree of token segments, which episodes are paths through."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Message = dict[str, Any]
"""A `role` and a text as `content`. Any `images` follow the text, or stand where it has U+FFFC."""
Array = NDArray[np.float64]


@dataclass(frozen=True)
class Task:
    """One row of a task file."""

    id: str
    """Unique in a run, and the same in every epoch."""
    prompt: list[Message]
    answer: Any = None
    """Text, a list of accepted texts, or whatever the task's verifier understands."""
    environment: str = "default"
    extra: Mapping[str, Any] = field(default_factory=dict)
    """The row's other columns, such as verl's `data_source` and `extra_info`."""


class StopReason(StrEnum):
    """Why an episode ended."""

    ANSWER = "answer"
    """The model ended a turn, at a stop tag or its end token, and called no tool."""
    ENVIRONMENT = "environment"
    """A tool ended the episode, or its agent raised an exception."""
    TURN_LIMIT = "turn_limit"
    LENGTH = "length"
    """The turn, the response or the context ran out of tokens."""
    FAILURE = "failure"
    """A tool's or a verifier's infrastructure failed. Such an episode is never trained."""

    @property
    def cut_off(self) -> bool:
        """Whether the episode ran into a limit on turns or tokens."""
        return self in (StopReason.TURN_LIMIT, StopReason.LENGTH)


@dataclass(frozen=True, slots=True)
class Routing:
    """The experts that a mixture of experts chose for a run of a row's tokens.

    They are bytes, as an array would keep its whole tree in Ray's object store.
    """

    token: np.dtype[Any]
    """One token's part: an integer for each layer and each of its chosen experts."""
    start: int
    """The row position of the first token."""
    context: bytes
    """For the tokens that no earlier request of the row routed, such as a prompt's or an observation's."""
    predictors: bytes
    """For the token before each sampled one."""

    @property
    def end(self) -> int:
        return self.start + (len(self.context) + len(self.predictors)) // self.token.itemsize

    def head(self, sampled: int) -> Routing:
        return replace(self, predictors=self.predictors[: sampled * self.token.itemsize])

    def experts(self) -> NDArray[Any]:
        """By token, layer and choice."""
        return np.frombuffer(self.context + self.predictors, self.token)


@dataclass(frozen=True, eq=False)
class Segment:
    """A run of tokens from one source. Episodes that share tokens hold the same segment object."""

    kind: Literal["prompt", "forced", "action", "observation"]
    """Only `action` tokens were sampled, and only they are trained."""
    ids: Sequence[int]
    logprobs: Sequence[float] = ()
    """The generator's: after temperature, and on the CPU backend before top-p, top-k and bans."""
    entropies: Sequence[float] = ()
    """-sum(p ln p) over the top k tokens and the sampled one, not renormalised. See `Plugin.entropy_top_k`."""
    weight_version: int = 0
    """How many training steps lie behind the weights that sampled it."""
    extras: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """Arrays whose first axis is its tokens. The core only keeps them."""
    images: Sequence[str] = ()
    """The images that its tokens stand for, in order, as `data:` URLs."""
    routing: Routing | None = field(default=None, repr=False)
    """With router replay, the experts behind its sampled tokens. No file keeps them."""

    def head(self, tokens: int) -> Segment:
        """Its first tokens, with their numbers."""
        if tokens >= len(self.ids):
            return self
        ids, logprobs, entropies = self.ids[:tokens], self.logprobs[:tokens], self.entropies[:tokens]
        extras = {name: array[:tokens] for name, array in self.extras.items()}
        routing = self.routing and self.routing.head(tokens)
        return replace(self, ids=ids, logprobs=logprobs, entropies=entropies, extras=extras, routing=routing)


@dataclass(frozen=True)
class Call:
    """A tool call as the model wrote it."""

    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    error: str | None = None
    """What is wrong with it, if it could not be parsed. Such a call runs nothing."""


@dataclass(frozen=True)
class Result:
    """What a call returned."""

    text: str
    status: Literal["ok", "error", "invalid", "timeout"] = "ok"
    """`error`: it ran and failed, like code that raises. `invalid`: it never ran."""
    reward: float = 0.0
    """It is added to the turn's reward."""
    done: bool = False
    """Ends the episode."""
    state: str | None = None
    """A key for the environment's state after the call."""
    truncated: bool = False
    """Whether the text was cut, as to the tool manager's `max_result_chars`."""
    images: Sequence[Any] = ()
    """Shown after the text. A tool gives whatever `as_image` takes, and a turn keeps `data:` URLs."""


@dataclass(slots=True)
class Turn:
    """One action of the model and the observation that answered it."""

    prompt: Segment | None = None
    """The context's tokens, if this turn starts a row: the first turn does, and any whose context was rebuilt."""
    context: list[Message] | None = None
    """The messages, if this turn starts a conversation: the first turn does, and any that its agent gave others."""
    action: list[Segment] = field(default_factory=list)
    """Forced and sampled segments, in order."""
    observation: Segment | None = None
    """Tool results with the template's tokens around them."""
    text: str = ""
    """The action, decoded, without the end token and without what a last token adds after a stop tag."""
    speech: str = ""
    """`text` without its reasoning blocks. Calls and answers are read from this alone."""
    reply: str | list[Message] | None = None
    """The observation as text inside the model's message, or as new messages."""
    calls: list[Call] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    state: str | None = None
    """A key for the environment's state before the action."""
    reward: float = 0.0
    """The sum of its results' rewards, with whatever an agent or a shaper adds."""
    role: str = "policy"
    signals: dict[str, float] = field(default_factory=dict)
    """Numbers that plugins have measured, by name."""
    trained_prompt: Segment | None = None
    """What the row that this turn starts is trained after, if not `prompt`: the same without a hint, say.

    The old log-probabilities keep `prompt`, so the importance ratio corrects for the change.
    """
    predicted_positions: Sequence[int] = ()
    """The positions in the observation whose log-probabilities a loss gets, as `observation_logprobs`."""
    offered_tools: list[dict[str, Any]] | None = None
    """OpenAI's schemas of the tools that the model was told of, if those were not the environment's."""
    note: str = ""
    """What the guides added to the prompt for this turn. `context` is without it."""

    @property
    def segments(self) -> list[Segment]:
        """The response: the action, then the observation."""
        return [*self.action, self.observation] if self.observation else self.action

    @property
    def action_tokens(self) -> int:
        """How many tokens were sampled."""
        return sum(len(segment.ids) for segment in self.action if segment.kind == "action")

    @property
    def tokens(self) -> int:
        """How many response tokens it has: forced, sampled and observed."""
        return sum(len(segment.ids) for segment in self.segments)

    @property
    def logprobs(self) -> Array:
        """The generator's, for each sampled token."""
        return np.array([value for segment in self.action for value in segment.logprobs], dtype=np.float64)

    @property
    def entropies(self) -> Array:
        """The generator's, for each sampled token. It is empty unless a plugin asks with `entropy_top_k`."""
        return np.array([value for segment in self.action for value in segment.entropies], dtype=np.float64)


@dataclass(frozen=True)
class Parent:
    """Where an episode was forked."""

    id: str
    tokens: int
    """How many response tokens the two share, observations included."""


@dataclass(eq=False, slots=True, weakref_slot=True)
class Episode:
    """One attempt at a task, whole: a fork lists the turns that it inherited too."""

    id: str
    """Unique in its group."""
    turns: list[Turn] = field(default_factory=list)
    parent: Parent | None = None
    labels: dict[str, Any] = field(default_factory=dict)
    """What plugins note about it. A fork inherits them, and the episode file keeps them."""
    stop: StopReason | None = None
    """None while it can still grow."""
    answer: str | None = None
    """The final answer, which the tool manager reads from the model's own text only."""
    accuracy: float = 0.0
    """The first verifier's score, which weights and shapers leave alone. With no verifier, the turns' rewards."""
    reward: float = 0.0
    """The outcome reward. The turns' rewards are apart; `total_reward` adds them."""
    reward_parts: dict[str, float] = field(default_factory=dict)
    """Each verifier's score before its weight, and what each shaper added."""
    counted: bool = True
    """Whether it enters group statistics and reward metrics."""
    trained: bool = True
    """Whether its tokens reach the loss."""
    train_from: int = 0
    """The response position before which tokens are masked: `parent.tokens` trains a shared prefix once in all."""
    arrays: dict[str, Array | float] = field(default_factory=dict)
    """Numbers for the loss, by name: one for the episode, or one per action token.

    Where something needs them, the trainer adds `old_logprobs`, `old_entropy`, `ref_logprobs`, `values` and
    `token_rewards`.
    """
    replayed: bool = False
    """Whether it was not sampled in this step, like a replay or a demonstration.

    Its segments' `logprobs` are then never read: it is trained as if the current policy had sampled it.
    """
    tables: dict[str, NDArray[Any]] = field(default_factory=dict)
    """Arrays for the loss with several numbers per action token, such as a teacher's distribution.

    The first axis is the action tokens, and the others are the same in every episode. Episode files leave them out.
    """

    @property
    def advantages(self) -> Array:
        """A number per action token, 0 until set. Setting one number gives it to every token.

        The array is read-only: to change it, assign a new one.
        """
        return self.array("advantages") if "advantages" in self.arrays else np.broadcast_to(0.0, self.action_tokens)

    @advantages.setter
    def advantages(self, value: Array | float) -> None:
        self.arrays["advantages"] = value

    @property
    def action_tokens(self) -> int:
        """How many tokens were sampled."""
        return sum([len(part.ids) for turn in self.turns for part in turn.action if part.kind == "action"])

    @property
    def tokens(self) -> int:
        """How many response tokens it has: forced, sampled and observed."""
        return sum(turn.tokens for turn in self.turns)

    @property
    def tool_calls(self) -> int:
        """How many calls the model wrote, invalid ones included."""
        return sum([len(turn.calls) for turn in self.turns])

    @property
    def total_reward(self) -> float:
        """The outcome reward with the turns' and tokens' rewards, such as verl's KL penalty."""
        token_rewards = float(np.sum(self.arrays["token_rewards"])) if "token_rewards" in self.arrays else 0.0
        return self.reward + sum([turn.reward for turn in self.turns]) + token_rewards

    @property
    def positions(self) -> NDArray[np.int64]:
        """The response position of each action token."""
        segments = [segment for turn in self.turns for segment in turn.segments]
        sampled = np.array([segment.kind == "action" for segment in segments], dtype=bool)
        return np.flatnonzero(np.repeat(sampled, [len(segment.ids) for segment in segments]))

    def rewards_by_token(self) -> Array:
        """`total_reward` by action token: a turn's reward falls on its last one, and the outcome on the episode's."""
        rewards = np.zeros(self.action_tokens) + self.arrays.get("token_rewards", 0.0)
        if rewards.size:
            ends = np.cumsum([turn.action_tokens for turn in self.turns]) - 1
            np.add.at(rewards, ends.clip(min=0), [turn.reward for turn in self.turns])
            rewards[-1] += self.reward
        return rewards

    def per_token(self, per_turn: Sequence[float] | Array) -> Array:
        """Spreads one number per turn over the turn's action tokens."""
        return np.repeat(np.asarray(per_turn, dtype=np.float64), [turn.action_tokens for turn in self.turns])

    def array(self, name: str) -> Array:
        """The named array, with a number per action token even if it was stored as one for the episode."""
        return np.broadcast_to(np.asarray(self.arrays[name], dtype=np.float64), (self.action_tokens,))

    def messages(self) -> list[Message]:
        """The latest conversation, with the model's raw text as its messages' content."""
        messages: list[Message] = []
        written = ""  # The model's open message, which inline replies continue.
        for turn in self.turns:
            if turn.context is not None:
                messages, written = list(turn.context), ""
            written += turn.text
            if isinstance(turn.reply, str):
                written += turn.reply
            else:
                messages += [{"role": "assistant", "content": written}, *(turn.reply or [])]
                written = ""
        return [*messages, {"role": "assistant", "content": written}] if written else messages

    def rows(self) -> Iterator[list[Turn]]:
        """The runs of turns that extend one token sequence."""
        starts = [index for index, turn in enumerate(self.turns) if index == 0 or turn.prompt is not None]
        for start, end in zip(starts, [*starts[1:], len(self.turns)], strict=False):
            yield self.turns[start:end]


@dataclass(eq=False, slots=True)
class Group:
    """The episodes of one task in one step."""

    task: Task
    episodes: list[Episode]
    generated_tokens: int = 0
    """Tokens sampled for this task, those of discarded episodes included."""
    failed: list[Episode] = field(default_factory=list)
    """Episodes left out because the infrastructure failed, each with the cause as its label `failure`."""

    @property
    def counted(self) -> list[Episode]:
        """The episodes that enter group statistics."""
        return [episode for episode in self.episodes if episode.counted]
