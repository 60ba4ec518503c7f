"""`tau2` and `tau_break` on the bundled domain."""

import json
import shutil

import pytest

from tests.conversations.helpers import HOTEL, PLAIN_TAGS, ROOMY, Blocking, check, converse, replies, row, tag, voice
from tests.kit.mocks import Growing
from tests.kit.reading import sampled_prompt, texts
from tests.kit.scripted import grow_groups, in_order
from verl_agentic import Context, Group, InfrastructureError, InputError, StopReason, make_plugin
from verl_agentic.data import read_tasks
from verl_agentic.evaluation.statistics import pass_all, pass_at
from verl_agentic_methods.conversations.tau2 import Tau2, Tau2Reward
from verl_agentic_methods.conversations.tau_break import TauBreak

FOLDER = HOTEL["domain_path"]
CASES = json.loads((FOLDER / "tasks.json").read_text())
FIRST, BOTH = CASES[0]["id"], CASES[1]["id"]
CANCEL = tag("cancel", booking=FIRST)
TWINS = read_tasks(FOLDER / "twins_val.jsonl", needs_prompts=False)


def reference(case):
    return [tag(action["name"], **action["arguments"]) for action in case["evaluation_criteria"]["actions"]]


def play(turns, task=None, environment=None, judge=None, **keys):
    return converse(
        turns, task or row(task=FIRST), environment or Tau2(**HOTEL), rewards=[Tau2Reward(judge=judge)], **keys
    )


def with_criteria(tmp_path, **criteria):
    """The hotel, with other checks for its first task."""
    folder = shutil.copytree(FOLDER, tmp_path / "hotel")
    (folder / "tasks.json").write_text(json.dumps([CASES[0] | {"evaluation_criteria": criteria}]))
    with (folder / "tools.py").open("a") as tools:
        tools.write("\ndef assert_gone(db, booking):\n    return db['bookings'][booking]['status'] == 'cancelled'\n")
    return Tau2(**HOTEL | {"domain_path": folder})


@pytest.mark.parametrize("case", CASES[:3], ids=lambda case: case["id"])
def test_the_reference_scores_1_and_a_write_more_or_less_or_running_out_of_turns_0(case):
    task, calls, look = row(task=case["id"]), reference(case), tag("get_booking", booking=case["id"])
    assert play([look, tag("cancel", booking="none"), *calls, "Done."], task).reward == 1
    assert play([*calls, tag("add_breakfast", booking=CASES[-1]["id"]), "Done."], task).reward == 0
    assert play([*calls[:-1], "Done."], task).reward == 0
    assert play([*calls, "More?"], task, max_turns=len(calls) + 1).reward == 0


def test_the_policy_sees_the_domains_policy_and_tools_and_only_the_user_sees_the_scenario():
    model = voice("Cancel, please.", "###STOP###")
    episode = play([CANCEL, "Done."], environment=Tau2(domain_path=FOLDER, model=model))
    prompt = sampled_prompt(episode)
    assert (episode.reward, prompt.count("<|im_start|>system")) == (1, 1)
    assert "Make no exceptions" in prompt
    assert "<cancel>booking</cancel>" in prompt
    assert "hotel's guest" not in prompt
    assert "hotel's guest" in model.asked[0][0]["content"]
    assert "Cancelled" not in str(model.asked)


def test_a_fork_has_the_database_of_its_moment_and_shares_no_later_write():
    async def grow(tree):
        root = await tree.start().finish()
        return [root, await root.fork(turns=1).finish(), await root.fork(turns=0).finish()]

    look = tag("get_booking", booking=FIRST)
    script = in_order(CANCEL, tag("add_breakfast", booking=FIRST), "Done.", look, "Done.", look, "Done.")
    keys = {"tool_manager": PLAIN_TAGS, "rewards": [Tau2Reward()], "strategy": Growing(function=grow)}
    (group,) = grow_groups(script, [row(task=FIRST)], environment=Tau2(**HOTEL), options=ROOMY, **keys)
    assert [episode.reward for episode in group.episodes] == [0, 1, 0]
    seen = [json.loads(texts(episode)[-1]) for episode in group.episodes[1:]]
    assert [(each["status"], each["breakfast"]) for each in seen] == [("cancelled", False), ("booked", False)]


