from dataclasses import replace

from verl_agentic import Signal


class Stale(Signal):
    """Makes the sampler differ from the old policy, as it does in asynchronous training."""

    name = "stale"

    async def measure(self, episode, tree):
        for turn in episode.turns:
            turn.action = [replace(each, logprobs=[0.9 * value for value in each.logprobs]) for each in turn.action]
