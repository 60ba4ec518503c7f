"""Converts a task's tree to JSON for the page: a summary for the list, its text for searching, or every detail."""

import json
import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from verl_agentic.episode import Episode, Group, Message, Result, Task, Turn
from verl_agentic.rollout.decisions import DECISIONS
from verl_agentic.viewer.images import marked_images, number_images, shown_images
from verl_agentic.vision.images import MARK

_TITLE_LENGTH = 160


def rounded(value: Any) -> float | None:
    """Six significant digits, or None for whatever is not a finite number."""
    return float(f"{value:.6g}") if isinstance(value, int | float) and abs(value) < sys.float_info.max else None


def summary(group: Group) -> dict[str, Any]:
    title = _question(group.task)[:_TITLE_LENGTH]
    return {"id": _text(group.task.id), "title": title, "episodes": [*map(_outcome, _episodes(group))]}


def texts(group: Group, tokenizer: Tokenizer | None) -> dict[str, Any]:
    """All the text that the page shows of a tree. Episodes share most, so they name their `pieces` by index."""
    task, pieces = group.task, dict[str, int]()
    shared = [task.id, _question(task), _environment(task), _expected(task)]

    def indices(found: Iterable[Any]) -> list[int]:
        return sorted({pieces.setdefault(_text(text), len(pieces)) for text in found if text})

    episodes = [
        {"response": indices(_response_texts(episode, tokenizer)), "other": indices([*shared, *_other_texts(episode)])}
        for episode in _episodes(group)
    ]
    return {"pieces": [*pieces], "episodes": episodes}


