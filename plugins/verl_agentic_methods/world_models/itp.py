from collections.abc import Sequence

from pydantic import Field, NonNegativeFloat

from verl_agentic import Agent, Context, Group, LiveEpisode, Setup, add_to_message
from verl_agentic_methods._shared.costs import CostShaper
from verl_agentic_methods.world_models._lookahead import look_ahead
from verl_agentic_methods.world_models._model import WorldModel

PAPER = "arXiv 2601.08955"
DEPTH = "depth"
"""The role of a turn that chooses how far to look ahead, and its signal."""
CUE = "Depth="
INSTRUCTION = "Before each action, choose how many steps to imagine ahead, from 0 to {most}, as in " + CUE + "0."
ACT = "Now act."
FORESIGHT = "If you go on, a simulation expects this after {steps}:\n{prediction}\n\nNothing has happened yet. " + ACT


class ImagineThenPlan(WorldModel, Agent):
    """Before each action the policy chooses a depth K, and is shown where a world model says that K steps lead.

    K is one digit, in a trained turn of its own, where the authors add a head. Anything else counts as 0. So an action
    takes two of `agentic.max_turns`. The imagined turns are sampled at the recipe's temperature, and are not trained.
    The supervised warm start is left out.
    """

    name = "itp"
    paper = PAPER
    evidence = "code"

    max_depth: int = Field(5, ge=1, le=9)
    """The most steps that it may imagine."""

    def gives(self) -> set[str]:
        return {DEPTH}

    def check(self, setup: Setup) -> None:
        if setup.max_turns < 2:
            raise ValueError("an action takes two turns, so agentic.max_turns must be at least 2")

    async def step(self, live: LiveEpisode) -> None:
        turns = live.episode.turns
        if not turns or turns[-1].role != DEPTH:
            await self._choose_depth(live)
            return
        await live.generate()
        if not live.done and not await live.call_tools():
            live.end()

    async def _choose_depth(self, live: LiveEpisode) -> None:
        instruction = INSTRUCTION.format(most=self.max_depth)
        context = None if live.episode.turns else add_to_message(await live.opening(), "system", instruction)
        turn = await live.generate(context, DEPTH, says=CUE, max_tokens=1, cut_off_ends=False)
        if live.done:
            return
        digit = turn.text.rpartition(CUE)[2].strip()
        turn.signals[DEPTH] = depth = int(digit) if digit in map(str, range(self.max_depth + 1)) else 0
        predictions = []
        if depth:
            imagined = await live.imagine()
            imagined.reply([{"role": "user", "content": ACT}])
            if not imagined.done:
                await imagined.generate()
                predictions = await look_ahead(self, imagined, depth)
        steps = f"{len(predictions)} step{'s' * (len(predictions) > 1)}"
        text = FORESIGHT.format(steps=steps, prediction=predictions[-1]) if predictions else ACT
        live.reply([{"role": "user", "content": text}])


class ImaginationCost(CostShaper):
    """Charges each turn for the steps that it imagined, and each action for being taken."""

    name = "itp"
    paper = PAPER
    evidence = "code"

    depth_cost: NonNegativeFloat = 0.2
    """The price of an imagined step. Five cost a whole success, so expect K to fall to 0 unless you lower it."""
    step_cost: NonNegativeFloat = 0.01
    """The price of an action."""
    success_bonus: NonNegativeFloat = 0.01
    """Added to an episode that succeeds."""

    def needs(self) -> set[str]:
        return {DEPTH}

    def add_costs(self, groups: Sequence[Group], context: Context) -> None:
        for episode in (episode for group in groups for episode in group.counted):
            episode.reward += self.success_bonus * (episode.accuracy >= 1)
            for turn in episode.turns:
                turn.reward -= self.depth_cost * turn.signals[DEPTH] if DEPTH in turn.signals else self.step_cost