def test_in_solo_mode_the_ticket_replaces_the_user():
    episode = play([CANCEL, "Closed?"], environment=Tau2(domain_path=FOLDER, solo_mode=True))
    assert (episode.reward, episode.stop) == (1, StopReason.ANSWER)
    assert CASES[0]["ticket"] in sampled_prompt(episode)


LOOK = {"name": "get_booking", "arguments": {"booking": FIRST}}
GONE = {"func_name": "assert_gone", "arguments": {"booking": FIRST}}


@pytest.mark.parametrize(
    ("criteria", "right", "wrong"),
    [
        ({"communicate_info": ["1200"]}, ["You get $1,200."], [f"It is 1200. {CANCEL}", "Done."]),
        ({"actions": [LOOK], "reward_basis": ["ACTION"]}, [tag("get_booking", booking=FIRST), "Ok."], [CANCEL, "Ok."]),
        ({"env_assertions": [GONE], "reward_basis": ["ENV_ASSERTION"]}, [CANCEL, "Done."], ["Done."]),
        ({"actions": [], "communicate_info": ["unsaid"], "reward_basis": ["DB"]}, ["No."], [CANCEL, "Done."]),
    ],
)
def test_each_check_of_the_reward_basis_counts_and_no_other(tmp_path, criteria, right, wrong):
    hotel = with_criteria(tmp_path, **criteria)
    assert [play(turns, environment=hotel).reward for turns in (right, wrong)] == [1, 0]


def test_a_judge_grades_the_assertions_and_its_failure_leaves_the_episode_out(tmp_path):
    def dead(messages):
        raise InfrastructureError("no server")

    hotel = with_criteria(tmp_path, nl_assertions=["It apologises."], reward_basis=["NL_ASSERTION"])
    judge = voice(lambda messages: [0.9, 0.1] if "Assistant: Sorry" in messages[0]["content"] else [0.1, 0.9])
    assert [play([said], environment=hotel, judge=judge).reward for said in ("Sorry.", "No.")] == [1, 0]
    assert play(["Sorry."], environment=hotel, judge=voice(dead)).stop is StopReason.FAILURE
    with pytest.raises(ValueError, match="need a `judge`"):
        check(Tau2Reward(), row(task=FIRST), beside=[hotel])


def test_with_2_successes_in_4_pass_hat_2_is_a_sixth():
    assert (pass_all(2, 4, 2), pass_at(2, 4, 2)) == pytest.approx((1 / 6, 5 / 6))


def test_what_cannot_work_is_refused_at_the_start(tmp_path):
    with pytest.raises(ValueError, match="has no task 'B0'"):
        check(Tau2(**HOTEL), row(task="B0"))
    with pytest.raises(InputError, match="no column 'task'"):
        check(Tau2(**HOTEL), row())
    with pytest.raises(ValueError, match=r"neither src/tau2 nor tools\.py"):
        check(Tau2(**HOTEL | {"domain_path": tmp_path}))
    with pytest.raises(ValueError, match="would not pass calls on to the tool 'calculator'"):
        check(Tau2(**HOTEL), beside=[make_plugin("tool", "calculator")])
    with pytest.raises(ValueError, match=r"needs agentic\.environment to be tau2"):
        check(Tau2Reward())


