import json

import pytest

from tests.kit.episodes import episode, group, turn
from tests.kit.scripted import in_order, play
from tests.tools.helpers import task_with
from verl_agentic import Call, Context, Result
from verl_agentic.training.advantage import assign_advantages
from verl_agentic.training.shaper import apply_shapers
from verl_agentic_methods.basic.grpo import Grpo
from verl_agentic_methods.search_tasks.deep_dxsearch import DeepDxSearch, RarePatterns
from verl_agentic_methods.search_tasks.medical_records import MedicalRecords
from verl_agentic_methods.tools.search import Search

CASES = [
    {"id": 1, "diseases": ["Corvan fever"], "findings": ["blue ears", "cold toes"]},
    {"id": 2, "diseases": "Elvast palsy; Gout", "findings": "humming knees, striped thumbs"},
]
HIT, MISS, RIGHT = "<match>blue ears</match>", "<match>humming knees</match>", "<answer>the corvan fevers.</answer>"


@pytest.fixture
def played(tmp_path):
    (cases := tmp_path / "cases.jsonl").write_text("\n".join(map(json.dumps, CASES)))
    (diseases := tmp_path / "diseases.jsonl").write_text('{"name": "Corvan fever", "findings": ["blue ears"]}')
    (notes := tmp_path / "notes.txt").write_text("Ears go blue.")
    tools = [MedicalRecords(diseases=diseases, cases=cases), Search(corpus=notes)]

    def played(*turns, truth="Corvan fever", **columns):
        return play(in_order(*turns), tools=tools, rewards=[DeepDxSearch()], tasks=[task_with(truth, **columns)])

    return played


@pytest.mark.parametrize(
    ("turns", "reward", "accuracy"),
    [
        ([HIT, RIGHT], 0.96, 1),
        ([MISS, RIGHT], 0.56, 1),
        ([RIGHT], 0.64, 1),
        ([HIT, HIT, RIGHT], 0, 1),
        ([HIT, "<match>Blue ear; cold toes</match>", RIGHT], 0, 1),
        ([MISS, HIT, RIGHT], 0.88, 1),
        (["<lookup>Corvan fever</lookup>", "<lookup>Gout</lookup>", RIGHT], 0.69, 1),
        (["<lookup>Corvan fever" + "; Gout" * 10 + "</lookup>", RIGHT], 0.64, 1),
        (["<search>is it a fever of Corvan?</search>", RIGHT], 0.67, 1),
        (["<search>ears</search>"] * 4 + [RIGHT], 0, 1),
        (["<answer>Gout, Farrow fever</answer>"], 0.8 * (0.2 + 0.6 * 0.5 ** (1 / 3)), 0),
        (["<answer>Gout\nCorvan fever</answer>"], 0.64, 1),
        (["<answer>b, c, d, e, f, Corvan fever</answer>"], 0, 0),
        (["<answer>b c d e f g h i j k l Corvan fever</answer>"], 0, 0),
        ([HIT, "It is Corvan fever."], 0, 0),
    ],
)
def test_the_reward(played, turns, reward, accuracy):
    scored = played(*turns)
    assert (scored.reward, scored.accuracy) == (pytest.approx(reward), accuracy)


def test_a_name_may_have_a_comma(played):
    answers = ["Fever, type 2", "Gout; fever, type 2"]
    assert [played(f"<answer>{text}</answer>", truth=["Fever, type 2"]).accuracy for text in answers] == [1, 1]


def test_the_tools_find_records_but_never_the_patients_own(played):
    own = played("<lookup>corvan, gout</lookup>", HIT, MISS, RIGHT, case=1)
    lookup, hidden, other = (each.results[0].text for each in own.turns[:3])
    assert (lookup, hidden) == ("Corvan fever: blue ears\ngout: not found", "No case was found.")
    assert json.loads(other) == {"diseases": ["Elvast palsy", "Gout"], "findings": ["humming knees", "striped thumbs"]}


def calling(*names, reward=1.0, status="ok"):
    own = turn(results=[Result("", status)] * len(names))
    own.calls = [Call(name) for name in names]
    return episode(reward, own)


def test_after_the_warm_up_a_rarer_pattern_has_the_higher_advantage():
    shaper, state = RarePatterns(), {}

    def shaped(**keys):
        episodes = [calling("match"), calling("lookup", "match"), calling(), calling("match", reward=-1.0)]
        apply_shapers([shaper], groups := [group(*episodes)], context := Context(states={shaper.name: state}, **keys))
        assign_advantages([Grpo()], groups, context)
        return episodes

    past = [calling("match")] * 300 + [calling("lookup", "match")] * 20 + [calling(), calling("x", status="invalid")]
    shaper.after_step(state, [group(*past)], Context())
    assert [each.reward for each in shaped()] == [1, 1, 1, -1]
    shaper.after_step(state, [group(*[calling("lookup", "match")] * 80)], Context())
    common, rare, *others = shaped()
    assert [each.reward for each in (common, rare, *others)] == [0.25, 0.75, 1, -1]
    assert rare.advantages[0] > common.advantages[0]
    assert shaped(validating=True)[0].reward == 1
