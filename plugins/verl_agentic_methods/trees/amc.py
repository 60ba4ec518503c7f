"""Agentic Monte Carlo: steers a model whose weights stay as they are, by resampling its episodes with a value."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from verl_agentic import Context, Episode, Group, LiveEpisode, Loss, Need, Setup, Signal, State, Strategy, Tree
from verl_agentic_methods._shared.judging import ask_within_context, fill, quoted, transcript_of
from verl_agentic_methods._shared.parameters import ChatModel
from verl_agentic_methods.trees._success_model import Features, SuccessModel, history_features

PAPER = "github.com/layer6ai-labs/Agentic-Monte-Carlo"
VALUE = "value"
"""The signal on an episode's latest turn with the reward that is still to come."""
PARTICLE = "particle"
"""The label of an episode that may have been resampled, and so is no sample of the policy."""


class _Regression(SuccessModel):
    """Least squares on the same features, by a Kalman filter with a diagonal covariance."""

    def value(self, features: Features) -> float:
        return float(self.means[features[0]] @ features[1])

    def fit(self, features: Features, target: float) -> None:
        indices, values = features
        gains = self.variances[indices] * values
        damping = 1 + gains @ values
        self.means[indices] += gains * (target - self.value(features)) / damping
        self.variances[indices] -= gains**2 / damping


_loaded = lru_cache(maxsize=2)(_Regression)


class LearntValue(Signal):
    """The reward still to come, fitted by squared error to the run's training episodes. It is 0 before the first step.

    The authors' is a language model with a regression head. Ours is linear in the words of the question and of the last
    four turns, so it learns only what those words give away.
    """

    name = "amc"
    paper = PAPER
    evidence = "code"

    def gives(self) -> set[str]:
        return {VALUE}

    async def measure(self, episode: Episode, tree: Tree) -> None:
        model = _loaded(tree.context.state(self).get("weights", ""))
        for turn in episode.turns[-1:]:
            turn.signals[VALUE] = model.value(history_features(tree.task, episode.turns))

    def after_step(self, state: State, groups: Sequence[Group], context: Context) -> None:
        model, examples = _Regression(state.get("weights", "")), []
        for group in groups:
            for episode in (each for each in group.counted if PARTICLE not in each.labels):
                to_come = episode.total_reward - np.cumsum([turn.reward for turn in episode.turns])
                examples += [(group.task, episode.turns[:end], to_come[end - 1]) for end in range(1, len(to_come))]
        for task, turns, target in context.rng(self.name).sample(examples, len(examples)):
            model.fit(history_features(task, turns), target)
        state["weights"] = model.saved()


class JudgedValue(Signal):
    """A judge's chance that the episode will succeed: the authors' baseline, which needs no training."""

    name = "amc_judge"
    paper = PAPER
    evidence = "code"

    model: ChatModel
    """The judge. If it is down, the run stops."""
    prompt: str = Field(
        "Task: {question}\n\nAn agent's steps so far:\n{transcript}\n\nWill the agent solve the task?",
        pattern=r"\{transcript\}",
    )
    """Its question, which it answers with Yes or No."""
    max_chars: int = Field(8000, ge=32)
    """A longer transcript loses its middle."""

    def gives(self) -> set[str]:
        return {VALUE}

    async def measure(self, episode: Episode, tree: Tree) -> None:
        async def chance(chars: int) -> float:
            request = fill(
                self.prompt, tree.task, {"transcript": quoted(transcript_of(episode), chars)}, self.max_chars
            )
            messages = [{"role": "user", "content": f"{request} Reply with Yes or No."}]
            return (await self.model.choose(messages, ["Yes", "No"]))[0]

        for turn in episode.turns[-1:]:
            turn.signals[VALUE] = await ask_within_context(chance, self.max_chars)


@dataclass
class _Particle:
    live: LiveEpisode
    promise: float = 0.0
    """At the last check, its reward so far and its value."""
    log_weight: float = 0.0


class Amc(Strategy):
    """Plays a group's episodes turn by turn, and now and then copies the promising ones over the others.

    An episode's weight is exp(the rise in its reward and value / `temperature`) since the last resampling. The authors
    forget the rise before a check that did not resample. The verifiers score an episode as soon as it ends, so the
    search sees their verdict. Accuracy is the particles' mean, and `eval`'s pass@k, with k their number, is the best.
    Compare that with `agentic.validation.strategy=flat`. For a lower k it wrongly assumes independent episodes.
    """

    name = "amc"
    paper = PAPER
    evidence = "code"

    value: Signal = LearntValue()
    """Sets the signal `value` on the latest turn of an episode that has not ended."""
    temperature: PositiveFloat = 1.0
    """In units of reward. The lower it is, the more the best episodes are favoured."""
    resample_at: tuple[PositiveInt, ...] = ()
    """The turns after which it resamples. By default, any that leaves an effective sample size below half."""

    def needs(self) -> set[str]:
        return {Need.FORKS}

    def check(self, setup: Setup) -> None:
        super().check(setup)
        if VALUE not in self.value.gives():
            raise ValueError(f"the {self.value} doesn't give '{VALUE}'")
        if max(self.resample_at, default=0) >= setup.max_turns > 1:
            raise ValueError(f"`resample_at` must be below agentic.max_turns, which is {setup.max_turns}")
        training = next((plugin for plugin in setup.plugins if isinstance(plugin, Strategy)), None)
        if training and any(plugin is self for plugin in training.walk()):
            for loss in (plugin for plugin in setup.plugins if isinstance(plugin, Loss) and plugin.name != "sft"):
                raise ValueError(f"its episodes are no samples of the policy, which the {loss} needs. Validate with it")

    async def grow(self, tree: Tree, size: int) -> list[LiveEpisode]:
        particles = [_Particle(tree.start(labels={PARTICLE: True})) for _ in range(size)]
        for turn in range(1, tree.max_turns):
            await asyncio.gather(*(particle.live.step() for particle in particles))
            if all(particle.live.done for particle in particles):
                break
            if turn in self.resample_at or not self.resample_at:
                await asyncio.gather(*(self._weigh(particle, tree) for particle in particles))
                particles = await self._resampled(particles, tree)
        return await tree.finish(particle.live for particle in particles)

    async def _weigh(self, particle: _Particle, tree: Tree) -> None:
        live, episode = particle.live, particle.live.episode
        await (live.score() if live.done else self.value.measure(episode, tree))
        promise = episode.total_reward + (0.0 if live.done else episode.turns[-1].signals[VALUE])
        particle.log_weight += (promise - particle.promise) / self.temperature
        particle.promise = promise

    async def _resampled(self, particles: list[_Particle], tree: Tree) -> list[_Particle]:
        """An episode that the infrastructure failed is never drawn."""
        if not (usable := [particle for particle in particles if not particle.live.failed]):
            return particles
        logs = np.array([particle.log_weight for particle in usable])
        weights = np.exp(logs - logs.max())
        if not self.resample_at and weights.sum() ** 2 / (weights**2).sum() >= len(particles) / 2:
            return particles
        copies, kept = [], set()
        for drawn in tree.rng.choices(usable, weights.tolist(), k=len(particles)):
            live = drawn.live.fork() if drawn.live in kept else drawn.live
            kept.add(live)
            copies.append(_Particle(await live.finish() if drawn.live.done else live, drawn.promise))
        return copies
