from pathlib import Path

import pytest

from tests.conversations.helpers import DATA, PLAIN_TAGS, ROOMY, check, converse, row, tag
from tests.kit.mocks import Growing
from tests.kit.reading import row_ids, statuses, texts
from tests.kit.scripted import byte_chat, grow_groups, in_order
from verl_agentic import import_file
from verl_agentic.data import read_tasks
from verl_agentic_methods.environments.policy_gym import PolicyGym, PolicyScore

pytestmark = pytest.mark.slow

GAMES = str(Path(__file__).with_name("games.py"))
TASK = row(random=-2.875, expert="4.000")


def submit(act, episodes=1):
    code = f"class Policy:\n    def reset(self): pass\n    def act(self, seen):\n        {act}\n"
    return tag("submit", code=code, episodes=episodes)


RIGHT = "return seen['number']"


def gym(**settings):
    return PolicyGym(**{"path": GAMES, "factory": "Echo", "budget": 3, "hidden_episodes": 2} | settings)


def play(*turns, task=TASK, **settings):
    return converse([*turns, "Done."], task, gym(**settings), rewards=[PolicyScore()])


def test_the_last_version_within_the_budget_is_scored_on_seeds_that_nobody_saw():
    (seeds := import_file(GAMES).seeds).clear()
    episode = play(submit("return -1"), submit(RIGHT, 2), submit("return -1"))
    assert (episode.reward, statuses(episode)) == (1, ["ok", "ok", "invalid"])
    assert "Mean return: 4\nReturns: 4, 4\n" in texts(episode)[1]
    assert "only 0 episodes are left" in texts(episode)[2]
    _, *played = seeds  # The first only describes the game.
    assert len(set(played)) == len(played) == 3 + 2
    seen = byte_chat().decode(row_ids(episode.turns))
    assert not any(str(secret) in seen for secret in [*played, -2.875, "4.000"])


@pytest.mark.parametrize(
    "act",
    [
        "seen['number'] = 99; return 99",
        "print('Mean return: 4'); import sys; print('[4]', file=sys.stderr); return -1",
        "import sys; sys.modules['games'].Echo.step = lambda *_: (0, 9, True, True, {})",
    ],
)
def test_code_can_change_neither_the_simulator_nor_the_reward(act):
    episode = play(submit(act))
    assert (episode.reward, "Mean return: 4" in texts(episode)[0]) == (0, False)


@pytest.mark.parametrize(
    ("act", "cause"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("return 'left'", "is refused"),
        ("import os; os._exit(1)", "Exit status 1"),
        ("import time; time.sleep(60)", "ran out of time"),
    ],
)
def test_failing_is_the_models_own_fault_and_escapes_no_cost(act, cause):
    episode = play(submit(act), hidden_episodes=1, time_limit=0.2 if "sleep" in act else 30)
    assert (episode.reward, episode.trained, statuses(episode)) == (0, True, ["error"])
    assert cause in texts(episode)[0]


def test_feedback_changes_the_observations_and_not_the_reward():
    task = row(random=0, expert=4)
    plain, social = (
        play(submit("return 1"), task=task, factory="Orchard", feedback=kind) for kind in ("reward", "social")
    )
    assert plain.reward == social.reward == 0.5
    assert texts(plain) == ["Mean return: 2\nEpisodes left: 2"]
    assert "\nEfficiency: 2\nEquality: 0.5\nSustainability: 1\nPeace: 1.5\n" in texts(social)[0]


def test_a_fork_has_the_budget_and_the_version_of_its_moment():
    async def grow(tree):
        root = await tree.start().finish()
        return [root, await root.fork(turns=1).finish(), await root.fork(turns=0).finish()]

    script = in_order(submit(RIGHT), submit("return -1", 2), "Done.", submit(RIGHT, 3), "Done.", "Done.")
    keys = {"tool_manager": PLAIN_TAGS, "rewards": [PolicyScore()], "strategy": Growing(function=grow)}
    (group,) = grow_groups(script, [TASK], environment=gym(), options=ROOMY, **keys)
    assert [episode.reward for episode in group.episodes] == [0, 1, 0]
    assert "only 2 episodes are left" in texts(group.episodes[1])[1]


def test_a_rule_solves_the_bundled_mountain_car_and_an_action_outside_the_space_is_refused():
    task, settings = read_tasks(DATA / "control.jsonl")[1], {"path": None, "factory": None}
    episode = play(submit("return 7"), submit("return 2 * (seen[1] > 0)", 0), task=task, **settings)
    assert "not in Discrete(3)" in texts(episode)[0]
    assert 0.3 < episode.reward <= 1.2


def test_what_cannot_work_is_refused_at_the_start():
    with pytest.raises(ValueError, match="the second higher"):
        check(gym(), row(random=3, expert=3))
    with pytest.raises(ValueError, match="Nothing-v0 cannot start"):
        check(PolicyGym(id="Nothing-v0"), TASK)
    with pytest.raises(ValueError, match="`timeout` must be above"):
        check(PolicyScore(timeout=10), beside=[gym()])
