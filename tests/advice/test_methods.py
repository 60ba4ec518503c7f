"""The checks of Retroformer, EPO, MPO and SAGE."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.advice.helpers import actors, calling, grown, script
from tests.kit.mocks import World, down, teacher
from tests.kit.scripted import CALCULATOR, RIGHT, TASK, WRONG, ScriptedGenerator, byte_chat, in_order, limits, recipe_of
from tests.kit.stages import Run, run_of
from tests.kit.tiny_policy import TinyPolicy
from tests.roles.helpers import by_turn, group_of
from verl_agentic import Context, SideModel, Verifier
from verl_agentic.runs.cost import Prices, costs
from verl_agentic.side_models.replies import Action
from verl_agentic.training.config import TrainingOptions
from verl_agentic.training.mini_batch import MiniBatch
from verl_agentic.training.objective import Objective
from verl_agentic.training.rows import rows_of
from verl_agentic.training.run import LocalWorkers
from verl_agentic.training.step import train_step
from verl_agentic_methods.advice.meta_plan import MetaPlan, MetaPlanDpo
from verl_agentic_methods.advice.retroformer import Retroformer
from verl_agentic_methods.advice.sage import Sage
from verl_agentic_methods.advice.strategist import DecisiveStrategies, Strategist, StrategistLoss

VALIDATING = Context(validating=True)


def needs_keyword(text, request):
    return RIGHT if "carry" in text else WRONG


class Number(Verifier):
    name = "number"

    async def verify(self, episode, task):
        return float(episode.answer)


def gradient(loss, group):
    """The loss, and its gradient by each row's log-probabilities, at which the policy equals the reference."""
    loss.annotate([group], Context())
    batch, objective = MiniBatch.of([group]), Objective([loss])
    batch.per_token |= {
        name: [-np.ones(len(row.actions)) for row in batch.rows] for name in ("logprobs", "ref_logprobs")
    }
    objective.prepare(batch)
    arrays = batch.padded()
    value, _ = objective.compute(arrays | {"logprobs": arrays["logprobs"].requires_grad_()}, batch.names)
    return value.item(), torch.autograd.grad(value, arrays["logprobs"])[0].sum(-1).tolist()


# Retroformer.


def reflected(server, actor, policy, size=1, rewards=CALCULATOR["rewards"], **parameters):
    agent = Retroformer(actor=script(server, actor), **parameters)
    return grown(policy, size, agent=agent, advantage={"name": "retroformer"}, rewards=rewards)


def test_the_reflection_with_the_keyword_gets_the_positive_advantage(server):
    group = reflected(server, needs_keyword, in_order("Guess.", "Mind the carry.", "Hurry."), size=3)
    assert {each.turns[0].text: by_turn(each)[0] > 0 for each in group.counted} == {
        "Guess.": False,
        "Mind the carry.": True,
        "Hurry.": False,
    }
    assert len(actors(group)) == len(server.requests) == 1 + 3
    assert len({request["seed"] for request in server.requests}) == 1
    assert [row.episode for row in rows_of([group])] == group.counted
    (prompt,) = {episode.turns[0].context[-1]["content"] for episode in group.counted}
    assert prompt == f"Go.\n\nThe attempt:\nAssistant: {WRONG}\n\nIts return was 0."


def test_a_reflection_is_worth_the_change_in_return_and_the_last_attempt_counts(server):
    scores = iter([0.5, 0.25, 1])
    answer, policy = lambda *_: f"<answer>{next(scores)}</answer>", in_order("One.", "Two.")
    (episode,) = reflected(server, answer, policy, rewards=[Number()], trials=4).counted
    assert [turn.reward for turn in episode.turns] == [-0.25, 0.75]
    assert episode.total_reward == episode.accuracy == 1
    assert "Reflection 1: One.\nReflection 2: Two." in server.requests[-1]["messages"][-1]["content"]


def test_reflections_are_compared_within_their_trial():
    group = group_of((0, 2), (0, 2), (9, 1))
    for turn, reward in zip([turn for each in group.episodes for turn in each.turns], [0, 0, 0, 1, 3], strict=True):
        turn.reward = reward
    recipe_of(advantage={"name": "retroformer", "norm_by_std": False}).advantage[0].assign([group], Context())
    assert list(map(by_turn, group.episodes)) == [[-1, -0.5], [-1, 0.5], [2]]


def test_a_task_solved_at_once_gives_no_row_and_is_reported(server):
    run = Run(lambda text, rng: "carry", agent=Retroformer(actor=script(server, lambda *_: RIGHT)))
    run.step()
    assert rows_of(run.rolled_out) == run.generator.requests == [] and run.metrics["retroformer/solved_by_1"] == 1
    script(server, needs_keyword)
    run.validate()
    assert (run.metrics["retroformer/solved_by_1"], run.metrics["retroformer/solved_by_2"]) == (0, 1)


