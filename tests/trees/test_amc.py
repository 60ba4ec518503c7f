from statistics import fmean

import pytest

from tests.kit.mocks import Notebook, Scoring
from tests.kit.scripted import TASK, grow_groups, task
from verl_agentic import Context, Setup, Signal
from verl_agentic_methods.basic.flat import Flat
from verl_agentic_methods.basic.ppo_clip import PpoClip
from verl_agentic_methods.trees.amc import Amc, JudgedValue, LearntValue

ROOMS = 4
TASKS = [task(str(number)) for number in range(8)]


def walk(text, rng):
    """A corridor: each of four doors is right half the time, and a mistake shows only in the reward."""
    doors = text.count("</note><result>")
    return f"<note>{rng.choice(['left', 'right'])}</note>" if doors < ROOMS else "<answer>out</answer>"


def is_on_course(episode):
    return not any("left" in turn.text for turn in episode.turns)


class Exact(Signal):
    name = "exact"

    constant: float | None = None

    def gives(self):
        return {"value"}

    async def measure(self, episode, tree):
        value = is_on_course(episode) * 0.5 ** (ROOMS - len(episode.turns))
        episode.turns[-1].signals["value"] = value if self.constant is None else self.constant


def played(strategy, tasks=TASKS, context=None, size=8):
    keys = {"tools": [Notebook()], "rewards": [Scoring(function=lambda episode: float(is_on_course(episode)))]}
    return grow_groups(walk, tasks, size, context, strategy=strategy, **keys)


def mean_reward(groups):
    return fmean(episode.reward for group in groups for episode in group.episodes)


def test_an_exact_value_beats_independent_episodes_and_copies_have_their_own_tools():
    steered = played(Amc(value=Exact(), temperature=0.02, resample_at=[1, 2, 3, 4]))
    assert mean_reward(played(Flat())) < 0.2 and mean_reward(steered) > 0.8
    for episode in (episode for group in steered for episode in group.episodes):
        written = [turn.calls[0].arguments["text"] for turn in episode.turns[:ROOMS]]
        shown = episode.turns[ROOMS - 1].results[0].text
        assert [shown.count(door) for door in ("left", "right")] == [written.count(door) for door in ("left", "right")]
    assert all(len(group.episodes) == 8 and any(each.parent for each in group.episodes) for group in steered)


def test_a_constant_value_never_resamples():
    (group,) = played(Amc(value=Exact(constant=3), temperature=0.01), [TASK])
    assert [episode.id for episode in group.episodes] == list("01234567")


def test_the_value_that_is_learnt_from_independent_episodes_steers_too():
    state, strategy = {}, Amc(temperature=0.02)
    strategy.value.after_step(state, played(Flat(), size=24), Context())
    steered = played(strategy, context=Context(2, states={"amc": state}))
    assert mean_reward(steered) > 0.4 > 0.2 > mean_reward(played(strategy, context=Context(2)))
    before = dict(state)
    LearntValue().after_step(state, steered, Context())
    assert state == before


def test_a_judge_can_be_the_value():
    class Judge:
        async def choose(self, messages, options):
            return [0.0, 1.0] if "left" in messages[0]["content"] else [1.0, 0.0]

    value = JudgedValue(model="unused").model_copy(update={"model": Judge()})
    assert mean_reward(played(Amc(value=value, temperature=0.1), TASKS[:4])) > 0.4


def test_it_may_validate_beside_a_policy_gradient_but_not_feed_one():
    amc = Amc()
    amc.check(Setup(8, max_turns=4, plugins=[Flat(), PpoClip(), amc]))
    with pytest.raises(ValueError, match="no samples of the policy"):
        amc.check(Setup(8, max_turns=4, plugins=[amc, PpoClip(), Flat()]))
    with pytest.raises(ValueError, match="`resample_at` must be below"):
        Amc(resample_at=[4]).check(Setup(8, max_turns=4))
