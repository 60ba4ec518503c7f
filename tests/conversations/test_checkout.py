"""`tau2` on a checkout: a small one of our own, and the real one if TAU2_BENCH names its folder."""

import json
import os
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.conversations.helpers import PLAIN_TAGS, ROOMY, check, converse, replies, row, voice
from tests.kit.mocks import Growing
from tests.kit.reading import row_ids, texts
from tests.kit.scripted import byte_chat, grow_groups, in_order
from verl_agentic import Call, StopReason, ToolManager, import_file
from verl_agentic.data import read_tasks
from verl_agentic.recipe.files import BUNDLED
from verl_agentic_methods.conversations import tau2
from verl_agentic_methods.conversations.tau2 import Tau2, Tau2Reward

LAMP = {"domain_path": Path(__file__).with_name("checkout"), "domain": "lamp"}
REAL = os.environ.get("TAU2_BENCH")
RESTORE, METER, SWITCH = "<restore></restore>", "<meter></meter>", '<use>{"name": "switch"}</use>'


@pytest.fixture(autouse=True)
def one_checkout_a_test():
    yield
    tau2._load.cache_clear()
    for name in [name for name in sys.modules if name.partition(".")[0] == "tau2"]:
        del sys.modules[name]


def play(turns, *said, task="dark", **settings):
    model = voice(*said) if said else None
    return converse(turns, row(task=task), Tau2(**LAMP, model=model, **settings), rewards=[Tau2Reward()]), model


def test_the_user_has_tools_whose_calls_the_policy_never_sees():
    said = ["It is dark.", "<use>{</use>", SWITCH, '<use>{"name": "look"}</use>', "It shines.", "###TRANSFER###"]
    episode, model = play([RESTORE, "Switch it on.", "Bye."], *said)
    assert (episode.reward, replies(episode)) == (1, ["It shines."])
    assert not any(word in byte_chat().decode(row_ids(episode.turns)) for word in ("switch", "look", "True"))
    system, *_, looked = model.asked[-2]
    assert looked["content"] == "Your tool returned: True"
    assert all(part in system["content"] for part in ("owns a lamp", "Your lamp is dark.", "Does switch."))


def test_neither_side_can_use_the_others_tools():
    episode, _ = play(["Do it all."], "It is dark.", '<use>{"name": "restore"}</use>', SWITCH, "###STOP###")
    assert (episode.stop, episode.reward) == (StopReason.ANSWER, 0)
    turns = [RESTORE, "<switch></switch>", "Done."]
    assert play(turns[:2], "It is dark.", "###STOP###")[0].reward == 0
    assert play(turns, solo_mode=True)[0].reward == 1


def test_a_user_who_only_calls_is_the_infrastructures_fault():
    assert "calls without a word" in play([], lambda messages: SWITCH)[0].labels["failure"]


def test_a_fork_keeps_the_users_writes():
    async def grow(tree):
        root = await tree.start().finish()
        return [root, await root.fork(turns=1).finish(), await root.fork(turns=0).finish()]

    user = voice("It is dark.", SWITCH, "Done.", *["###STOP###"] * 3)
    keys = {"tool_manager": PLAIN_TAGS, "rewards": [Tau2Reward()], "strategy": Growing(function=grow), "options": ROOMY}
    script = in_order("Switch it.", "Bye.", RESTORE, "Bye.", RESTORE, "Bye.")
    (group,) = grow_groups(script, [row(task="dark")], environment=Tau2(**LAMP, model=user), **keys)
    assert [episode.reward for episode in group.episodes] == [0, 1, 0]


def test_sharing_the_untouched_database_changes_no_result():
    def readings(*turns, task="dark"):
        return texts(play([*turns, "Bye."], "Hello.", "###STOP###", task=task)[0])

    assert readings(METER, RESTORE, METER) == ["False", "ok", "True"]
    assert readings(METER) == ["False"]
    assert readings(METER, task="powered") == ["True"]


def test_the_calculator_takes_no_power():
    world = Tau2(**LAMP).load().untouched
    statuses = [world.call("assistant", Call("calculate", {"expression": text})).status for text in ("9*9", "9**9**9")]
    assert statuses == ["ok", "error"]


