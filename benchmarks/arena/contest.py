"""Tunes both sides of a claim alike, trains them on paired seeds, and says whether the claim holds."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, stdev
from typing import Any

import numpy as np
from scipy.special import stdtrit

from benchmarks.arena.claims import Claim, Entrant, Measure, Side
from benchmarks.arena.recipes import changes_weights, fair_sides
from benchmarks.arena.training import Measures, train_and_test

LEARNING_RATES = (0.05, 0.1, 0.2, 0.4, 0.8)
TUNING_SEEDS = range(10**12, 10**12 + 3)
"""Every reported seed is lower."""
ACCURACY_SLACK = 0.02
"""A claim of fewer calls or turns also needs a mean accuracy no more than this below the baseline's."""
COSTS = ("calls", "turns")

Result = dict[str, Any]


@dataclass
class Contest:
    """Runs each side, learning rate and seed once, so that claims share their baselines."""

    map: Callable[..., Iterable[Measures]] = map
    _runs: dict[tuple[Side, float, int], Measures] = field(default_factory=dict)

    def tune(self, entrant: Entrant) -> list[float]:
        """The best learning rate of the method, and of its baseline. A side is never tuned for a cost."""
        measure: Measure = "accuracy" if entrant.claim.measure in COSTS else entrant.claim.measure
        return [self._best_rate(side, measure) if changes_weights(side) else 0 for side in fair_sides(entrant)]

    def judge(self, entrant: Entrant, rates: Sequence[float], seeds: Sequence[int]) -> Result:
        own, baseline = (self.runs(side, lr, seeds) for side, lr in zip(fair_sides(entrant), rates, strict=True))
        return verdict(entrant.claim, own, baseline) | {"learning_rates": list(rates)}

    def runs(self, side: Side, lr: float, seeds: Sequence[int]) -> list[Measures]:
        if missing := [(side, lr, seed) for seed in seeds if (side, lr, seed) not in self._runs]:
            self._runs.update(zip(missing, self.map(train_and_test, *zip(*missing, strict=True)), strict=True))
        return [self._runs[side, lr, seed] for seed in seeds]

    def _best_rate(self, side: Side, measure: Measure) -> float:
        """Each rate's score is smoothed with its neighbours', as a few seeds say little."""
        side = replace(side, stream=0)  # One recipe has one best rate.
        scores = [fmean(run[measure] for run in self.runs(side, lr, TUNING_SEEDS)) for lr in LEARNING_RATES]
        smoothed = np.convolve(np.pad(scores, 1, mode="edge"), [1, 2, 1], mode="valid")
        return LEARNING_RATES[smoothed.argmax()]


def verdict(claim: Claim, own: Sequence[Measures], baseline: Sequence[Measures]) -> Result:
    """The effect is the mean gain in the claimed direction, with Student's 95% interval."""
    sign = 1 if claim.direction == "higher" else -1
    gains = [sign * (ours[claim.measure] - theirs[claim.measure]) for ours, theirs in zip(own, baseline, strict=True)]
    effect, margin = fmean(gains), float(stdtrit(len(gains) - 1, 0.975)) * stdev(gains) / len(gains) ** 0.5
    means = [
        {name: fmean(run[name] for run in runs) for name in (claim.measure, "accuracy")} for runs in (own, baseline)
    ]
    keeps_accuracy = claim.measure not in COSTS or means[0]["accuracy"] >= means[1]["accuracy"] - ACCURACY_SLACK
    return {
        "claim": claim.says,
        "effect": effect,
        "low": effect - margin,
        "high": effect + margin,
        "holds": effect - margin > 0 and keeps_accuracy,
        "method": means[0],
        "baseline": means[1],
        "gains": gains,
    }


def untested(claim: Claim) -> Result:
    return {"claim": claim.says, "effect": None, "low": None, "high": None, "holds": False, "why": claim.untestable}
