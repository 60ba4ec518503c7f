import asyncio
import json
from collections import defaultdict
from collections.abc import Awaitable, Iterable
from functools import partial
from typing import TypeVar

from pydantic import PositiveInt

from verl_agentic import Agent, LiveEpisode, Loss, Setup, SideModel
from verl_agentic_methods._shared.judging import QUOTING_NOTE, ask_within_context, quoted
from verl_agentic_methods.world_models._lookahead import look_ahead
from verl_agentic_methods.world_models._model import CHANGE, RESULT, Trace, WorldModel

T = TypeVar("T")

PROMPT = (
    "{so_far}\n\nThe agent considers this step:\n{step}\n\nIt is expected to lead to:\n{outcome}\n\n"
    "Does that bring the task closer to success? Reply with No, Partly or Yes."
)
GRADES = {"No": 0.0, "Partly": 0.5, "Yes": 1.0}


class WorldModelAgent(WorldModel, Agent):
    """Samples several turns, has a world model predict what each would do, and runs only the best.

    Use it to evaluate, or to collect episodes to imitate. The chosen turn is no sample of the policy, so `sft` is the
    only loss that it allows. The scorer is WebEvolver's prompted judge (arXiv 2504.21024), with soft grades, in place
    of WMA's trained one. A tie goes to the most frequent candidate.
    """

    name = "wma"
    paper = "arXiv 2410.13232"
    evidence = "abstract"

    samples: PositiveInt = 8
    """How many turns are sampled. Those with the same calls, or the same answer, are merged."""
    candidates: PositiveInt = 3
    """How many of the most frequent are imagined."""
    depth: PositiveInt = 1
    """How many steps are imagined for each. WebEvolver did best with 2."""
    changes: bool = True
    """Whether the world model says what changes, as in WMA, rather than what the tool returns."""
    scorer: SideModel | None = None
    """The model that rates an outcome, if it is not the world model."""

    def check(self, setup: Setup) -> None:
        for plugin in setup.plugins:
            if isinstance(plugin, Loss) and plugin.name != "sft":
                raise ValueError(
                    f"its turns are chosen and not sampled, so the {plugin} would be wrong. Use method=wma"
                )

    async def step(self, live: LiveEpisode) -> None:
        is_begun = live.episode.parent and live.episode.parent.tokens > live.episode.tokens
        tried = [await live.imagine() for _ in range(0 if is_begun else self.samples)]
        await _all(imagined.generate() for imagined in tried)
        alike = defaultdict(list)
        for imagined in (imagined for imagined in tried if not imagined.done):
            alike[_action(imagined)].append(imagined)
        if candidates := [same[0] for same in sorted(alike.values(), key=len, reverse=True)[: self.candidates]]:
            texts = [imagined.episode.turns[-1].text for imagined in candidates]
            scores = await _all(self._score(imagined) for imagined in candidates) if texts[1:] else [0.0]
            await live.write(texts[scores.index(max(scores))], trained=True)
        else:  # Every sample ran out of tokens, or it was forked inside this turn, which goes on as it began.
            await live.generate()
        if not live.done and not await live.call_tools():
            live.end()

    async def _score(self, imagined: LiveEpisode) -> float:
        trace, step = Trace.of(imagined.episode.turns), imagined.episode.turns[-1].speech
        predictions = await look_ahead(self, imagined, self.depth, CHANGE if self.changes else RESULT)
        outcome = "\n".join(predictions) or "That is its final answer."
        return await ask_within_context(partial(self._grade, trace, step, outcome), self.max_chars)

    async def _grade(self, trace: Trace, step: str, outcome: str, max_chars: int) -> float:
        text = PROMPT.format(
            so_far=trace.text(max_chars), step=quoted(step, max_chars), outcome=quoted(outcome, max_chars)
        )
        messages = [{"role": "user", "content": f"{QUOTING_NOTE}\n\n{text}"}]
        chances = await (self.scorer or self.model).choose(messages, list(GRADES))
        return sum(chance * grade for chance, grade in zip(chances, GRADES.values(), strict=True))


def _action(imagined: LiveEpisode) -> str:
    manager, speech = imagined.tree.tool_manager, imagined.episode.turns[-1].speech
    calls = [[call.name, call.arguments, call.error] for call in manager.parse(speech, imagined.specs)]
    return json.dumps(calls or manager.answer(speech), sort_keys=True, default=str)


async def _all(work: Iterable[Awaitable[T]]) -> list[T]:
    """Like `gather`, but nothing still runs when it raises."""
    tasks = [asyncio.ensure_future(each) for each in work]
    await asyncio.gather(*tasks, return_exceptions=True)
    return [task.result() for task in tasks]
