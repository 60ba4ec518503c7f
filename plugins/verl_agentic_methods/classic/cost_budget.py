from collections.abc import Sequence
from statistics import fmean

from pydantic import PositiveFloat

from verl_agentic import Context, Episode, Group, State
from verl_agentic_methods._shared.costs import CostShaper


class CostBudget(CostShaper):
    """Keeps an episode's mean cost at a budget, by learning the cost's price.

    The price starts at 0, rises while episodes are over the budget, and falls while they are under it. Each change
    looks ahead by the last one, to damp swings. The paper does that for the policy too, so its guarantee doesn't hold
    here. Dividing advantages by their group's deviation weakens the price, so use `grpo` without `norm_by_std`.
    """

    name = "cost_budget"
    paper = "after ReLOAD"
    evidence = "abstract"

    budget: PositiveFloat = 2.0
    """The mean cost that an episode may have."""
    cost: str = "calls"
    """`calls`, sampled `tokens`, or the name of a signal, which is summed over the turns."""
    rate: PositiveFloat = 0.05
    """How fast the price changes."""
    max_price: PositiveFloat = 10.0
    """The most that spending a whole budget can take from the reward."""

    def needs(self) -> set[str]:
        return {self.cost} - {"calls", "tokens"}

    def add_costs(self, groups: Sequence[Group], context: Context) -> None:
        price, _ = context.state(self).get(self.cost, (0.0, 0.0))
        for group in groups:
            for episode in group.episodes:
                episode.reward -= price * self._spent(episode)

    def after_step(self, state: State, groups: Sequence[Group], context: Context) -> None:
        if spent := [self._spent(episode) for group in groups for episode in group.counted]:
            price, last_excess = state.get(self.cost, (0.0, 0.0))
            excess = fmean(spent) - 1
            price = min(max(price + self.rate * (2 * excess - last_excess), 0.0), self.max_price)
            state[self.cost] = price, excess
            context.metrics[f"cost_budget/{self.cost}_price"] = price

    def _spent(self, episode: Episode) -> float:
        """As a share of the budget."""
        counts = {"calls": episode.tool_calls, "tokens": episode.action_tokens}
        return counts.get(self.cost, sum(turn.signals.get(self.cost, 0.0) for turn in episode.turns)) / self.budget
