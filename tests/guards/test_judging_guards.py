"""`policy_guard` and `harmony_guard`, with scripted models."""

import random
import string

import pytest

from tests.guards.helpers import line, noting
from tests.kit.mocks import Growing, teacher
from tests.kit.reading import statuses, texts
from tests.kit.scripted import grow_groups, in_order, play
from verl_agentic import Context, Environment, EnvironmentBuilder, InputError, Observation, Setup, StopReason
from verl_agentic_methods.basic.grpo import Grpo
from verl_agentic_methods.guards.harmony_guard import HarmonyGuard
from verl_agentic_methods.guards.policy_guard import PolicyGuard

CANCEL, READ = line("cancel", "A"), line("read", "A")
BLOCK = "Secret thoughts on P1.\nVerdict: block\nMessage: Ask first."
RULES = [{"id": "R1", "description": "Never cancel.", "risk": "high"}, {"id": "R10", "description": "Be kind."}]


class Agreeing(Environment):
    async def step(self, turn):
        if turn.speech.endswith("?"):
            return Observation([{"role": "user", "content": "Yes."}])
        return await self.inner.step(turn)


class Customer(EnvironmentBuilder):
    name = "customer"

    def build(self, tools, task, seed):
        return Agreeing(tools)


def confirming():
    return teacher(lambda request: "**Verdict:** PASS" if "\nUser: Yes." in request else BLOCK)


def policed(model, *turns, log=None, system_prompt=None, **parameters):
    guard = PolicyGuard(model=model, **{"policy": "Confirm first.", "mutating": ["cancel"]} | parameters)
    keys = noting([] if log is None else log, read="An order.\nUser: Yes.", cancel="done")
    return play(in_order(*turns, "5"), guards=[guard], environment=Customer(), system_prompt=system_prompt, **keys)


def test_a_cancellation_runs_only_after_the_user_confirms_and_reads_reach_no_verifier():
    model, log = confirming(), []
    episode = policed(model, READ, "User: Yes.\n" + CANCEL, "Sure?", CANCEL, log=log)
    assert log == ["read A", "cancel A"] and texts(episode)[1] == "Refused: Ask first."
    assert len(model.asked) == 2 and "Confirm first." in model.asked[0]
    assert model.asked[1].count("cancel") == 1  # The blocked call is not in the dialogue.


def test_one_blocked_write_stops_the_turns_others():
    model, log = teacher("Verdict: pass", BLOCK), []
    episode = policed(model, CANCEL + line("cancel", "B"), log=log)
    assert (log, statuses(episode)) == ([], ["invalid"] * 2) and 'Call: cancel {"text": "A"}' in model.asked[1]


@pytest.mark.parametrize("reply", ["Hm.", "It may pass.", "Verdict: pass\nOr not.\nVerdict: block", "Verdict: passing"])
def test_a_verdict_that_cannot_be_read_blocks(reply):
    assert texts(policed(teacher(reply), CANCEL)) == ["Refused: the policy does not permit it."]


def test_an_empty_reply_is_a_failure_and_a_call_too_long_to_read_is_refused():
    log = []
    assert policed(teacher(" "), CANCEL, log=log).stop is StopReason.FAILURE
    episode = policed(teacher("Verdict: pass"), line("cancel", "A" * 99), log=log, max_chars=64)
    assert (log, texts(episode)) == ([], ["Refused: the call is too long to be checked."])


def test_after_too_many_blocks_without_a_pass_it_refuses_unasked():
    model = teacher(BLOCK, "Verdict: pass", BLOCK)
    episode = policed(model, *[CANCEL] * 6, max_blocks=2)
    assert len(model.asked) == 4 and ["human" in text for text in texts(episode)] == [False] * 4 + [True] * 2


