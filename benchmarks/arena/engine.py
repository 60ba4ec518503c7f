"""The `Engine` of the arena's policy: log-linear over a family's features, with a linear critic."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from benchmarks.arena.generator import MenuGenerator
from benchmarks.arena.reader import Reader
from benchmarks.arena.weights import CAPACITY, Weights, tables
from verl_agentic import Episode, Group, InputError, Need
from verl_agentic.episode import Array
from verl_agentic.recipe.recipe import Recipe
from verl_agentic.training.engine import Metrics, PerToken
from verl_agentic.training.loss import spread_table
from verl_agentic.training.mini_batch import MiniBatch
from verl_agentic.training.objective import Objective
from verl_agentic.training.rows import Row
from verl_agentic.training.searcher import Noise

CRITIC_LR = 0.03
DIVERGENCES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "kl": lambda policy, reference: policy - reference,
    "low_var_kl": lambda policy, reference: ((reference - policy).exp() - (reference - policy) - 1).clamp(max=10),
}


class MenuEngine:
    def __init__(self, recipe: Recipe, reader: Reader, lr: float, after: "MenuEngine | None" = None) -> None:
        """As in a real run, a phase takes only the weights of the engine that it comes `after`."""
        self.policy, self._critic, self._reader = Weights(lr), Weights(CRITIC_LR), reader
        self.policy.values = self._reference = after.policy.values if after else self.policy.values
        self.generator = MenuGenerator(reader, self.policy.values, reader.family.lag, reader.family.glitches)
        self.generator.sampled = after.generator.sampled if after else 0
        self._config, self._objective = recipe.config, Objective(recipe.loss, recipe.training)
        self._corrects = recipe.training.corrects_for_generator
        self._needs_entropy = Need.ENTROPY in recipe.needs() or recipe.training.entropy_coef

    def pause_generator(self) -> None:
        """They share no device."""

    def sync_generator(self) -> None:
        self.generator.load(self.policy.values)

    def logprobs(self, rows: Sequence[Row]) -> PerToken:
        return self.logprobs_and_entropy(rows)[0]

    def logprobs_and_entropy(self, rows: Sequence[Row]) -> tuple[PerToken, PerToken]:
        return self._scored(rows, self.policy.values)

    def reference_logprobs(self, rows: Sequence[Row]) -> PerToken:
        return self._scored(rows, self._reference)[0]

    def values(self, rows: Sequence[Row]) -> PerToken:
        return _by_row(self._critic.values[self._value_features(rows)].sum(-1), rows)

    def correct_for_generator(self, groups: Sequence[Group]) -> Metrics:
        if not self._corrects:
            return {}
        from verl_agentic.adapter.engine.corrections import correct_for_rollout  # Late, as it imports verl.

        return correct_for_rollout(groups, self._config.algorithm.rollout_correction)

    def penalize_divergence(self, groups: Sequence[Group], logprobs: Mapping[Episode, Array]) -> Metrics:
        divergence, weight = _divergence(self._config.algorithm.kl_penalty), self._config.algorithm.kl_ctrl.kl_coef
        for episode, own in logprobs.items():
            penalty = divergence(torch.tensor(own), torch.tensor(episode.array("ref_logprobs"))).numpy()
            episode.arrays["token_rewards"] = episode.arrays.get("token_rewards", 0.0) - weight * penalty
        return {}

    def update_critic(self, batch: MiniBatch, ends_step: bool) -> Metrics:
        weights, mask = self._critic.tensor(), np.concatenate(batch.per_token["mask"])
        values = weights[torch.from_numpy(self._value_features(batch.rows)[mask])].sum(-1)
        errors = values - torch.from_numpy(np.concatenate(batch.per_token["returns"])[mask])
        self._critic.descend(errors.square().sum() / batch.totals["tokens"] / 2, weights)
        return {}

    def update_policy(self, batch: MiniBatch, ends_step: bool) -> Metrics:
        if not batch.rows:
            self.policy.step(np.zeros(CAPACITY))
            return {}
        arrays, weights = batch.padded(), self.policy.tensor()
        table, entropy, menus = tables(self._reader, self._states(batch.rows), weights)
        menus, tokens = _padded(menus, batch.rows), _padded(_responses(batch.rows), batch.rows)
        for name, rows in batch.tables.items():
            arrays[name] = spread_table(torch.from_numpy(np.concatenate(rows)), arrays["actions"])
        arrays["logprobs"] = table[menus, tokens]
        if self._needs_entropy:
            arrays["entropy"] = entropy[menus]
        if (ids := arrays.get("candidate_ids")) is not None:
            arrays["candidate_logprobs"] = table[menus.view(*menus.shape, *[1] * (ids.dim() - 2)), ids]
        divergence = _divergence(self._config.actor_rollout_ref.actor.kl_loss_type)
        self.policy.descend(self._objective.total(arrays, batch.names, divergence)[0], weights)
        return {}

    def shift_weights(self, noise: Noise, keep: bool) -> None:
        """A move that is kept is scaled by the learning rate, so that it is tuned as a gradient's is."""
        shift = np.zeros(CAPACITY)
        for seed, factor in noise:
            shift += factor * np.random.default_rng(seed).normal(size=CAPACITY)
        shift[0] = 0.0
        if keep:
            self.policy.values = self.policy.values + self.policy.lr * shift
        self.generator.load(self.policy.values if keep else self.policy.values + shift)

    def _scored(self, rows: Sequence[Row], weights: np.ndarray) -> tuple[PerToken, PerToken]:
        table, entropy, menus = tables(self._reader, self._states(rows), torch.from_numpy(weights))
        return _by_row(table[menus, _responses(rows)].numpy(), rows), _by_row(entropy[menus].numpy(), rows)

    def _states(self, rows: Sequence[Row]) -> list[int]:
        """Before each response token of each row. A token that was not sampled gets state 0, as nothing reads it."""
        states: list[int] = []
        for row in rows:
            ids = row.ids.tolist()
            states += self._reader.before_each(ids[: row.prompt_length], ids[row.prompt_length :])
        return np.where(np.concatenate([row.actions for row in rows]), states, 0).tolist()

    def _value_features(self, rows: Sequence[Row]) -> np.ndarray:
        return np.array([*map(self._reader.value_features, self._states(rows))])


def _divergence(name: str) -> Callable[[Tensor, Tensor], Tensor]:
    if name not in DIVERGENCES:
        raise InputError(f"the arena has the KL estimators {' and '.join(DIVERGENCES)}, not {name}")
    return DIVERGENCES[name]


def _responses(rows: Sequence[Row]) -> Tensor:
    return torch.from_numpy(np.concatenate([row.ids[row.prompt_length :] for row in rows]))


def _by_row(flat: np.ndarray, rows: Sequence[Row]) -> PerToken:
    return np.split(flat, np.cumsum([len(row.actions) for row in rows])[:-1])


def _padded(flat: Tensor, rows: Sequence[Row]) -> Tensor:
    return torch.nn.utils.rnn.pad_sequence(list(flat.split([len(row.actions) for row in rows])), batch_first=True)
