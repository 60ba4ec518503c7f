"""What a training step asks of the models that it trains."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from verl_agentic.episode import Array, Episode, Group
from verl_agentic.training.mini_batch import MiniBatch
from verl_agentic.training.rows import Row
from verl_agentic.training.searcher import Noise

Metrics = dict[str, float]
PerToken = list[np.ndarray]
"""For each row, an array over its response."""


class Engine(Protocol):
    """The policy's weights, and any reference policy and critic. A step calls only what its recipe needs."""

    def pause_generator(self) -> None:
        """Takes the devices that the generator shares, once a step's trees are grown."""

    def sync_generator(self) -> None:
        """Gives the devices back, with the policy's new weights."""

    def logprobs(self, rows: Sequence[Row]) -> PerToken:
        """The policy's, at the rollouts' temperature."""

    def logprobs_and_entropy(self, rows: Sequence[Row]) -> tuple[PerToken, PerToken]: ...

    def reference_logprobs(self, rows: Sequence[Row]) -> PerToken: ...

    def values(self, rows: Sequence[Row]) -> PerToken: ...

    def correct_for_generator(self, groups: Sequence[Group]) -> Metrics:
        """Compares `old_logprobs` with the generator's, and weights or rejects tokens if the recipe asks."""

    def penalize_divergence(self, groups: Sequence[Group], logprobs: Mapping[Episode, Array]) -> Metrics:
        """Subtracts from `token_rewards` the KL of these log-probabilities from `ref_logprobs`."""

    def update_critic(self, batch: MiniBatch, ends_step: bool) -> Metrics:
        """One optimiser step towards the batch's `returns`. The learning rate advances when the step ends."""

    def update_policy(self, batch: MiniBatch, ends_step: bool) -> Metrics:
        """One optimiser step on `Objective.total`. It is taken even if the batch has no row."""

    def shift_weights(self, noise: Noise, keep: bool) -> None:
        """Has the generator sample from the kept weights plus this noise. With `keep`, those are the kept ones."""
