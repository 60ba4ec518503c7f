"""A task of a supervised phase, which comes with the episode to imitate."""

from dataclasses import dataclass, field, replace

from verl_agentic.episode import Episode, Group, Task


@dataclass(frozen=True)
class Demonstration(Task):
    """A step trains its episode in place of a tree, so nothing is sampled, run or scored."""

    episode: Episode = field(kw_only=True)
    """In the policy's tokens."""

    def group(self) -> Group:
        """A copy for one step. It is not `counted`, as it says nothing about the policy."""
        episode = replace(self.episode, turns=list(map(replace, self.episode.turns)), arrays={}, tables={})
        episode.replayed, episode.counted = True, False
        return Group(Task(self.id, self.prompt, self.answer, self.environment, self.extra), [episode])
