"""A seeded slice of the arena, which fails if a change makes a method inert.

After a change that is meant to alter a method, record it anew: `python -m benchmarks.arena NAME --tune --save`.
"""

import os
from statistics import fmean

import pytest

from benchmarks.arena.claims import CONTROLS, entrant, method_file
from benchmarks.arena.contest import Contest
from benchmarks.arena.recipes import fair_sides
from benchmarks.arena.results import recorded
from tests.kit.quick_recipes import offline, quick_interpolations  # noqa: F401

pytestmark = pytest.mark.slow

RECORD = {name: result for name, result in recorded().items() if result["effect"] is not None}
CONTEST = Contest()
HOLDING = [name for name, result in RECORD.items() if result["holds"]]


@pytest.mark.parametrize("name", HOLDING if os.environ.get("METHODS") == "all" else HOLDING[::2])
def test_a_claim_that_holds_keeps_its_effect(name):
    """On the fewest first seeds that showed most of the effect when it was recorded."""
    result = RECORD[name]
    seeds = next(count for count in range(2, 21) if fmean(result["gains"][:count]) > 0.7 * result["effect"])
    found = CONTEST.judge(entrant(method_file(name)), result["learning_rates"], range(seeds))
    assert found["effect"] > result["effect"] / 2


@pytest.mark.skipif(os.environ.get("METHODS") != "all", reason="it takes minutes. Run `make test-methods`")
@pytest.mark.parametrize("name", [name for name, result in RECORD.items() if not result["holds"]])
def test_any_other_method_still_ends_elsewhere_than_its_baseline(name):
    """At one learning rate, an inert method would repeat its baseline's every run."""
    (own, baseline), lr = fair_sides(entrant(method_file(name))), RECORD[name]["learning_rates"][1] or 0.2
    assert any(CONTEST.runs(own, lr, [seed]) != CONTEST.runs(baseline, lr, [seed]) for seed in range(10))


@pytest.mark.parametrize("name", CONTROLS)
def test_a_control_does_not_hold(name):
    assert not RECORD[name]["holds"]
    assert not CONTEST.judge(entrant(method_file(name)), RECORD[name]["learning_rates"], range(4))["holds"]