def details(group: Group, tokenizer: Tokenizer | None) -> dict[str, Any]:
    task, episodes = group.task, [_episode(episode, tokenizer) for episode in _episodes(group)]
    return {
        "images": number_images(episodes),
        "id": _text(task.id),
        "environment": _environment(task),
        "answer": _expected(task),
        "episodes": episodes,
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


def _question(task: Task) -> str:
    return _message(task.prompt[-1])["text"] if task.prompt else ""


def _environment(task: Task) -> str | None:
    return None if task.environment == "default" else task.environment


def _expected(task: Task) -> str | None:
    return None if task.answer is None else _text(task.answer)


def _response_texts(episode: Episode, tokenizer: Tokenizer | None) -> Iterator[str | None]:
    """What the model and its tools wrote. Turns and replies are joined, as a match may run from one into the next."""
    yield "".join(turn.text + "".join(message["text"] for message in _reply(turn)) for turn in episode.turns)
    yield episode.answer
    for turn in episode.turns:
        # The tokens show more than the text: the end token, and what follows a stop tag.
        if tokenizer and (shown := tokenizer.decode(_action_ids(turn), skip_special_tokens=False)) != turn.text:
            yield shown
        yield from (text for call in turn.calls for text in (call.name, _text(call.arguments)))
        yield from (result.text for result in turn.results)


def _other_texts(episode: Episode) -> Iterator[str | None]:
    yield from _reward_parts(episode)
    yield from (text for label in _labels(episode).items() for text in label)
    yield _diff(episode)
    yield from (text for _, decision in _decisions(episode) for text in decision.values())
    for turn in episode.turns:
        yield from (turn.role, turn.note, turn.state, *turn.signals)
        yield from (_message(message)["text"] for message in turn.context or ())


def _reward_parts(episode: Episode) -> dict[str, float]:
    """Parts that add up to the total reward. The stored ones lack the verifiers' weights and most other rewards."""
    turns = {"turn rewards": sum(turn.reward for turn in episode.turns)}
    tokens = {"token rewards (KL)": float(np.sum(episode.arrays.get("token_rewards", 0.0)))}
    missing = episode.total_reward - sum(value or 0 for value in episode.reward_parts.values())
    # A shaper's part already holds what it added to turns or tokens.
    for added in (turns | tokens, tokens, turns, {}):
        if math.isclose(sum(added.values()), missing, abs_tol=1e-9):
            break
    else:
        added = turns | tokens
        added["weights and other"] = missing - sum(added.values())
    return episode.reward_parts | {name: value for name, value in added.items() if value}


def _trained_advantages(episode: Episode) -> list[float]:
    """The advantage of each sampled token, or NaN where the loss masks it."""
    if "advantages" not in episode.arrays or not episode.trained:
        return []
    return np.where(episode.positions >= episode.train_from, episode.advantages, np.nan).tolist()


def _action_ids(turn: Turn) -> list[int]:
    return [token for segment in turn.action for token in segment.ids]


def _outcome(episode: Episode) -> dict[str, Any]:
    return {"reward": rounded(episode.total_reward), "stop": episode.stop, "counted": episode.counted}


def _episode(episode: Episode, tokenizer: Tokenizer | None) -> dict[str, Any]:
    entropy_name, entropy = _entropy(episode)
    numbers = zip_longest(_trained_advantages(episode), entropy, _recorded(episode, "logprobs"))
    decisions = _decisions(episode)
    return _outcome(episode) | {
        "id": episode.id,
        "parent": episode.parent and vars(episode.parent),
        "answer": episode.answer,
        "parts": _numbers(_reward_parts(episode)),
        "labels": _labels(episode),
        "diff": _diff(episode),
        "trained": episode.trained,
        "replayed": episode.replayed,
        "trainFrom": episode.train_from,
        "entropyName": entropy_name,
        "turns": [
            _turn(turn, numbers, tokenizer)
            | {"decisions": [each for at, each in decisions if at == index], "marked": marked}
            for index, (turn, marked) in enumerate(zip(episode.turns, marked_images(episode), strict=True))
        ],
    }


def _labels(episode: Episode) -> dict[str, str]:
    """Those that have no place of their own on the page."""
    placed = {"diff": _diff(episode) is not None, DECISIONS: episode.labels.get(DECISIONS) == [] or _decisions(episode)}
    return {name: _text(value) for name, value in episode.labels.items() if not placed.get(name)}


def _diff(episode: Episode) -> str | None:
    return diff if isinstance(diff := episode.labels.get("diff"), str) else None


def _decisions(episode: Episode) -> list[tuple[Any, dict[str, str]]]:
    """The guards', each with the index of its turn. A label may hold anything."""
    stored = episode.labels.get(DECISIONS)
    if not isinstance(stored, list) or not all(isinstance(each, dict) and "turn" in each for each in stored):
        return []
    return [(each["turn"], {key: _text(each[key]) for key in each if key != "turn"}) for each in stored]


def _entropy(episode: Episode) -> tuple[str, list[float]]:
    """The name and values of the best measure of entropy that the run stored."""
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
    """A turn as JSON. It takes each sampled token's advantage, entropy and log-probability from `numbers`."""
    ids = _action_ids(turn)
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
        "userTurns": _user_turns(turn),
        "reward": rounded(turn.reward),
        "signals": _numbers(turn.signals),
        "state": turn.state,
    }


def _result(result: Result) -> dict[str, Any]:
    return {"text": result.text, "status": result.status, "truncated": result.truncated}


def _reply(turn: Turn) -> list[dict[str, Any]]:
    if isinstance(turn.reply, str):
        return [{"role": "reply", "text": turn.reply}]
    return [*map(_message, turn.reply or ())]


def _user_turns(turn: Turn) -> list[int]:
    """Which messages of its reply are a user's own. A tool manager may give results in that role too."""
    messages, results = _reply(turn), 0
    if turn.calls and messages and messages[0]["role"] == "user":  # They come first: all in one, or one each.
        in_one = all(result.text in messages[0]["text"] for result in turn.results)
        results = 1 if in_one else len(turn.calls)
    return [index for index, message in enumerate(messages) if message["role"] == "user" and index >= results]


def _message(message: Message) -> dict[str, Any]:
    shown = {"role": _text(message.get("role")), "text": _text(message.get("content") or "")}
    return (
        shown | {"text": shown["text"].replace(MARK, ""), "images": images}
        if (images := shown_images(message))
        else shown
    )


def _numbers(values: Mapping[str, Any]) -> dict[str, float | None]:
    return {name: rounded(value) for name, value in values.items()}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
