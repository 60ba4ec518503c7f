"""The environment that puts a recipe's guards in front of any other."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self, TypeVar

from verl_agentic.episode import Call, Episode, Message, Result, Task, Turn
from verl_agentic.errors import InfrastructureError, TrainingError
from verl_agentic.rollout.decisions import (
    DECISIONS,
    FALLBACK,
    PENALTY,
    REFUSED,
    RESAMPLED,
    Decision,
    add_decisions,
    decisions,
)
from verl_agentic.rollout.environment import CallHandler, Environment, Observation
from verl_agentic.rollout.faults import STOPS_THE_RUN, describe, is_infrastructure, record_error
from verl_agentic.rollout.guard import Attempt, Guard, History, Verdict
from verl_agentic.rollout.tool_manager import Toolbox

T = TypeVar("T")

_WITH_THE_OTHERS = "Not run, because another call of this turn was refused."


class Ruling(NamedTuple):
    guard: Guard
    verdict: Verdict
    place: int | None
    """The index of its call, or None if it is about the whole turn."""

    @property
    def objects(self) -> bool:
        return self.verdict.action != "allow"

    @property
    def resamples(self) -> bool:
        return self.verdict.action == "resample" or (self.objects and self.guard.resample)


class Review(NamedTuple):
    """What the guards said of a turn's calls, when the team had made `attempts` calls."""

    turn: Turn
    calls: list[Call]
    attempts: int
    rulings: list[Ruling]