def test_a_wrong_domain_is_named_and_the_process_keeps_its_variables():
    before = dict(os.environ)
    with pytest.raises(ValueError, match="must be one of lamp, not retail"):
        check(Tau2(**LAMP | {"domain": "retail"}, model="m"))
    with pytest.raises(ValueError, match="is of the domain retail"):
        check(Tau2(**LAMP, model="m"), row(task="dark", domain="retail"))
    with pytest.raises(ValueError, match="has no ticket"):
        check(Tau2(**LAMP, solo_mode=True), row(task="powered"))
    assert os.environ == before


def test_the_benchmarks_splits_become_task_files(tmp_path):
    import_file(BUNDLED / "cluster" / "prepare_tau2.py").main([str(LAMP["domain_path"]), "lamp", f"--out={tmp_path}"])
    train, val = (read_tasks(tmp_path / f"{split}.jsonl", needs_prompts=False) for split in ("train", "val"))
    assert [task.extra["task"] for task in train + val] == ["dark", "powered"]
    check(Tau2(**LAMP, model="m"), *train, *val)


# The real benchmark.

WRONG_WRITES = {
    "retail": ("modify_user_address", dict.fromkeys(["address1", "address2", "city", "state", "country", "zip"], "x")),
    "airline": ("send_certificate", {"amount": 1}),
}


class Json(ToolManager):
    """Leaves the tools' descriptions out, which the tests' tokenizer would take a token a byte for."""

    name = "json"

    def parse(self, text, specs):
        return [Call(**json.loads(text.split("\n")[1]))] if text.startswith("<tool_call>") else []

    def reply(self, calls, results):
        return results[0].status


def replay(name, case, actions):
    """The policy makes its calls, and has the user make theirs. A stand-in judge agrees with every assertion."""
    turns, said = [], ["Hello."]
    for author, tool, arguments in actions:
        turns.append(hermes_call(tool, arguments) if author == "assistant" else "Please try this.")
        said += [f"<use>{json.dumps({'name': tool, 'arguments': arguments})}</use>", "Done."] * (author == "user")
    turns.append(f"So: {'; '.join(case.evaluation_criteria.communicate_info)}")
    environment = Tau2(domain_path=REAL, domain=name, model=voice(*said, "###STOP###"))
    keys = {"rewards": [Tau2Reward(judge=voice(lambda messages: [1, 0]))], "tool_manager": Json(), "max_turns": 40}
    return converse(turns, row(task=case.id), environment, **keys)


def _expects_no_service(case):
    return [each["arguments"] for each in case.evaluation_criteria.env_assertions] == [
        {"expected_status": "no_service"}
    ]


def hermes_call(tool, arguments):
    return f"<tool_call>\n{json.dumps({'name': tool, 'arguments': arguments})}\n</tool_call>"


@pytest.mark.slow
@pytest.mark.skipif(not REAL, reason="TAU2_BENCH names no checkout of τ²-bench")
@pytest.mark.parametrize("name", ["airline", "retail", "telecom"])
def test_on_the_real_domains_the_reference_scores_1_and_a_wrong_write_0(name):
    domain = Tau2(domain_path=REAL, domain=name).load()
    ids = json.loads(domain.tasks_file.with_name("split_tasks.json").read_text())["base"]
    untouched, scores = domain.untouched.fingerprint(), {}
    for case in map(domain.case, ids[:: int(os.environ.get("TAU2_EVERY", 1))]):
        actions = [(each.requestor, each.name, each.arguments) for each in case.evaluation_criteria.actions]
        if name == "telecom":  # Its reward reads the phone's state, and not the whole database.
            wrong = ("user", "toggle_airplane_mode", {})
        else:
            tool, arguments = WRONG_WRITES[name]
            wrong = ("assistant", tool, arguments | {"user_id": min(domain.untouched._environment.tools.db.users)})
        episodes = [replay(name, case, each) for each in (actions, [*actions, wrong])]
        assert all(each.stop is StopReason.ANSWER and "error" not in each.labels for each in episodes)
        scores[case.id] = tuple(each.reward for each in episodes)
    # Where no fix exists, telecom checks only that the phone still has no service and that the call was handed on.
    hopeless = {id for id in scores if name == "telecom" and _expects_no_service(domain.case(id))}
    print(name, Counter(scores.values()))
    assert {id: score for id, score in scores.items() if score != (1, id in hopeless)} == {}
    assert domain.untouched.fingerprint() == untouched
    assert "litellm" not in sys.modules