# EPO and CoPlanner.


def three_turns(answer):
    return lambda text, request: answer if len(request["messages"]) > 6 else calling("calculator", {"expression": "1"})


def strategised(server, verdict, answer=WRONG, **parameters):
    signal = DecisiveStrategies(judge=teacher(verdict))
    keys = {"signals": [signal], "advantage": {"name": "strategist", **parameters}}
    return grown(in_order("A", "BB", "CCC"), agent=Strategist(actor=script(server, three_turns(answer))), **keys)


@pytest.mark.parametrize(
    ("verdict", "answer", "weights"),
    [
        ("[2]", WRONG, [0.99, 1, 0]),
        ("2", WRONG, [0.99, 1, 0]),
        ("Not [1]. I say [2, 7].", WRONG, [0.99, 1, 0]),
        ("Step 2 was poor.", WRONG, [0, 0, 0]),
        ("[]", RIGHT, [0.9801, 0.99, 1]),
        ("[1, 3]", WRONG, [1, 0.99 / 1.9801, 1 / 1.9801]),
    ],
)
def test_epos_weights(server, verdict, answer, weights):
    assert by_turn(strategised(server, verdict, answer).counted[0]) == pytest.approx(weights)


def test_a_strategy_is_in_the_actors_next_prompt_alone_and_the_policy_sees_the_history(server):
    group = strategised(server, "[2]", center=True)
    shown = [[m["content"] for m in request["messages"] if m["role"] == "user"] for request in server.requests]
    assert shown == [["Go.\n\nStrategy: A"], ["Go.", "Strategy: BB"], ["Go.", "Strategy: CCC"]]
    (adviser,), (actor,) = group.counted, actors(group)
    assert actor.action_tokens == 0 and [turn.note for turn in actor.turns][1] == "Strategy: BB"
    assert "2. Strategy: BB\nAssistant: <calculator>1</calculator>\nTool: 1" in adviser.turns[2].context[-1]["content"]
    assert sum(by_turn(adviser)) == pytest.approx(0)


def test_a_group_of_one_success_has_a_gradient_in_which_each_turn_counts_once(server):
    value, slopes = gradient(StrategistLoss(), strategised(server, "[]", RIGHT))
    assert slopes == pytest.approx([-0.9801 / 3, -0.99 / 3, -1 / 3]) and value == pytest.approx(-sum(slopes))


def test_a_judge_that_is_down_leaves_the_episode_out(server):
    assert strategised(server, down).episodes == []


def test_coplanner_reasons_a_step_for_each_chosen_hint(server):
    actor = script(server, lambda text, request: RIGHT if "Conclude" in text else "So far, so good.")
    agent = Strategist(actor=actor, hints=("Decompose", "Conclude"), stepwise=True)
    group = grown(in_order("1", "7", "2."), agent=agent, max_turns=3, tools=[])
    assert [turn.note for turn in actors(group)[0].turns] == ["Strategy: Decompose", "", "Strategy: Conclude"]
    assert group.counted[0].accuracy == 1


# MPO.


def test_a_task_costs_plans_times_runs_and_run_i_has_one_seed(server):
    seeds = []

    class Seeded(World):
        async def open(self, task, seed):
            seeds.append(seed)
            return await super().open(task, seed)

    agent = MetaPlan(executor=script(server, lambda text, request: RIGHT if request["seed"] % 2 else WRONG), runs=3)
    group = grown(lambda text, rng: str(rng.random()), 4, agent=agent, tools=[Seeded()])
    assert len(actors(group)) == len(server.requests) == 12 and not any(each.action_tokens for each in actors(group))
    assert sorted(map(seeds.count, set(seeds))) == [4, 4, 4 + 4]  # The planners look at the first run's opening.
    scores = [actor.reward for actor in actors(group)]
    assert scores == scores[:3] * 4 and group.counted[0].reward == pytest.approx(np.mean(scores))


def test_the_pair_is_the_best_plan_and_the_worst():
    value, slopes = gradient(MetaPlanDpo(), group_of((0.25, 1), (0.75, 1), (0.5, 1), (0, 1)))
    assert value == pytest.approx(math.log(2)) and slopes == pytest.approx([0, -0.1, 0, 0.1])
    assert gradient(MetaPlanDpo(), group_of((1, 1), (1, 1))) == (0, [0, 0])


def test_validation_plays_one_run_and_logs_the_score_without_a_plan(server):
    run = Run(lambda text, rng: "carry", size=1, agent=MetaPlan(executor=script(server, needs_keyword)))
    (group,) = run.validate()
    assert group.counted[0].accuracy == 1 and run.metrics["meta_plan/unplanned_accuracy"] == 0
    assert [request["temperature"] for request in server.requests] == [0, 0]
    assert costs(group, Prices(input=0, output=0, roles={"actor": {"input": 0}})) == [10]


