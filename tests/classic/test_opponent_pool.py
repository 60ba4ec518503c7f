from statistics import fmean

import pytest

from tests.kit.scripted import ScriptedGenerator, byte_chat, limits, recipe_of, task
from verl_agentic import Context
from verl_agentic.recipe.named_model import NamedModel, Snapshots, joined
from verl_agentic.training.run import LocalWorkers
from verl_agentic_methods.classic.opponent_pool import WinRates

TEAM = {"name": "magrpo", "roles": {"player": "", "opponent": ""}, "num_turns": 1}


class Playing(ScriptedGenerator):
    def __init__(self, moves, version=0):
        super().__init__(lambda text, rng: rng.choice(moves))
        self.version = version

    async def generate(self, prompt, sampling, route=""):
        sample = await super().generate(prompt, sampling)
        sample.version = self.version
        return sample


def games(policy, snapshot, current=0.0, tasks=1, size=1, **keys):
    models = {"opponent": NamedModel(snapshots=Snapshots(current=current))}
    generator = joined(models, {"policy": policy, "opponent": snapshot})
    recipe = recipe_of(limits(size=size), agent=TEAM, rewards=[{"name": "duel"}], **keys)
    with LocalWorkers(recipe, byte_chat()) as workers:
        return workers.grow(generator, [task(str(number)) for number in range(tasks)], Context())


@pytest.mark.parametrize(
    ("ours", "theirs", "reward"),
    [("Rock.", "scissors", 1), ("rock", "paper!", -1), ("rock", "rock", 0), ("rock", "", 1), ("fire", "fire", -1)],
)
def test_a_duels_reward(ours, theirs, reward):
    (episode,) = games(Playing([ours]), Playing([theirs]))[0].episodes
    assert (episode.reward, episode.accuracy) == (reward, reward == 1)


def test_a_group_shares_one_opponent_whose_turns_are_not_trained_and_each_ones_win_rate_is_logged():
    groups = games(Playing(["rock"], 49), Playing(["scissors"], 20), current=0.5, tasks=40, size=3, max_turn_tokens=8)
    opponents = [{episode.turns[1].text for episode in group.episodes} for group in groups]
    assert 12 < opponents.count({"rock"}) == 40 - opponents.count({"scissors"}) < 28
    # The snapshot's move has used up its tokens, which must not end the episode as one without room.
    episodes = [episode for group in groups for episode in group.episodes]
    assert all([turn.action_tokens for turn in each.turns] == [5, 0] and each.stop == "answer" for each in episodes)
    WinRates().after_step({}, groups, context := Context(50))
    assert context.metrics == {"win_rate/current": 0, "win_rate/step_20": 1}


def test_beating_only_the_latest_snapshot_scores_below_mixing_where_the_earlier_ones_beat_that_move():
    def score(moves):
        groups = [games(Playing(moves), Playing([past]), size=60)[0] for past in ("paper", "paper", "scissors")]
        return fmean(episode.reward for group in groups for episode in group.episodes)

    assert score(["rock"]) == -1 / 3 < score(["rock", "paper", "scissors"]) - 0.15


def test_the_pool_is_the_latest_snapshots():
    pools = [list(Snapshots(every=20, keep=2).pool(step)) for step in (0, 19, 20, 59)]
    assert pools == [[0], [0], [0, 20], [20, 40]]