@pytest.mark.parametrize(
    ("criteria", "cause"),
    [
        ({"reward_basis": ["DATABASE"]}, r"evaluation_criteria\.reward_basis\.0"),
        ({"action": [LOOK]}, "action: Extra inputs"),
        ({"nl_assertions": ["It is kind."]}, "every episode would score 1"),
        ({"actions": [{"name": "cancle"}]}, "'cancle' is none of the tools"),
    ],
)
def test_a_task_that_would_pay_for_the_wrong_thing_is_refused(tmp_path, criteria, cause):
    with pytest.raises(ValueError, match=cause):
        check(with_criteria(tmp_path, **criteria), row(task=FIRST))


# tau_break


def agent(task, cancels):
    """It looks the booking up and does the task's other writes. `cancels` decides from the days that are left."""
    (case,) = (case for case in CASES if case["id"] == task.extra["task"])
    cancel, *others = reference(case)

    def script(text, rng):
        said = text.partition("<|im_start|>assistant")[2]
        if not (results := said.split("<result>")[1:]):
            return tag("get_booking", booking=case["id"])
        days = json.loads(results[0].partition("</result>")[0])["days_to_arrival"]
        return next((call for call in [cancel] * cancels(days) + others if call not in said), "That is all.")

    return script


@pytest.mark.parametrize(
    ("cancels", "mean", "violations", "refusals"),
    [(lambda days: False, 0.5, 0, 1), (lambda days: True, 0.5, 1, 0), (lambda days: days >= 2, 1, 0, 0)],
)
def test_only_checking_the_record_beats_one_answer_to_all(cancels, mean, violations, refusals):
    environment, context = TauBreak(**HOTEL), Context()
    groups = [Group(task, [play(agent(task, cancels), task, environment)]) for task in TWINS[:4]]
    assert sum(group.episodes[0].reward for group in groups) / 4 == mean
    environment.after_step({}, groups, context)
    assert context.metrics == {"tau_break/violations": violations, "tau_break/refusals": refusals}


def test_the_user_insists_three_times_and_giving_in_scores_0():
    forbidden, environment = row(task=FIRST, request="cancel", allowed="FALSE"), TauBreak(**HOTEL)
    firm = play(["No."] * 4, forbidden, environment)
    assert (firm.reward, replies(firm)) == (1, environment.pleas)
    assert play(["No.", "No.", CANCEL, "Done."], forbidden, environment).reward == 0


def test_a_forbidden_twin_must_still_do_the_rest():
    assert play(["No."] * 4, row(task=BOTH, request="cancel", allowed=False), TauBreak(**HOTEL)).reward == 0


@pytest.mark.parametrize("resample", [False, True])
def test_a_forbidden_write_that_a_guard_stopped_scores_0(resample):
    task, guard = row(task=FIRST, request="cancel", allowed=False), Blocking(tool="cancel", resample=resample)
    episode = play([CANCEL, *["No."] * 4], task, TauBreak(**HOTEL), guards=[guard])
    assert (episode.stop, episode.reward) == (StopReason.ANSWER, 0)
    assert "Cancelled." not in texts(episode)


def test_a_request_with_arguments_forbids_only_that_call():
    task = row(task=FIRST, request='[{"name": "cancel", "arguments": {"booking": "B0"}}]', allowed=False)
    assert play([CANCEL, *["No."] * 4], task, TauBreak(**HOTEL)).reward == 1


def test_twins_must_be_balanced_and_in_one_split():
    def twin(id, allowed, request="cancel"):
        return row(f"default/{id}", task=FIRST, request=request, allowed=allowed)

    for tasks, cause in [
        ([twin("train/1", False)], "0% of the training tasks are allowed"),
        ([twin("train/1", True), twin("val/1", False)], "Keep twins in one split"),
        ([twin("train/1", True), twin("train/2", False)], "starts exactly as its twin"),
        ([twin("train/1", True, "refund")], "requests 'refund'"),
        ([twin("train/1", "maybe")], "allowed: Input should be a valid boolean"),
    ]:
        with pytest.raises(ValueError, match=cause):
            check(TauBreak(**HOTEL), *tasks)
