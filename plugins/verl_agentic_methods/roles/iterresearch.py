import re
from collections.abc import Sequence

from pydantic import Field, NonNegativeFloat

from verl_agentic import Advantage, Agent, Context, Group, LiveEpisode, Setup, Turn, add_to_message, standardize
from verl_agentic_methods.basic._turn_clip import TurnMeanClip

PAPER = "arXiv 2511.07327"
_REPORT = re.compile(r"<report>((?:(?!<report>).)*?)</report>", re.DOTALL)


class Researcher(Agent):
    """Shows the model only the task, its latest report, and its last action with the result. Each turn is a row.

    A turn without a `<report>` keeps the earlier one. `agentic.max_turns` limits the rounds.
    """

    name = "iterresearch"
    paper = PAPER
    evidence = "abstract"

    instruction: str = (
        "You will not see your earlier turns. In each turn, first write all that you have found so far in "
        "<report></report>, then call a tool or answer."
    )
    """Added to the system message."""

    async def step(self, live: LiveEpisode) -> None:
        context = add_to_message(await live.opening(), "system", self.instruction)
        context = add_to_message(context, "user", _workspace(live.episode.turns))
        images = [image for turn in live.episode.turns[-1:] for result in turn.results for image in result.images]
        await live.generate([*context, {"role": "user", "content": "", "images": images}] if images else context)
        if not live.done and not await live.call_tools():
            live.end()


def _workspace(turns: Sequence[Turn]) -> str:
    if not turns:
        return ""
    reports = [report for turn in turns for report in _REPORT.findall(turn.speech)]
    last = turns[-1]
    # The reply, unlike the results, also holds what a strategy answered the turn with.
    reply = last.reply if isinstance(last.reply, str) else "\n".join(each["content"] for each in last.reply or [])
    action = _REPORT.sub("", last.speech).strip()
    return f"<report>{reports[-1].strip() if reports else ''}</report>\nLast action: {action}\nIts result: {reply}"


class DiscountedRounds(Advantage):
    """The reward, discounted back from the last turn, relative to all the turns of the group.

    So in a group that always succeeds, late turns still beat early ones. No row is dropped to fill a mini-batch.
    """

    name = "iterresearch"
    paper = PAPER
    evidence = "abstract"

    gamma: float = Field(0.995, gt=0, le=1)
    """A turn's reward is discounted by this for each turn that follows it."""

    def check(self, setup: Setup) -> None:
        setup.require_groups()

    def assign(self, groups: Sequence[Group], context: Context) -> None:
        for group in groups:
            rewards = [
                episode.total_reward * self.gamma**following
                for episode in group.counted
                for following in reversed(range(len(episode.turns)))
            ]
            values = iter(standardize(rewards))
            for episode in group.counted:
                episode.advantages = episode.per_token([next(values) for _ in episode.turns])


class RoundGspo(TurnMeanClip):
    """GSPO, with each turn as one sequence."""

    name = "iterresearch"
    paper = PAPER
    evidence = "abstract"  # type: ignore[assignment]

    clip_low: NonNegativeFloat = 0.0003
    """The ratio is clipped at 1 - clip_low."""
    clip_high: NonNegativeFloat = 0.0004
    """The ratio is clipped at 1 + clip_high."""
