"""A policy that learns without a language model or Ray: a table of logits for each last token."""

import numpy as np
import torch

from tests.kit.scripted import byte_chat
from verl_agentic import Need
from verl_agentic.adapter.engine.noise import NoisyWeights
from verl_agentic.rollout.generator import Sample
from verl_agentic.training.loss import spread_table
from verl_agentic.training.objective import Objective

CONTEXTS = 5
"""A checksum of the context shifts the logits by one of so many fixed vectors, so that a prompt matters too."""


def k3(logprobs, reference):
    return (reference - logprobs).exp() - (reference - logprobs) - 1


class TinyPolicy:
    """Both the `Engine` and the `Generator` of a step. Its weights are a table of logits, and one of values."""

    def __init__(self, recipe, lr=0.05, seed=0):
        size, rng = byte_chat().vocab_size, torch.Generator().manual_seed(seed)
        self.logits = torch.randn(size, size, generator=rng).requires_grad_()
        self.shifts = 0.3 * torch.randn(CONTEXTS, size, generator=rng)
        self.critic = torch.zeros(CONTEXTS * size, requires_grad=True)
        self.reference = self._table().detach()
        self.objective, self.needs = Objective(recipe.loss, recipe.training), recipe.needs()
        self.lr, self.version = lr, -1
        self.gradients = []
        self.noisy, self.shared = NoisyWeights(), torch.nn.Parameter(self.logits.detach())
        self.sync_generator()

    # Generator.

    async def generate(self, prompt, sampling, route):
        assert self.table is not None, "the generator is paused"
        rng, sample = np.random.default_rng(sampling.seed), Sample([], [], "length", version=self.version)
        while len(sample.ids) < sampling.max_tokens and sample.finish == "length":
            logprobs = self.table[_states([*prompt, *sample.ids])[-1]]
            scores = logprobs + (rng.gumbel(size=len(logprobs)) if sampling.temperature else 0)
            scores[list(sampling.banned_ids)] = -np.inf
            sample.ids.append(int(scores.argmax()))
            sample.logprobs.append(float(logprobs[sample.ids[-1]]))
            if sampling.entropy_top_k:
                top = np.sort(logprobs)[-sampling.entropy_top_k :]
                sample.entropies.append(float(-(np.exp(top) * top).sum()))
            if sample.ids[-1] in sampling.end_ids:
                sample.finish = "end"
            elif sampling.stop and byte_chat().decode(sample.ids).endswith(sampling.stop):
                sample.finish = "stop"
        return sample

    async def score(self, prompt, continuation, route):
        return self.table[_states([*prompt, *continuation])[len(prompt) - 1 : -1], list(continuation)].tolist()

    # Engine.

    def pause_generator(self):
        self.table = None

    def sync_generator(self):
        self.table, self.version = self._table().detach().numpy(), self.version + 1

    def logprobs(self, rows):
        return self.logprobs_and_entropy(rows)[0]

    def logprobs_and_entropy(self, rows):
        table = self._table().detach()
        entropy = -(table.exp() * table).sum(-1)
        return [table[_pairs(row)].numpy() for row in rows], [entropy[_pairs(row)[0]].numpy() for row in rows]

    def reference_logprobs(self, rows):
        return [self.reference[_pairs(row)].numpy() for row in rows]

    def values(self, rows):
        return [self.critic.detach()[_pairs(row)[0]].numpy() for row in rows]

    def correct_for_generator(self, groups):
        return {}  # The two share one table.

    def penalize_divergence(self, groups, logprobs):
        for episode, own in logprobs.items():
            penalty = 0.001 * (own - episode.array("ref_logprobs"))
            episode.arrays["token_rewards"] = episode.arrays.get("token_rewards", 0.0) - penalty
        return {}

    def update_critic(self, batch, ends_step):
        arrays = batch.padded()
        errors = self.critic[_padded_pairs(batch.rows)[0]] - arrays["returns"]
        return self._descend(self.critic, errors[arrays["mask"]].square().sum() / arrays["tokens"])

    def update_policy(self, batch, ends_step):
        if not batch.rows:
            return self._descend(self.logits, self.logits.sum() * 0)
        arrays, table, (before, tokens) = batch.padded(), self._table(), _padded_pairs(batch.rows)
        for name, rows in batch.tables.items():
            arrays[name] = spread_table(torch.from_numpy(np.concatenate(rows)), arrays["actions"])
        arrays["logprobs"] = table[before, tokens]
        if Need.ENTROPY in self.needs or self.objective.options.entropy_coef:
            arrays["entropy"] = -(table.exp() * table).sum(-1)[before]
        if "candidate_ids" in arrays:
            ids = arrays["candidate_ids"]
            arrays["candidate_logprobs"] = table[before.view(*before.shape, *[1] * (ids.dim() - 2)), ids]
        loss, shares = self.objective.total(arrays, batch.names, k3)
        return self._descend(self.logits, loss) | {name: share.item() for name, share in shares.items()}

    def shift_weights(self, noise, keep):
        self.noisy.shift(torch.nn.ParameterList([self.shared]), noise, keep)
        self.sync_generator()

    def _table(self):
        """Log-probabilities, by state."""
        return (self.logits[:, None] + self.shifts).flatten(0, 1).log_softmax(-1)

    def _descend(self, weights, loss):
        (gradient,) = torch.autograd.grad(loss, weights)
        with torch.no_grad():
            weights -= self.lr * gradient / gradient.abs().max().clamp(min=1e-12)
        if weights is self.logits:
            self.gradients.append(gradient)
        return {"loss": loss.item(), "grad_norm": gradient.norm().item()}


def _states(ids):
    """After each token."""
    return np.asarray(ids) * CONTEXTS + np.cumsum(ids) % CONTEXTS


def _pairs(row):
    """The state before each response token, and the token."""
    start = row.prompt_length
    return torch.from_numpy(_states(row.ids)[start - 1 : -1]), torch.from_numpy(row.ids[start:])


def _padded_pairs(rows):
    sides = zip(*map(_pairs, rows), strict=True)
    return tuple(torch.nn.utils.rnn.pad_sequence(list(side), batch_first=True) for side in sides)
