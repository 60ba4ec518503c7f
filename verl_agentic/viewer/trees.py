"""A task's tree as the page shows it: a line in the list, its text for searching, or in full."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from verl_agentic.episode import Episode, Group, Message, Result, Turn

_TITLE_LENGTH = 160


def rounded(value: Any) -> float | None:
    """Six significant digits, or None for whatever is not a finite number."""
    return float(f"{value:.6g}") if isinstance(value, int | float) and math.isfinite(value) else None


def summary(group: Group) -> dict[str, Any]:
    title = _text(group.task.prompt[-1].get("content")) if group.task.prompt else ""
    return {"id": group.task.id, "title": title[:_TITLE_LENGTH], "episodes": [*map(_outcome, _episodes(group))]}


def texts(group: Group) -> list[str]:
    """What the model and its tools wrote in each episode."""
    return [
        "".join(turn.text + "".join(message["text"] for message in _reply(turn)) for turn in episode.turns)
        for episode in _episodes(group)
    ]


def in_full(group: Group, tokenizer: Tokenizer | None) -> dict[str, Any]:
    task = group.task
    return {
        "id": task.id,
        "environment": task.environment,
        "answer": None if task.answer is None else _text(task.answer),
        "episodes": [_episode(episode, tokenizer) for episode in _episodes(group)],
    }


def token_texts(ids: Sequence[int], tokenizer: Tokenizer) -> list[str]:
    """Each token's share of the decoded text. A character that takes several tokens belongs to the last."""
    stream = DecodeStream(skip_special_tokens=False)
    pieces = [stream.step(tokenizer, token) or "" for token in ids]
    if pieces:  # The stream holds back a character that never ends.
        pieces[-1] += tokenizer.decode(ids, skip_special_tokens=False)[sum(map(len, pieces)) :]
    return pieces


def _episodes(group: Group) -> list[Episode]:
    return [*group.episodes, *group.failed]


def _outcome(episode: Episode) -> dict[str, Any]:
    return {"reward": rounded(episode.total_reward), "stop": episode.stop, "counted": episode.counted}


def _episode(episode: Episode, tokenizer: Tokenizer | None) -> dict[str, Any]:
    entropy_name, entropy = _entropy(episode)
    credit = episode.advantages.tolist() if "advantages" in episode.arrays else []
    numbers = zip_longest(credit, entropy, _recorded(episode, "logprobs"))
    return _outcome(episode) | {
        "id": episode.id,
        "parent": episode.parent and vars(episode.parent),
        "answer": episode.answer,
        "parts": _numbers(episode.reward_parts),
        "labels": {name: _text(value) for name, value in episode.labels.items()},
        "trained": episode.trained,
        "replayed": episode.replayed,
        "trainFrom": episode.train_from,
        "entropyName": entropy_name,
        "turns": [_turn(turn, numbers, tokenizer) for turn in episode.turns],
    }


def _entropy(episode: Episode) -> tuple[str, list[float]]:
    """The best measure that the run stored."""
    if "old_entropy" in episode.arrays:
        return "entropy", episode.array("old_entropy").tolist()
    if any(turn.entropies.size for turn in episode.turns):
        return "top-k entropy", _recorded(episode, "entropies")
    return "-log p", [-value for value in _recorded(episode, "logprobs")]


def _recorded(episode: Episode, name: str) -> list[float]:
    """The generator's numbers by action token. A turn that was written for the model has none."""
    actions = (segment for turn in episode.turns for segment in turn.action if segment.kind == "action")
    return [value for segment in actions for value in getattr(segment, name) or [math.nan] * len(segment.ids)]


def _turn(turn: Turn, numbers: Iterator[tuple[Any, ...]], tokenizer: Tokenizer | None) -> dict[str, Any]:
    """`numbers` gives each sampled token's advantage, entropy and log-probability. The turns share it."""
    ids = [token for segment in turn.action for token in segment.ids]
    sampled = [segment.kind == "action" for segment in turn.action for _ in segment.ids]
    rows = [next(numbers, (None,) * 3) if is_sampled else (None,) * 3 for is_sampled in sampled]
    return {
        "role": turn.role,
        "context": turn.context and [*map(_message, turn.context)],
        "hinted": turn.trained_prompt is not None,
        "note": turn.note,
        "text": turn.text,
        "tokens": token_texts(ids, tokenizer) if tokenizer else None,
        "sampled": [*map(int, sampled)],
        "advantage": [rounded(advantage) for advantage, _, _ in rows],
        "entropy": [rounded(entropy) for _, entropy, _ in rows],
        "logprob": [rounded(logprob) for _, _, logprob in rows],
        "observed": turn.tokens - len(ids),
        "calls": [
            {"name": call.name, "arguments": _text(call.arguments), "result": result and _result(result)}
            for call, result in zip_longest(turn.calls, turn.results[: len(turn.calls)])
        ],
        "reply": _reply(turn),
        "reward": rounded(turn.reward),
        "signals": _numbers(turn.signals),
        "state": turn.state,
    }


def _result(result: Result) -> dict[str, Any]:
    return {"text": result.text, "status": result.status, "truncated": result.truncated}


def _reply(turn: Turn) -> list[dict[str, str]]:
    if isinstance(turn.reply, str):
        return [{"role": "reply", "text": turn.reply}]
    return [*map(_message, turn.reply or ())]


def _message(message: Message) -> dict[str, str]:
    return {"role": _text(message.get("role")), "text": _text(message.get("content") or "")}


def _numbers(values: Mapping[str, Any]) -> dict[str, float | None]:
    return {name: rounded(value) for name, value in values.items()}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
