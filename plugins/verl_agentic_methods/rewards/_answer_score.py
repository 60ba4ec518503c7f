"""Shapers that build a new reward around one verifier's score."""

from abc import abstractmethod
from collections.abc import Sequence

from verl_agentic import Context, Episode, Group, Setup, Shaper, Verifier
from verl_agentic_methods._shared.episodes import replace_rewards


class AroundAnswer(Shaper):
    answer: str | None = None
    """The verifier that scores the answer, whatever its weight. With none, the first one."""

    @abstractmethod
    def reward(self, episode: Episode, answer_score: float) -> float: ...

    def check(self, setup: Setup) -> None:
        verifiers = [plugin.name for plugin in setup.plugins if isinstance(plugin, Verifier)]
        if self.answer is not None and self.answer not in verifiers:
            raise ValueError(f"`answer` is '{self.answer}', but the verifiers are: {', '.join(verifiers) or 'none'}")

    def shape(self, groups: Sequence[Group], context: Context) -> None:
        for episode in (episode for group in groups for episode in group.counted):
            score = episode.accuracy if self.answer is None else episode.reward_parts[self.answer]
            replace_rewards(episode, self.reward(episode, score))