class Literal(SideModel):
    async def act(self, messages, **settings):
        return Action(RIGHT if messages[-1]["content"][-1].isupper() else WRONG)


@pytest.mark.slow
def test_plans_come_to_name_what_the_executor_needs():
    agent = MetaPlan(executor=Literal(path="literal"), runs=1, max_tokens=1, instruction="Plan.")
    keys = {"agent": agent, "loss": {"name": "meta_plan"}, "rewards": CALCULATOR["rewards"]}
    recipe = recipe_of(limits(size=8), TrainingOptions(), **keys)
    with LocalWorkers(recipe, byte_chat()) as workers:
        policy = TinyPolicy(recipe, lr=1.0)
        run = replace(run_of(recipe, None, [TASK], policy), generator=policy, workers=workers)
        accuracy = [train_step(run, step)[1]["accuracy"] for step in range(1, 31)]
    assert np.mean(accuracy[:3]) < 0.3 and np.mean(accuracy[-5:]) > 0.6


# SAGE.


def notes_then_answers(text, rng):
    """It is right only at its first attempt."""
    if "An attempt:" in text:
        return "Note first."
    if "<result>secret" not in text:
        return "<note>secret</note>"
    return WRONG if "Plan:" in text else RIGHT


def test_the_second_attempt_has_the_plan_and_fresh_tools_and_is_the_one_that_counts():
    keys = {"validation": {"strategy": Sage()}, "tools": [World()], "context": VALIDATING}
    group = grown(notes_then_answers, **keys)
    first, plan, second = group.episodes
    assert second.turns[0].context[-1]["content"] == "Go.\n\nThe page is empty.\n\nPlan:\nNote first."
    assert second.turns[0].results[0].text == "secret" and "Tool: secret" in plan.turns[0].context[0]["content"]
    assert first.accuracy == 1 and [episode.accuracy for episode in group.counted] == [0]
    assert costs(group, Prices(input=0)) == [group.generated_tokens]


def test_the_reference_answer_changes_no_prompt():
    def prompts(answer):
        generator = ScriptedGenerator(notes_then_answers)
        grown(generator, 4, strategy=Sage(), tools=[World()], tasks=[replace(TASK, answer=answer)])
        return [prompt for prompt, _ in generator.requests]

    assert prompts("5") == prompts("0")


@pytest.mark.parametrize("hidden", [False, True])
def test_the_halves_are_standardised_apart_and_a_plan_has_its_second_attempts_advantage(hidden):
    policy = in_order(WRONG, WRONG, "good", "bad", RIGHT, WRONG)
    group = grown(policy, 4, strategy=Sage(hidden=hidden), advantage={"name": "sage", "norm_by_std": False})
    credit = [(each.turns[0].text, *by_turn(each), each.counted) for each in group.episodes]
    assert credit[:2] == [(WRONG, 0, True)] * 2
    assert credit[2:] == [("good", 0.5, False), (RIGHT, 0.5, True), ("bad", -0.5, False), (WRONG, -0.5, True)]
    assert all(row.trained.any() for row in rows_of([group]))
    assert ["Plan:" in byte_chat().decode(row.ids) for row in rows_of([group])].count(True) == (0 if hidden else 2)


def test_a_side_planner_is_not_trained_and_its_outage_loses_only_second_attempts():
    group = grown(lambda text, rng: RIGHT if "Try 5" in text else WRONG, 2, strategy=Sage(planner=teacher("Try 5")))
    assert [(each.accuracy, bool(each.action_tokens)) for each in group.episodes] == [(0, True), (1, False), (1, True)]
    group = grown(lambda text, rng: WRONG, 2, strategy=Sage(planner=teacher(down)))
    assert [each.labels["attempt"] for each in group.episodes] == [1] and len(group.failed) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        {"agent": Strategist(actor=Literal(path="literal"), max_tokens=1), "advantage": {"name": "gae"}},
        {"agent": Retroformer(actor=Literal(path="literal"), max_tokens=1), "advantage": {"name": "gigpo"}},
        {"strategy": Sage(max_tokens=2), "advantage": {"name": "gae"}, "max_turn_tokens": 2},
    ],
)
def test_other_estimators_take_these_groups(keys):
    recipe = recipe_of(limits(size=16), TrainingOptions(), rewards=CALCULATOR["rewards"], **keys)
    with LocalWorkers(recipe, byte_chat()) as workers:
        policy = TinyPolicy(recipe)
        groups, metrics = train_step(
            replace(run_of(recipe, None, [TASK], policy), generator=policy, workers=workers), 1
        )
    assert all(map(math.isfinite, metrics.values())) and len(groups[0].episodes) > len(groups[0].counted) == 16
    assert policy.gradients[0].any() == (metrics["accuracy"] > 0)
