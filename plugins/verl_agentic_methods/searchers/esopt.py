import math
from collections.abc import Sequence
from statistics import fmean
from typing import ClassVar

from pydantic import PositiveFloat

from verl_agentic import Context, Searcher, Settings, State, Task, Trials, standardize


class EsOpt(Searcher):
    """Evolution strategies: plays with random changes to the weights, and moves towards those that did better.

    The population is `rollout.n`, and every member plays the step's tasks as validation does, with the same seeds.
    There is no backward pass and no optimiser state. Noise goes to the weights that would be trained, so with LoRA to
    the adapter. `_history` in the checkpoint's state has each step's seeds and factors, which give the weights again
    on the same kind of device.

    Unlike the authors' code, it adds the noise in the FSDP2 engine and syncs the generator for each member, so it
    needs the engine's memory for weights and a copy of them on the host. The defaults are the authors' for maths, where
    the population and the tasks are 16 each.
    """

    name = "esopt"
    paper = "github.com/zz1358m/Agentic-ESOpt"
    evidence = "code"
    adds_noise: ClassVar[bool] = True

    alpha: PositiveFloat = 5e-4
    """The step size. It is not divided by sigma."""
    sigma: PositiveFloat = 1e-3
    """The noise's standard deviation in the first step."""
    final_sigma: PositiveFloat = 5e-4
    """The same in the last step. In between it follows a cosine."""

    def check_settings(self, settings: Settings, tasks: Sequence[Task]) -> None:
        if settings.budget < 2 * settings.tasks_per_step:
            raise ValueError("it compares members, so actor_rollout_ref.rollout.n must be at least twice val_kwargs.n")

    def search(self, state: State, trials: Trials, context: Context) -> None:
        tasks, sigma, rng = trials.draw(trials.settings.tasks_per_step), self._sigma(context), context.rng(self.name)
        rewards = {}
        for seed in rng.sample(range(2**31), trials.left // len(tasks)):
            groups = trials.play(tasks, noise=[(seed, sigma)])
            if own := [episode.total_reward for group in groups for episode in group.counted]:
                rewards[seed] = fmean(own)
        update = []
        if len(set(rewards.values())) > 1:
            scores = standardize(list(rewards.values()), ddof=0, eps=1e-8).tolist()
            update = [(seed, self.alpha / len(rewards) * score) for seed, score in zip(rewards, scores, strict=True)]
        trials.move(update)
        state.setdefault("_history", []).append(update)
        context.metrics["esopt/sigma"] = sigma

    def _sigma(self, context: Context) -> float:
        progress = min(1, (context.step - 1) / max(1, context.total_steps - 1))
        share = (1 + math.cos(math.pi * progress)) / 2
        return share * self.sigma + (1 - share) * self.final_sigma
