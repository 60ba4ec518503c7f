import pytest

from tests.kit.mocks import ANSWER, Growing, Notebook, Notes, down, teacher
from tests.kit.reading import texts
from tests.kit.scripted import grow_groups, in_order, play, task
from tests.rollout.test_environment import Reading
from verl_agentic import InputError, Need, Result, Setup, StopReason
from verl_agentic_methods.verifiers.judge import Judge
from verl_agentic_methods.verifiers.prore import ProRe

LOOK = 'I will look. {"name": "note", "arguments": {"text": "?"}}'
SCRIPT = ("<note>a</note>", "<note>b</note>", ANSWER)


class Lossy(Notebook):
    """It says "saved" of every note, and in the task `lossy` keeps none. `?` shows them."""

    async def open(self, task, seed):
        return _Lossy(self.sessions, "", task.id == "lossy")


class _Lossy(Notes):
    def __init__(self, sessions, notes, loses):
        super().__init__(sessions, notes)
        self.loses = loses

    async def call(self, call):
        if (text := call.arguments["text"]) == "?":
            return Result(f"[{self.notes}]")
        self.notes += "" if self.loses else text
        return Result("saved")

    async def copy(self):
        return _Lossy(self.sessions, self.notes, self.loses)


class Reasoner(type(teacher(""))):
    """It repeats what it is shown, and says Yes if an inspection found the notes."""

    async def choose(self, messages, options):
        found = "ab" in messages[0]["content"].partition("from an inspection")[2].partition("Result: ")[2][:3]
        return [float(found), float(not found)]


def prore(*probes, **parameters):
    reasoner = Reasoner(path="scripted", reply=lambda request: request, asked=[])
    evaluator = teacher(*probes) if probes else teacher(lambda request: "Done" if "<quote-" in request[:9] else LOOK)
    return ProRe(model=reasoner, evaluator=evaluator, **parameters)


def test_it_tells_two_episodes_with_one_transcript_apart_where_a_judge_ties_them():
    judge = Judge(model=teacher(lambda request: "Yes" if "saved" in request else "No"), prompt="{transcript}")
    real, lossy = (
        play(in_order(*SCRIPT), tasks=[task(name)], tools=[Lossy()], rewards=[prore(), judge])
        for name in ("real", "lossy")
    )
    assert texts(real) == texts(lossy)
    assert (real.reward_parts, lossy.reward_parts) == ({"prore": 1, "judge": 1}, {"prore": 0, "judge": 1})
    plain = play(in_order(*SCRIPT), tools=[Lossy()])
    assert (real.tool_calls, real.tokens) == (plain.tool_calls, plain.tokens) and "[ab]" in real.labels["probe"]


@pytest.mark.parametrize("forking", ["copy", "replay"])
def test_what_it_does_reaches_no_other_verifier_fork_or_round(forking):
    async def strategy(tree):
        root = tree.start()
        await root.step()
        await root.score()
        await tree.finish([root])
        return [root, root.fork()]

    notebook, probing = Notebook(forking=forking), prore(rounds=2)
    keys = {"tools": [notebook], "rewards": [probing, Reading()], "strategy": Growing(function=strategy)}
    for episode in grow_groups(in_order(*SCRIPT), **keys)[0].episodes:
        assert episode.reward_parts == {"prore": 1, "reading": 1} and episode.labels["probe"].count("ab?\n") == 1
    assert {session.closed for session in notebook.sessions} == {1}
    assert any("leave open" in request and "ab?" in request for request in probing.model.asked)


def test_tools_that_cannot_fork_are_probed_in_place_and_only_the_listed_ones():
    probing = prore('{"name": "calculator", "arguments": {"expression": "1"}}', LOOK, "Done", probe_tools=["note"])
    episode = play(in_order(*SCRIPT), tools=[Lossy(forking="never"), {"name": "calculator"}], rewards=[probing])
    assert episode.reward == 1 and "calculator" not in episode.labels["probe"]
    assert (probing.needs(), prore().needs()) == (set(), {Need.FORKS})
    with pytest.raises(ValueError, match="list it after the reward 'reading'"):
        probing.check(Setup(plugins=[probing, Reading()]))
    with pytest.raises(InputError, match="names 'notes'"):
        play(in_order(ANSWER), tools=[Lossy()], rewards=[prore(probe_tools=["notes"])])


def test_the_evaluators_mistakes_are_shown_to_it_and_cost_the_policy_nothing():
    probing = prore("{", '{"name": "note"}', LOOK, "Done")
    assert play(in_order(*SCRIPT), tools=[Lossy()], rewards=[probing]).labels["probe"].count("KeyError") == 1
    assert "not valid JSON" in probing.evaluator.asked[1]


@pytest.mark.parametrize("evaluator", [down, "Done"])
def test_a_models_failure_leaves_the_episode_out(evaluator):
    assert play(in_order(*SCRIPT), tools=[Lossy()], rewards=[prore(evaluator)]).stop is StopReason.FAILURE
