"""`itp` and `wma`, which imagine before they act."""

import pytest

from tests.guards.helpers import against, line, noting
from tests.kit.mocks import Growing, teacher
from tests.kit.reading import masked_text, texts
from tests.kit.scripted import grow_groups, in_order, play
from verl_agentic import Agent, Context, Setup, make_plugin
from verl_agentic.errors import TrainingError
from verl_agentic.training.shaper import apply_shapers
from verl_agentic_methods.basic.grpo import Grpo
from verl_agentic_methods.world_models.itp import ImaginationCost, ImagineThenPlan
from verl_agentic_methods.world_models.wma import WorldModelAgent

LEFT, RIGHT, UP = (line("go", way) for way in ("left", "right", "up"))


def foreseeing():
    return teacher("Prediction: seen1", "Prediction: seen2", "Prediction: seen3")


@pytest.mark.parametrize("digit", ["0", "x", "6", ""])
def test_no_depth_asks_the_world_model_nothing(digit):
    agent = ImagineThenPlan(model=foreseeing())
    episode = play(in_order(digit, LEFT, "0", "5"), agent=agent, **noting([], go="real"))
    assert (agent.model.asked, texts(episode), episode.accuracy) == ([], ["real"], 1)


def test_a_depth_of_three_asks_it_three_times_and_only_the_digit_and_the_real_action_are_trained():
    agent, log = ImagineThenPlan(model=foreseeing()), []
    episode = play(in_order("3", UP, UP, UP, LEFT), agent=agent, max_turns=2, **noting(log, go="real"))
    (row,) = episode.rows()
    assert (len(agent.model.asked), log) == (3, ["go left"]) and "Result: seen2" in agent.model.asked[2]
    assert masked_text(row, 1) == f"3{LEFT}<|im_end|>"
    assert ["seen3" in masked_text(row, 0), "seen2" in masked_text(row, 0), '"up"' in masked_text(row, 0)] == [1, 0, 0]


def test_of_two_successes_the_one_that_imagined_less_has_the_higher_advantage():
    async def strategy(tree):
        return [await tree.start().finish(), await tree.start().finish()]

    keys = {"agent": ImagineThenPlan(model=foreseeing()), "strategy": Growing(function=strategy), **noting([], go="")}
    groups = grow_groups(in_order("2", UP, UP, "5", "1", UP, "5"), **keys)
    apply_shapers([ImaginationCost()], groups, Context())
    Grpo().assign(groups, Context())
    deep, shallow = groups[0].episodes
    assert (deep.total_reward, shallow.total_reward) == pytest.approx((0.6, 0.8))
    assert deep.advantages[0] < 0 < shallow.advantages[0]


def wary():
    """It foresees a pit on the left."""

    def reply(request):
        if "expected to lead to" in request:
            return "No" if "pit" in request else "Yes"
        return "Prediction: a pit" if "left" in request.partition("now calls")[2] else "Prediction: a path"

    return teacher(reply)


def test_the_second_most_frequent_action_runs_if_the_first_would_do_harm():
    agent, log = WorldModelAgent(model=wary(), samples=6), []
    script = in_order(UP, f"Hm.\n{LEFT}", RIGHT, LEFT, RIGHT, LEFT, *["5"] * 6)
    episode = play(script, agent=agent, **noting(log, go="real"))
    assert (log, episode.accuracy, len(agent.model.asked), episode.replayed) == (["go right"], 1, 3, True)
    assert [message["content"] for message in episode.messages()] == ["Go.", RIGHT, "real", "5"]


def test_one_candidate_asks_no_model():
    agent = WorldModelAgent(model=teacher(lambda request: 1 / 0), samples=3, candidates=1)
    play(in_order(UP, LEFT, LEFT), agent=agent, max_turns=1, **noting(log := [], go=""))
    assert log == ["go left"]


def test_a_deeper_look_goes_on_from_the_prediction_and_the_chosen_call_is_still_guarded():
    def script(text, rng):
        if "a path" in text:
            return LEFT if "right" in text else UP
        return RIGHT if rng.random() < 0.7 else UP

    agent = WorldModelAgent(model=wary(), depth=2)
    episode = play(script, agent=agent, max_turns=1, guards=[against("up")], **noting(log := [], go=""))
    assert (episode.turns[0].text, log, len(agent.model.asked)) == (UP, [], 4)


def test_a_policy_gradient_on_chosen_turns_is_refused():
    agent = WorldModelAgent(model=wary())
    agent.check(Setup(plugins=[make_plugin("loss", "sft")]))
    with pytest.raises(ValueError, match="chosen and not sampled, so the loss 'ppo_clip'"):
        agent.check(Setup(plugins=[make_plugin("loss", "ppo_clip")]))


def test_an_imagined_episode_cannot_reach_a_tool():
    class Careless(Agent):
        name = "careless"

        async def step(self, live):
            imagined = await live.imagine()
            await imagined.generate()
            await imagined.call_tools()

    with pytest.raises(TrainingError, match="an imagined episode cannot run 'go'"):
        play(in_order(LEFT), agent=Careless(), **noting(log := [], go=""))
    assert log == []
