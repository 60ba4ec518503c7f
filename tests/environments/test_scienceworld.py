import pytest

from tests.environments.helpers import opening, results, seeded
from tests.kit.scripted import grow_groups, in_order, limits
from tests.tools.helpers import ForkAfterOneTurn
from verl_agentic import Setup, StopReason
from verl_agentic_methods.environments.scienceworld import ScienceWorld

pytestmark = pytest.mark.slow

OUTSIDE = ["teleport to outside", "look around"]
WINS = ["focus on blue jay", "pick up blue jay", "teleport to kitchen", "move egg blue jay egg in inventory to red box"]


def test_an_experiment_is_won_and_a_fork_that_sees_the_same_fails_it():
    script = in_order(*(f"<act>{command}</act>" for command in [*OUTSIDE, *WINS, "look around", "focus on air"]))
    tool = ScienceWorld(game="find-living-thing", simplifications="easy")
    keys = {"tools": [tool], "strategy": ForkAfterOneTurn(), "options": limits(8000, 10_000)}
    (group,) = grow_groups(script, [seeded(0)], **keys)
    root, fork = group.episodes
    assert "find a(n) living thing" in opening(root) and "focus on OBJ" in opening(root)
    assert results(fork)[:2] == results(root)[:2] and "blue jay" in results(fork)[1]
    assert root.stop is fork.stop is StopReason.ENVIRONMENT
    assert (root.accuracy, fork.accuracy) == (pytest.approx(1), pytest.approx(0))
    assert sum(turn.reward > 0 for turn in root.turns) > 1 and root.turns[0].state != root.turns[1].state


@pytest.mark.parametrize(
    ("task", "words"), [(seeded(0, game="boyl"), "must be one of: boil"), (seeded(0, variation=-1), "a whole number")]
)
def test_a_task_that_names_no_experiment_is_refused(task, words):
    with pytest.raises(ValueError, match=words):
        ScienceWorld(game="boil").check(Setup(tasks=[seeded(1, game="1-1"), task]))
