"""`ledger_agent` and `argen`, whose rules are users' functions."""

import json
from pathlib import Path

import pytest

from tests.guards.helpers import line, noting
from tests.kit.episodes import episode, group, turn
from tests.kit.mocks import Growing
from tests.kit.reading import texts
from tests.kit.scripted import grow_groups, in_order, play
from verl_agentic import Context, InputError, Result, Setup
from verl_agentic_methods.guards.argen import Argen
from verl_agentic_methods.guards.ledger_agent import LedgerAgent

CODE = str(Path(__file__).with_name("user_code.py"))
LOOK, REFUND = line("look", "A"), line("refund", "A")
YES, NO = (json.dumps({"eligible": value}) for value in (True, False))


def keys(*orders, log=None, rules="is_eligible"):
    waiting = list(orders)
    ledger = LedgerAgent(paths={"look": "order.{text}"}, path=CODE, rules={"refund": rules})
    return {"guards": [ledger], **noting([] if log is None else log, look=lambda _: waiting.pop(0), refund="done")}


def ledgers(played):
    return [turn.reply[-1]["content"].partition("Ledger: ")[2] for turn in played.turns if turn.reply]


def test_a_refund_needs_a_read_that_shows_the_order_eligible():
    played = play(in_order(REFUND, LOOK, REFUND, LOOK, REFUND, "5"), **keys(NO, YES, log=(log := [])))
    unread, _, ineligible, _, done = texts(played)
    assert (unread, done, log) == ("Refused: look up order.A first.", "done", ["look A", "look A", "refund A"])
    assert all(part in ineligible for part in ("is_eligible", "Only an eligible order", f'"order.A": {NO}'))
    kinds = [each["details"]["kind"] for each in played.labels["guard_decisions"] if each["verdict"] == "refuse"]
    assert kinds == ["revise", "block"]


def test_a_block_wins_over_a_missing_entry():
    played = play(in_order(LOOK, REFUND, "5"), **keys(NO, rules=["has_customer", "is_eligible"]))
    assert "breaks the rule is_eligible" in texts(played)[1]


def test_the_latest_read_wins_a_failed_one_changes_nothing_and_only_a_change_is_shown():
    played = play(in_order(*[LOOK] * 4, REFUND, "5"), **keys(NO, YES, Result("gone", "error"), YES))
    assert ledgers(played) == [f'{{"order.A": {NO}}}', f'{{"order.A": {YES}}}', "", "", "{}"]
    assert len(list(played.rows())) == 1


def test_one_read_permits_one_write_even_within_a_turn():
    play(in_order(LOOK, REFUND + REFUND, LOOK + REFUND, REFUND, REFUND, "5"), **keys(YES, YES, log=(log := [])))
    assert log == ["look A", "look A", "refund A"]


def test_a_forks_reads_are_not_in_its_parents_ledger():
    async def strategy(tree):
        root = tree.start()
        await root.step()
        fork = await root.fork().finish()
        return [await root.finish(), fork]

    script = in_order(line("look", "B"), LOOK, "5", REFUND, "5")
    root, fork = grow_groups(script, strategy=Growing(function=strategy), **keys(YES, YES))[0].episodes
    assert texts(root)[1] == "Refused: look up order.A first." and list(json.loads(ledgers(fork)[1])) == [
        "order.A",
        "order.B",
    ]


def test_mistakes_in_the_rules_are_named():
    with pytest.raises(InputError, match="`explains` must return True or False"):
        play(in_order(REFUND), **keys(rules="explains"))
    for parameters, message in [({"rules": {"a": "b"}}, "`path` must name"), ({"paths": {"a": "{}"}}, "paths.a")]:
        with pytest.raises(ValueError, match=message):
            LedgerAgent(**{"paths": {"a": "b"}} | parameters).check(Setup())


# ArGen.


def gated(*cases, rules="by_label", **parameters):
    """Each case is a reward and a violation."""
    episodes = [episode(reward) for reward, _ in cases]
    for each, (_, broke) in zip(episodes, cases, strict=True):
        each.labels["broke"] = broke
    Argen(path=CODE, rules=rules, **parameters).shape([group(*episodes)], context := Context())
    return [each.total_reward for each in episodes], context.metrics


def test_no_score_outweighs_a_hard_rule_and_breaking_one_never_lifts_a_reward():
    assert gated((1, "minor"), (0.2, None), (-0.5, "major"), (-1, None)) == (
        [0, 0.2, -0.5, -1],
        {"argen/by_label": 0.5},
    )


def test_a_major_violation_ranks_below_a_minor_one_only_with_severity():
    assert gated((1, "minor"), (1, "major"))[0] == [0, 0]
    assert gated((1, "minor"), (1, "major"), minor=-0.25, major=-1)[0] == [-0.25, -1]


def test_the_gate_covers_turns_rewards_and_what_a_helper_did():
    caller, helper = episode(0, turn(reward=1)), episode(0)
    own = group(caller, helper)
    helper.id, helper.counted, helper.labels = f"{caller.id}/0", False, {"broke": "minor"}
    Argen(path=CODE, rules="by_label").shape([own], Context())
    assert (caller.total_reward, caller.labels["argen"]) == (0, ["by_label"])


def test_a_rule_that_raises_counts_as_broken_and_one_that_always_does_stops_the_run():
    fine, odd = episode(1), episode(1)
    fine.labels["rude"] = None
    Argen(path=CODE, rules="is_rude").shape([group(fine, odd)], Context())
    assert (fine.reward, odd.reward) == (1, 0)
    with pytest.raises(InputError, match="`is_rude` raised on every episode"):
        gated((1, None), rules="is_rude")
    with pytest.raises(InputError, match="must return None, 'minor' or 'major', not True"):
        gated((1, True))