@dataclass
class _Team:
    """What an episode shares with its helpers, so that it cannot have them do what it may not."""

    episode: Episode
    attempts: list[Attempt] = field(default_factory=list)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class GuardedEnvironment(Environment):
    """Passes on only what every guard allows. They are asked in order, until one objects."""

    def __init__(self, inner: Environment, guards: Sequence[Guard], episode: Episode, task: Task, tools: Toolbox):
        super().__init__(inner)
        self._guards, self._episode, self._task, self._toolbox = guards, episode, task, tools
        self._team = _Team(episode)
        self._latest: Review | None = None
        self._running: list[tuple[Turn, list[Attempt]]] = []
        """Turns that were admitted, and have no results yet."""
        episode.labels.setdefault(DECISIONS, [])

    async def step(self, turn: Turn) -> Observation | None:
        if refusal := await self.refusal(turn):
            return refusal
        observation = await self.inner.step(turn)
        return observation and await self._with_remarks(observation, turn)

    async def step_with(self, handler: CallHandler, turn: Turn, offered: Collection[str] | None = None) -> Observation:
        if refusal := await self.refusal(turn):
            return refusal
        return await self._with_remarks(await self.inner.step_with(handler, turn, offered), turn)

    async def call(self, call: Call) -> Result:
        turns = self._episode.turns
        if not turns:  # The model has had no part in it.
            return await self.inner.call(call)
        (attempt,), _ = await self._admit(turns[-1], [call])
        attempt.result = attempt.result or await self.inner.call(call)
        return attempt.result

    def fork(self, episode: Episode) -> Self:
        self._note_results()
        other = super().fork(episode)
        other._episode, other._latest, other._running = episode, None, []
        turns = len(episode.turns)
        episode.labels[DECISIONS] = [each for each in decisions(episode) if each["turn"] < turns]
        if "caller" not in episode.labels:
            other._team = _Team(episode, [attempt for attempt in self._team.attempts if attempt.turn < turns])
        return other

    async def refusal(self, turn: Turn) -> Observation | None:
        """The answer to a turn that may not go on. With None, its calls count as made."""
        attempts, reasons = await self._admit(turn, turn.calls)
        if not reasons:
            self._running.append((turn, attempts))
            return None
        if not turn.calls:
            return Observation([{"role": "user", "content": self._toolbox.truncate(Result(reasons[None])).text}])
        turn.results = [attempt.result for attempt in attempts if attempt.result]
        # So that neither a fork that replays the calls nor a verifier that reads them takes them as made.
        turn.calls = [replace(call, error=result.text) for call, result in zip(turn.calls, turn.results, strict=True)]
        return Observation(self._toolbox.manager.reply(turn.calls, turn.results))

    # Sampling a turn again.

    async def preview(self, turn: Turn, calls: Sequence[Call]) -> Review:
        """What the guards say, without any effect. It stands for as long as no other call is made."""
        async with self._team.lock:
            return await self._review(turn, calls)

    async def fallback(self, guard: Guard) -> str | None:
        return await self._text_of(guard, guard.fallback, self._episode.turns[-1])

    def note_rejections(self, rejected: Sequence[tuple[Episode, Review]], fell_back: bool) -> None:
        """Charges the last turn for the samples that it has replaced."""
        for sample, review in rejected:
            objections = [ruling for ruling in review.rulings if ruling.objects]
            sample.turns[0].calls = review.calls
            add_decisions(sample, (_decision(ruling, review.calls, "resample") for ruling in objections))
            made = (_decision(ruling, review.calls, "resample") | {"sample": sample.id} for ruling in objections)
            add_decisions(self._episode, made)
            self._charge(objections, {RESAMPLED: 1})
        self._charge((), {FALLBACK: 1} if fell_back else {})

    # Deciding.

    async def _admit(self, turn: Turn, calls: Sequence[Call]) -> tuple[list[Attempt], dict[int | None, str]]:
        """Records the decisions, and returns the attempts with each refusal's text. If there is any, none may run."""
        team = self._team
        async with team.lock:
            rulings, self._latest = (await self._review(turn, calls)).rulings, None
            objections = {ruling.place: ruling for ruling in rulings if ruling.objects}
            reasons = {
                index: f"Refused: {ruling.verdict.reason or 'this is not allowed.'}"
                for index, ruling in objections.items()
            }
            attempts = [Attempt(len(team.episode.turns) - 1, call) for call in calls]
            for index, attempt in enumerate(attempts if objections else ()):
                text = reasons.get(index) or reasons.get(None) or _WITH_THE_OTHERS
                attempt.result = self._toolbox.truncate(Result(text, "invalid"))
                if ruling := objections.get(index) or objections.get(None):
                    attempt.refused_by = ruling.guard.name
            team.attempts += attempts
        add_decisions(
            self._episode, (_decision(each, calls, "refuse" if each.objects else "allow") for each in rulings)
        )
        self._charge(rulings, {REFUSED: len(objections)} if objections else {})
        return attempts, reasons

    async def _review(self, turn: Turn, calls: Sequence[Call]) -> Review:
        self._note_results()
        latest, made = self._latest, len(self._team.attempts)
        if latest and latest.turn is turn and (latest.calls, latest.attempts) == (list(calls), made):
            return latest
        rulings: list[Ruling] = []
        for guard in self._guards:
            rulings += await self._rulings_of(guard, replace(turn, calls=list(calls)))
            if any(ruling.objects for ruling in rulings):
                break
        self._latest = Review(turn, list(calls), made, rulings)
        return self._latest

    async def _rulings_of(self, guard: Guard, turn: Turn) -> list[Ruling]:
        history, rulings = self._history(turn), []
        if type(guard).review_turn is not Guard.review_turn:
            rulings.append(Ruling(guard, await self._verdict(guard, guard.review_turn, turn, history), None))
        if type(guard).review is Guard.review or any(ruling.objects for ruling in rulings):
            return rulings
        for index, call in enumerate(turn.calls):
            if not call.error:  # Such a call runs nothing.
                rulings.append(Ruling(guard, await self._verdict(guard, guard.review, call, history), index))
                refuser = guard.name if rulings[-1].objects else None
                attempt = Attempt(len(history.episode.turns) - 1, call, refused_by=refuser)
                history = replace(history, attempts=[*history.attempts, attempt])
        return rulings

    async def _verdict(
        self, guard: Guard, review: Callable[[T, History], Awaitable[Verdict]], subject: T, history: History
    ) -> Verdict:
        try:
            verdict = await _in_time(guard, lambda: review(subject, history))
        except (*STOPS_THE_RUN, InfrastructureError):
            raise
        except (Exception, SystemExit) as error:  # The model's arguments may be the cause.
            record_error(self._team.episode, guard, error)
            return Verdict("refuse", "it could not be checked.", details={"error": describe(error)})
        if not isinstance(verdict, Verdict) or verdict.action not in ("allow", "refuse", "resample"):
            raise TrainingError(f"the {guard} must return a Verdict of allow, refuse or resample, not {verdict!r:.80}")
        if not math.isfinite(sum(verdict.signals.values(), verdict.penalty or 0)):
            raise TrainingError(f"the {guard} gave a number that is not finite: {verdict!r:.200}")
        return verdict

    async def _text_of(self, guard: Guard, hook: Callable[[History], Awaitable[T]], turn: Turn) -> T:
        try:
            return await _in_time(guard, lambda: hook(self._history(turn)))
        except (*STOPS_THE_RUN, InfrastructureError):
            raise
        except Exception as error:  # It would pass through the agent, and the model be blamed for it.
            raise TrainingError(f"the {guard} raised {describe(error)}") from error

    async def _with_remarks(self, observation: Observation, turn: Turn) -> Observation:
        self._note_results()
        reply = observation.reply
        if not reply or not turn.calls:
            return observation
        for guard in self._guards:
            if type(guard).remark is not Guard.remark and (text := await self._text_of(guard, guard.remark, turn)):
                reply = _extended(reply, self._toolbox.truncate(Result(text)).text)
        return replace(observation, reply=reply)

    def _history(self, turn: Turn) -> History:
        offered = (schema["function"]["name"] for schema in turn.offered_tools or ())
        tools = {*self._toolbox.specs, *self._toolbox.runners, *offered}
        return History(self._task, self._team.episode, turn, list(self._team.attempts), tools, self.context)

    def _note_results(self) -> None:
        """An agent that runs calls itself sets their results later."""
        for turn, attempts in self._running:
            for attempt, result in zip(attempts, turn.results, strict=False):
                attempt.result = result
        self._running = [(turn, attempts) for turn, attempts in self._running if attempts and not turn.results]

    def _charge(self, rulings: Sequence[Ruling], signals: dict[str, float]) -> None:
        """What a helper does is charged to the turn that delegated to it."""
        turn, added = self._team.episode.turns[-1], [*signals.items()]
        for ruling in rulings:
            added += ruling.verdict.signals.items()
            usual = ruling.guard.penalty if ruling.objects else 0
            if penalty := usual if ruling.verdict.penalty is None else ruling.verdict.penalty:
                turn.reward -= penalty
                added.append((PENALTY, penalty))
        for name, value in added:
            turn.signals[name] = turn.signals.get(name, 0.0) + value


async def _in_time(guard: Guard, work: Callable[[], Awaitable[T]]) -> T:
    try:
        async with asyncio.timeout(guard.timeout) as deadline:
            return await work()
    except STOPS_THE_RUN:
        raise
    except Exception as error:
        if deadline.expired():
            raise InfrastructureError(f"{guard}: timed out after {guard.timeout:g} s") from None
        if is_infrastructure(error):
            raise InfrastructureError(f"{guard}: {describe(error)}") from error
        raise


def _decision(ruling: Ruling, calls: Sequence[Call], verdict: str) -> Decision:
    call = None if ruling.place is None else calls[ruling.place].name
    optional = {"call": call, "reason": ruling.verdict.reason, "details": dict(ruling.verdict.details)}
    return {"guard": ruling.guard.name, "verdict": verdict} | {key: value for key, value in optional.items() if value}


def _extended(reply: str | list[Message], text: str) -> str | list[Message]:
    if isinstance(reply, str):
        return f"{reply}\n{text}\n"
    return [*reply[:-1], reply[-1] | {"content": f"{reply[-1]['content']}\n\n{text}"}]
