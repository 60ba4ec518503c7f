"""The arena itself: its policy, its budget, its statistics and its command."""

import asyncio
import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import typer
from scipy import stats
from typer.testing import CliRunner

from benchmarks.arena import manual, results
from benchmarks.arena.__main__ import main
from benchmarks.arena.claims import CONTROLS, Claim, Side, entrant, method_file
from benchmarks.arena.contest import LEARNING_RATES, TUNING_SEEDS, Contest, verdict
from benchmarks.arena.engine import MenuEngine
from benchmarks.arena.families import FAMILIES
from benchmarks.arena.reader import Reader, reader_of
from benchmarks.arena.recipes import draw_tasks, fair_sides, fresh_recipe
from benchmarks.arena.training import _spend_budget, train_and_test
from benchmarks.arena.weights import CAPACITY
from tests.end_to_end.switches import METHOD_FILES
from tests.kit.quick_recipes import offline, quick_interpolations  # noqa: F401
from verl_agentic import Context
from verl_agentic.training.rows import rows_of
from verl_agentic.training.run import LocalWorkers

pytestmark = pytest.mark.slow

BACKWARDS = '''
from verl_agentic import Advantage

CLAIM = {"says": "It helps.", "tasks": "corridor"}

class Backwards(Advantage):
    """Credits failure."""

    name = "backwards"

    def assign(self, groups, context):
        for episode in (episode for group in groups for episode in group.episodes):
            episode.advantages = -episode.reward
'''


def arena(*arguments):
    app = typer.Typer()
    app.command()(main)
    return CliRunner().invoke(app, ["--jobs", "1", *map(str, arguments)])


def test_every_method_states_a_claim_and_has_its_result_on_record():
    files = [*METHOD_FILES.glob("*.yaml"), *CONTROLS.values()]
    claims = {file.stem: entrant(file).claim.says for file in files}
    assert claims == {name: result["claim"] for name, result in results.recorded().items()}
    assert manual.page() == manual.PAGE.read_text("utf-8")


@pytest.mark.parametrize("family", ["selective", "maze", "drafts"])
def test_the_generator_and_the_engine_give_the_same_numbers(family):
    recipe, reader = fresh_recipe(Side(family, method_file("grpo")), seed=0), reader_of(FAMILIES[family])
    engine = MenuEngine(recipe, reader, lr=0.1)
    engine.policy.values = np.random.default_rng(0).normal(size=CAPACITY) * (np.arange(CAPACITY) > 0)
    engine.sync_generator()
    with LocalWorkers(recipe, reader.chat) as workers:
        groups = workers.grow(engine.generator, draw_tasks(family, "train", 3, seed=0), Context())
    rows = rows_of(groups)
    assert sum(group.generated_tokens for group in groups) == engine.generator.sampled
    assert min(row.generator_logprobs.min() for row in rows) < -1
    for row, logprobs in zip(rows, engine.logprobs(rows), strict=True):
        prompt, response = row.ids[: row.prompt_length].tolist(), row.ids[row.prompt_length :].tolist()
        scored = np.array(asyncio.run(engine.generator.score(prompt, response, "")))
        for other in (logprobs, scored):
            np.testing.assert_allclose(other[row.actions], row.generator_logprobs[row.actions], atol=1e-5)


def test_a_run_depends_on_its_seed_alone_and_not_on_what_the_reader_has_seen(monkeypatch):
    side = Side("corridor", method_file("grpo"))
    other, first = train_and_test(side, 0.2, seed=1), train_and_test(side, 0.2, seed=2)
    monkeypatch.setattr("benchmarks.arena.training.reader_of", Reader)
    assert train_and_test(side, 0.2, seed=2) == first != other


def test_the_step_that_crosses_the_budget_counts_by_the_share_that_was_paid_for(monkeypatch):
    engine = SimpleNamespace(policy=SimpleNamespace(values=0.0), generator=SimpleNamespace(sampled=0))

    def step(run, number):
        engine.policy.values += 1
        engine.generator.sampled += 400
        return [], {}

    monkeypatch.setattr("benchmarks.arena.training.train_step", step)
    run = SimpleNamespace(tasks=SimpleNamespace(tasks=[]), states={})
    assert _spend_budget(run, engine, replace(FAMILIES["maze"], budget=1000), [], test_freq=-1) == 3
    assert engine.policy.values == 2.5


