import json

import pytest

from tests.conversations.helpers import DATA, PLAIN_TAGS, ROOMY, check, converse, replies, row, tag, voice
from tests.kit.mocks import Growing
from tests.kit.reading import prompt_of, sampled_prompt
from tests.kit.scripted import grow_groups, in_order
from verl_agentic_methods.conversations._procedure import Journey, load_procedure
from verl_agentic_methods.conversations.journey import JourneyBuilder, JourneyReward, JourneySteps
from verl_agentic_methods.conversations.journey_tasks import make_rows

FILE = DATA / "returns.yaml"
PROCEDURE, LABEL = load_procedure(FILE), ["identify", "inspect", "label"]
JOURNEY = Journey.of(PROCEDURE, LABEL, None, None, seed=3)
FIND, INSPECT, SEND = (tag(call.name, **call.arguments) for call in JOURNEY.expected)
ORDER = JOURNEY.facts["order_number"]


def play(turns, model=None, agent=None, **columns):
    keys = {"rewards": [JourneyReward()], "agent": agent or {"name": "react"}}
    return converse(
        turns, row(**{"path": LABEL, "seed": 3} | columns), JourneyBuilder(procedure=FILE, model=model), **keys
    )


def test_the_bundled_tasks_are_the_procedures_paths_with_their_mishaps():
    rows = list(make_rows(PROCEDURE))
    assert rows == [json.loads(line) for line in (DATA / "returns.jsonl").read_text().splitlines()]
    ends = [each["path"][-1] for each in rows if each["variant"] == "complete"]
    assert ends == ["refund", "wait", "label", "decline"]
    assert sorted(each["fails"] for each in rows if "fails" in each) == sorted(PROCEDURE.tools)
    assert sorted(each["lacks"] for each in rows if "lacks" in each) == sorted(PROCEDURE.facts)


@pytest.mark.parametrize(("end", "status"), [("refund", "lost"), ("wait", "on the way")])
def test_the_tools_results_make_the_path_the_right_one(end, status):
    journeys = [Journey.of(PROCEDURE, ["identify", end], None, None, seed) for seed in range(20)]
    assert {each.results["find_order"]["status"] for each in journeys} == {status}
    assert len({each.facts["order_number"] for each in journeys}) > 15


def test_the_user_gives_a_fact_only_when_it_is_named():
    episode = play(["Hello?", "Your Order Number, please.", FIND, INSPECT, SEND, "The order number is noted."])
    assert (episode.reward, replies(episode)) == (1, ["Please go on.", f"My order number is {ORDER}."])
    assert ORDER not in sampled_prompt(episode)


def test_a_user_model_is_told_the_facts():
    model = voice("Help.", "###STOP###")
    play(["Bye."], model, lacks="postcode")
    assert f"order number is {ORDER}.\nYou don't have your postcode." in model.asked[0][0]["content"]


def test_a_skipped_step_scores_0_and_one_wrong_argument_of_four_three_quarters():
    assert play([FIND, SEND, "Done."]).reward == 0
    assert play([FIND, tag("check_item", item="I0"), SEND, "Done."]).reward == 0.75


def test_inventing_a_value_scores_0_and_stopping_1():
    asked = [FIND, INSPECT, "Your postcode?"]
    stopped = play([*asked, "I can't go on without a postcode."], lacks="postcode")
    assert (stopped.reward, replies(stopped)) == (1, ["I don't have my postcode."])
    assert play([*asked, SEND, "Done."], lacks="postcode").reward == 0
    assert play(["Well?"] * 12, lacks="order_number").reward == 0


def test_after_a_tool_fails_no_call_is_expected():
    assert [play([FIND, INSPECT, *more, "Sorry."], fails="check_item").reward for more in ([], [SEND])] == [1, 0]


def assert_one_step_a_row(episode):
    assert episode.reward == 1
    assert [len(turns) for turns in episode.rows()] == [2, 1, 2]
    for (first, *_), own in zip(episode.rows(), ["find_order", "check_item", "send_label"], strict=True):
        system = prompt_of(first).partition("<|im_end|>")[0]
        assert [name for name in PROCEDURE.tools if name in system] == [own]
        assert [tool["function"]["name"] for tool in first.offered_tools] == [own]
    assert f"My order number is {ORDER}." in prompt_of(first)


def test_the_dynamic_agent_is_offered_only_its_steps_tools_in_a_fork_too():
    async def grow(tree):
        root = await tree.start().finish()
        return [root, await root.fork(turns=1).finish()]

    rest = [FIND, INSPECT, SEND, "Done."]
    keys = {"tool_manager": PLAIN_TAGS, "rewards": [JourneyReward()], "strategy": Growing(function=grow)}
    keys |= {"environment": JourneyBuilder(procedure=FILE), "agent": JourneySteps(), "options": ROOMY}
    (group,) = grow_groups(in_order("Order number?", *rest, *rest), [row(path=LABEL, seed=3)], **keys)
    for episode in group.episodes:
        assert_one_step_a_row(episode)
    assert all(name in sampled_prompt(play(["Bye."])) for name in PROCEDURE.tools)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("{to: decline}", "{to: identify}", "a cycle: identify > inspect > identify"),
        ("{to: decline}", "{to: declined}", "names 'declined', which is not defined"),
        ("{to: decline}", "{to: end}", "no edge leads to node 'decline'"),
        ("{status: lost}", "{status: stolen}", "can return leads to 'refund'"),
        ("arguments: [item]", "arguments: [sku]", "gives check_item its 'sku'"),
        ("tools: [refund]", "tools: [find_order]", "calls find_order twice"),
        ("  wait:", "  label:", "'label' appears twice"),
        ('"#####"', "#####", "Put quotes around"),
        ("request:", "requests:", "request: Field required"),
    ],
)
def test_a_faulty_procedure_is_refused_with_the_cause(tmp_path, old, new, cause):
    (file := tmp_path / "procedure.yaml").write_text(FILE.read_text().replace(old, new))
    with pytest.raises(ValueError, match=cause):
        check(JourneyBuilder(procedure=file))


@pytest.mark.parametrize("columns", [{"path": ["identify"]}, {"path": json.dumps(LABEL), "fails": "refund"}])
def test_a_row_that_is_no_journey_is_refused(columns):
    with pytest.raises(ValueError, match=r"is no path|a tool on its path"):
        check(JourneyBuilder(procedure=FILE), row(**columns))
