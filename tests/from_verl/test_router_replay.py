"""A verl user's own agent loop keeps the experts of its requests, for router replay."""

import pytest

from tests.from_verl.conftest import LOOPS, row
from tests.training.test_router_replay import Routed, assert_routed
from verl_agentic import Context
from verl_agentic.training.rows import rows_of
from verl_agentic.training.run import LocalWorkers

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("loop", "count"), [("retry", 8), ("two_rows", 16), ("rewriting", 0)])
def test_its_rows_have_their_experts_unless_it_rewrote_them(script, chat, loop, count):
    script.rows(row("openai/gsm8k", agent=loop))
    recipe = script.load(LOOPS, "actor_rollout_ref.rollout.n=8")
    with LocalWorkers(recipe, chat) as workers:
        rows = rows_of(workers.grow(Routed(chat), recipe.train_tasks, Context()))
    routed = [each for each in rows if each.routing]
    assert rows and len(routed) == count
    assert_routed(routed)
