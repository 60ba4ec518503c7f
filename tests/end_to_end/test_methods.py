"""Methods through the real trainer. `make test-methods` takes every bundled one, and `METHODS="a b"` those named."""

import ast
import os
import subprocess
import sys
import tempfile
from itertools import accumulate
from pathlib import Path

import pytest

from tests.end_to_end.runs import sampled_ids
from tests.end_to_end.switches import WITHOUT_GRADIENT
from verl_agentic.adapter.launch.supervisor import end_session
from verl_agentic.runs.episodes import read_groups
from verl_agentic.runs.folder import RunFolder

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
AT_TURNS, IN_TURNS = ["arpo", "aepo", "at2po", "trace", "tree_grpo"], ["appo", "iib_lpo", "axpo"]
# With the last four, the set covers the critic, signals by scoring, refilled groups and side models.
METHODS = [*AT_TURNS, *IN_TURNS, "mars2", "eapo", "akbe", "bapo", "a2fm", "gae", "igpo", "dapo", "self_play_po"]
METHODS = os.environ.get("METHODS", "").split() or METHODS
if METHODS == ["all"]:
    METHODS = sorted({file.stem for file in ROOT.glob("recipes/method/*.yaml")} - {"grpo"} - WITHOUT_GRADIENT)


@pytest.fixture(scope="module")
def runs(tmp_path_factory, tiny_model_path):
    folder = tmp_path_factory.mktemp("methods")
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch, (folder / "log").open("w") as log:
        command = [sys.executable, "-m", "tests.end_to_end.all_methods", tiny_model_path, folder, scratch, *METHODS]
        process = subprocess.Popen(command, cwd=ROOT, stdout=log, stderr=log, start_new_session=True)
        try:
            assert process.wait(300 + 60 * len(METHODS)) == 0, (folder / "log").read_text()[-4000:]
        finally:
            end_session(process.pid)
    return folder


def gradient_norms(runs, name):
    assert not (error := runs / f"{name}.error").exists(), error.read_text()
    return [line["actor/grad_norm"] for line in RunFolder(runs / name).read_metrics()]


def forks(runs, name):
    """Each stored fork with its parent."""
    groups = [group for step in (1, 2) for group in read_groups(RunFolder(runs / name).episode_file(step, False))]
    pairs = [(e, p) for g in groups for e in g.episodes for p in g.episodes if e.parent and e.parent.id == p.id]
    assert pairs
    return pairs


def response(episode):
    return [token for turn in episode.turns for segment in turn.segments for token in segment.ids]


@pytest.mark.parametrize("name", METHODS)
def test_it_trains_with_a_gradient_that_differs_when_it_is_switched_off(runs, name):
    norms, plain = gradient_norms(runs, name), gradient_norms(runs, f"{name}-off")
    assert len(norms) == 2 and min(norms) > 0
    assert norms != pytest.approx(plain, rel=1e-4)


@pytest.mark.parametrize("name", METHODS)
def test_one_and_two_workers_grow_the_same_trees(runs, name):
    one, two = (sampled_ids(read_groups(runs / name / f"{file}.jsonl")) for file in ("one_worker", "two_workers"))
    assert one == two and len(one) >= 24


@pytest.mark.parametrize("name", [name for name in [*AT_TURNS, *IN_TURNS, "mars2"] if name in METHODS])
def test_stored_forks_fall_where_the_method_says(runs, name):
    at_a_turn = []
    for fork, parent in forks(runs, name):
        shared = fork.parent.tokens
        assert response(fork)[:shared] == response(parent)[:shared]
        at_a_turn.append(shared in accumulate((turn.tokens for turn in parent.turns), initial=0))
        if name == "axpo":  # In the toy game, a call opens just before its turn's last token.
            assert shared == parent.turns[0].action_tokens - 1
        if name == "mars2":
            assert shared == parent.tokens
    if name != "axpo":  # Its call may be a turn's first token.
        assert all(at_a_turn) == (name not in IN_TURNS)


def test_verls_client_gives_what_the_server_gives_directly(runs):
    direct, through_verl = ast.literal_eval((runs / "through_verls_client.txt").read_text())
    assert direct == through_verl and [finish for _, _, finish in direct] == ["length", "stop", "end"]
