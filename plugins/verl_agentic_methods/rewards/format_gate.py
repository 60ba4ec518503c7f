from collections.abc import Sequence

from verl_agentic import Context, Group, Setup, Shaper, Verifier
from verl_agentic_methods._shared.episodes import replace_rewards


class FormatGate(Shaper):
    """Gives an episode that broke the format one fixed reward, even if its answer was right.

    It reads the verifier `format`, whose own `weight` may be 0.
    """

    name = "format_gate"
    paper = "arXiv 2512.23366"
    evidence = "abstract"

    reward: float = -1.0
    """It takes the place of all the episode's rewards."""

    def check(self, setup: Setup) -> None:
        if not any(isinstance(plugin, Verifier) and plugin.name == "format" for plugin in setup.plugins):
            raise ValueError("it reads the verifier `format`. Add {name: format, weight: 0} to agentic.rewards")

    def shape(self, groups: Sequence[Group], context: Context) -> None:
        for episode in (episode for group in groups for episode in group.counted):
            if episode.reward_parts.get("format", 1) < 1:
                replace_rewards(episode, self.reward)