def test_the_interval_is_the_paired_t_interval():
    own, baseline = np.random.default_rng(0).uniform(size=(2, 20))
    runs = ([{"accuracy": value} for value in side] for side in (own + 0.5, baseline))
    found = verdict(Claim(says="", tasks="maze"), *runs)
    assert (found["low"], found["high"]) == pytest.approx(stats.ttest_rel(own + 0.5, baseline).confidence_interval())
    assert found["holds"] is True


@pytest.mark.parametrize(("accuracy", "holds"), [(0.89, True), (0.87, False)])
def test_saving_calls_holds_only_if_accuracy_is_kept(accuracy, holds):
    claim = Claim(says="", tasks="selective", measure="calls", direction="lower")
    own = [{"calls": calls, "accuracy": accuracy} for calls in (1.0, 1.1, 0.9)]
    found = verdict(claim, own, [{"calls": 2.0, "accuracy": 0.9}] * 3)
    assert found["effect"] == pytest.approx(1) and found["holds"] is holds


def test_both_sides_are_tuned_alike_on_seeds_that_are_not_reported():
    tried = {}

    def fake(_, sides, rates, seeds):
        for side, lr, seed in zip(sides, rates, seeds, strict=True):
            tried.setdefault(side.method.stem, set()).add((lr, seed))
            yield {"accuracy": float(lr == (0.1 if side.method.stem == "gigpo" else 0.2))}

    assert Contest(fake).tune(entrant(method_file("gigpo"))) == [0.1, 0.2]
    assert tried["gigpo"] == tried["grpo"] == {(lr, seed) for lr in LEARNING_RATES for seed in TUNING_SEEDS}
    assert arena("gigpo", "--first-seed", TUNING_SEEDS[0]).exit_code == 2


def test_the_baseline_gets_as_many_updates_as_the_method_brings():
    own, baseline = (fresh_recipe(side, 0).training.policy for side in fair_sides(entrant(method_file("aepo"))))
    assert own == baseline and own.mini_batches * own.epochs == 4


def test_a_strangers_python_file_is_tested_and_a_harmful_method_fails(tmp_path, monkeypatch):
    monkeypatch.setattr("benchmarks.arena.contest.LEARNING_RATES", (0.2,))
    monkeypatch.setattr("benchmarks.arena.contest.TUNING_SEEDS", TUNING_SEEDS[:1])
    (tmp_path / "backwards.py").write_text(BACKWARDS)
    found = json.loads(arena("paw", "--plugin", tmp_path / "backwards.py", "--seeds", 3, "--json").stdout)
    assert found["backwards"]["claim"] == "It helps." and found["backwards"]["holds"] is False
    assert found["backwards"]["low"] < found["backwards"]["effect"] < min(-0.2, found["backwards"]["high"])
    assert found["paw"]["effect"] is None and "representations" in found["paw"]["why"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("agentic: {}", "states no claim"),
        ("claim: {says: x}", "either `tasks` or `untestable`"),
        ("claim: {says: x, tasks: mace}", "the families are selective"),
        ("claim: {says: x, tasks: maze, measure: joy}", "claim.measure"),
        ("claim: {says: x, tasks: maze, baseline: gpro}", "no method is named 'gpro'"),
        ("claim: {says: x, tasks: maze}\nagentic: {advantage: {name: nope}}", "no advantage is named 'nope'"),
        ("claim: {says: x, tasks: maze}\nactor_rollout_ref: {rollout: {temperature: 0.5}}", "temperature 1"),
    ],
)
def test_a_bad_method_file_is_refused_with_the_cause(text, message, tmp_path):
    (tmp_path / "mine.yaml").write_text(text)
    ran = arena("--plugin", tmp_path / "mine.yaml")
    assert ran.exit_code == 2 and message in ran.stderr