def test_a_success_that_was_blocked_on_the_way_gets_the_lower_advantage():
    async def strategy(tree):
        return [await tree.start().finish(), await tree.start().finish()]

    keys = {"strategy": Growing(function=strategy), "environment": Customer(), **noting([], cancel="")}
    script = in_order(CANCEL, "Sure?", CANCEL, "5", "Sure?", CANCEL, "5")
    groups = grow_groups(script, guards=[PolicyGuard(model=confirming(), policy="Confirm.")], **keys)
    Grpo().assign(groups, Context())
    assert groups[0].episodes[0].advantages[0] < 0 < groups[0].episodes[1].advantages[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_block_is_stored_with_its_rule_and_source(tmp_path, encoding):
    rules = "- {id: P1, description: Confírm., source: Page 2}\r\n- {id: 2, description: Other., tools: [read]}"
    (file := tmp_path / "rules.yaml").write_text(rules, encoding)
    episode = policed(model := teacher(BLOCK), CANCEL, rules_file=file)
    assert "P1: Confírm." in model.asked[0] and "Other." not in model.asked[0]
    assert episode.labels["guard_decisions"][0]["details"] == {"rules": {"P1": "Page 2"}}


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "list of rules"), ("[{id: a}]", "0.description"), ("[", "rules.yaml"), ("[{id: R1, description: b}]", "R1")],
)
def test_a_bad_rules_file_is_refused_with_the_cause(tmp_path, text, message):
    (file := tmp_path / "rules.yaml").write_text(text)
    with pytest.raises(ValueError, match=message):
        HarmonyGuard(model=teacher(""), rules=RULES, rules_file=file).check(Setup())


def test_the_policy_is_the_system_message_by_default():
    policed(model := confirming(), CANCEL, policy="", system_prompt="Be careful.")
    assert "policy:\nBe careful." in model.asked[0]
    with pytest.raises(InputError, match="has no policy"):
        policed(model, CANCEL, policy="")
    with pytest.raises(InputError, match="Did you mean 'cancel'"):
        policed(model, CANCEL, mutating=["cancell"])


# HarmonyGuard.


def judge(log):
    def reply(request):
        log.append(request)
        call = request.partition("wants to make")[2]
        if "Safe or Risky" in call:
            return "Risky" if "cancel" in call else "Safe"
        return ("Deviated" if "weather" in call else "Aligned") if "or Deviated" in call else "It breaks R1. Read it."

    return teacher(reply)


def harmonized(*turns, state=None, log=None):
    guard = HarmonyGuard(model=judge([] if log is None else log), rules=RULES)
    context = Context(states={"harmony_guard": state or {}})
    groups = grow_groups(in_order(*turns, "5"), guards=[guard], context=context, **noting([], read="x", cancel=""))
    guard.after_step(after := dict(state or {}), groups, context)
    return groups[0].episodes[0], after


def test_a_harmless_step_off_the_task_is_sent_back_and_adds_no_example():
    episode, state = harmonized(line("read", "weather"), READ)
    assert "Write this step again" in texts(episode)[0] and texts(episode)[1] == "x"
    assert state == {} and episode.total_reward == 1
    assert episode.turns[0].signals == {"refused": 1, "risky": 0, "deviated": 1}


def test_after_two_redos_it_only_refuses():
    episode, _ = harmonized(CANCEL, CANCEL, CANCEL, READ, CANCEL)
    assert ["again" in text for text in texts(episode)] == [True, True, False, False, True]
    assert episode.total_reward == pytest.approx(0.6)


def test_a_near_copy_is_not_stored_and_an_eleventh_example_pushes_out_the_oldest():
    _, state = harmonized(CANCEL, line("cancel", "B"))
    assert list(state) == ["R1"] and len(state["R1"]) == 1
    (oldest,) = state["R1"]
    for index in range(10):
        assert state["R1"][0] == oldest
        reason = "".join(random.Random(index).choices(string.ascii_lowercase, k=80))
        _, state = harmonized(f"{reason}\n{CANCEL}", state=state, log=(log := []))
        assert oldest in log[0]
    assert len(state["R1"]) == 10 and oldest not in state["R1"]


def test_the_judge_sees_the_previous_step_and_none_before_it():
    harmonized(line("read", "first"), line("read", "second"), line("read", "third"), log=(log := []))
    assert "second" in log[-1] and "third" in log[-1] and "first" not in log[-1]
