"""Samples a turn again for as long as a guard rejects it."""

from collections.abc import Awaitable, Callable

from verl_agentic.episode import Call, Episode, Turn
from verl_agentic.errors import TrainingError
from verl_agentic.rollout.decisions import as_rejected
from verl_agentic.rollout.guarded_environment import GuardedEnvironment, Review
from verl_agentic.rollout.turn_writer import TurnWriter


async def sample_guarded(
    writer: TurnWriter, guards: GuardedEnvironment, sample: Callable[[], Awaitable[Turn]], set_aside: list[Episode]
) -> Turn:
    """The sample that stands, or a guard's fallback. The others are added to `set_aside`, and are in no context."""
    inherited = writer.begun.tokens if writer.begun else 0
    rejected: list[tuple[Episode, Review]] = []
    turn, fallback = await sample(), None
    while turn.action_tokens and turn.tokens > inherited:
        review = await guards.preview(turn, _calls(writer, turn))
        if not (guard := next((ruling.guard for ruling in review.rulings if ruling.resamples), None)):
            break
        # A greedy sample would only come again. A fork that was made inside the turn must keep its start.
        is_last = len(rejected) + 1 >= guard.tries or not writer.shared.sampling.temperature
        if is_last and (inherited or (fallback := await guards.fallback(guard)) is None):
            break
        rejected.append((as_rejected(writer.episode, len(set_aside) + len(rejected), inherited), review))
        if fallback is not None:
            writer.take_back(0)
            turn = await writer.write(turn, fallback, trained=False)
            for ruling in (await guards.preview(turn, _calls(writer, turn))).rulings:
                if ruling.guard is guard and ruling.objects and writer.transcript.complete:
                    raise TrainingError(
                        f"the {guard} refuses its own fallback {fallback!r:.200}: {ruling.verdict.reason}"
                    )
            break
        writer.take_back(max(inherited, sum(len(part.ids) for part in turn.action if part.kind == "forced")))
        turn = await sample()
    guards.note_rejections(rejected, fell_back=fallback is not None)
    set_aside += [episode for episode, _ in rejected]
    return turn


def _calls(writer: TurnWriter, turn: Turn) -> list[Call]:
    """A turn that was cut off has none that run."""
    return writer.shown.manager.parse(turn.speech, writer.shown.specs) if writer.transcript.complete else []
