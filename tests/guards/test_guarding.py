"""No call gets past a guard, whoever makes it and whatever becomes of the guard."""

import asyncio
from pathlib import Path

import pytest

from tests.guards.helpers import ALLOW, REFUSE, RESAMPLE, Deciding, Lines, against, decided, line, noting
from tests.kit.mocks import ANSWER, Growing, Notebook, World, down
from tests.kit.reading import statuses, texts
from tests.kit.scripted import ScriptedGenerator, grow_groups, in_order, play
from tests.rollout.test_environment import Reading, Shop
from verl_agentic import Context, Guard, Setup, StopReason, Verdict, make_plugin
from verl_agentic.errors import TrainingError
from verl_agentic.recipe.load import load_recipe
from verl_agentic.runs.episodes import read_groups, write_groups
from verl_agentic.runs.metrics import summarize
from verl_agentic.training.fault_monitor import FaultMonitor

CODE = str(Path(__file__).with_name("user_code.py"))
GOOD, BAD = line("send", "good"), line("send", "bad")


def once(call, history):
    """Allows one `send`."""
    made = any(attempt.ran and attempt.call.name == "send" for attempt in history.attempts)
    return REFUSE if made and call.name == "send" else ALLOW


def test_a_refused_call_never_runs_and_costs_its_turn_the_penalty(tmp_path):
    log = []
    (group,) = grow_groups(in_order(BAD, GOOD, "5"), guards=[against("bad")], **noting(log, send="sent"))
    write_groups(tmp_path / "stored", [group], 1)
    ((episode,),) = (each.episodes for each in read_groups(tmp_path / "stored"))
    assert (log, texts(episode), statuses(episode)) == (["send good"], ["Refused: no.", "sent"], ["invalid", "ok"])
    assert [turn.reward for turn in episode.turns] == [-0.1, 0, 0] and episode.turns[0].calls[0].error
    first = {"turn": 0, "guard": "deciding", "verdict": "refuse", "call": "send", "reason": "no."}
    assert episode.labels["guard_decisions"][0] == first and decided(episode) == [(0, "refuse"), (1, "allow")]
    metrics = summarize([group], [])
    assert (metrics["accuracy"], metrics["guards/unaided_accuracy"], metrics["guards/refused"]) == (1, 0, 1 / 3)


def test_a_penalty_is_no_part_of_an_accuracy_that_the_environment_gives():
    episode = play(in_order("<note>bad</note>", "<note>end</note>"), tools=[World()], guards=[against("bad")])
    assert (episode.accuracy, episode.total_reward) == pytest.approx((1, 0.9))


def test_a_penalty_stays_small_where_it_is_all_that_a_group_differs_by():
    """Or a policy that cannot yet succeed would learn to call nothing."""

    async def strategy(tree):
        return [await tree.start().finish(), await tree.start().finish()]

    keys = {"guards": [against("bad")], "strategy": Growing(function=strategy), **noting([], send="")}
    make_plugin("advantage", "grpo").assign(groups := grow_groups(in_order(BAD, "0", "0"), **keys), Context())
    assert [episode.advantages[0] for episode in groups[0].episodes] == pytest.approx([-0.1, 0.1], abs=1e-5)


def test_a_turn_with_a_refused_call_runs_none_and_parallel_calls_see_each_other():
    log = []
    episode = play(in_order(GOOD + GOOD, GOOD, "5"), guards=[Deciding(decide=once)], **noting(log, send="sent"))
    assert log == ["send good"] and texts(episode)[1:] == ["Refused: no.", "sent"]
    assert texts(episode)[0].startswith("Not run, because another")


def test_guards_stack_and_the_first_objection_spares_the_later_ones():
    log, seen = [], []
    watching = Deciding(decide=lambda call, _: seen.append(call.arguments["text"]) or ALLOW)
    script = in_order(BAD, line("send", "worse"), GOOD, "5")
    play(script, guards=[against("bad"), watching, against("worse")], **noting(log, send="sent"))
    assert (log, seen) == (["send good"], ["worse", "good"])


def test_a_fork_remembers_only_the_calls_that_it_shares():
    async def strategy(tree):
        root = await tree.start().finish()
        return [root, await root.fork(turns=1).finish(), await root.fork(turns=0).finish()]

    script = in_order(GOOD, GOOD, "5", GOOD, "5", GOOD, "5")
    keys = {"guards": [Deciding(decide=once)], "strategy": Growing(function=strategy), **noting([], send="sent")}
    root, late, early = grow_groups(script, **keys)[0].episodes
    assert decided(root) == decided(late) == [(0, "allow"), (1, "refuse")] and decided(early) == [(0, "allow")]


def test_helpers_share_their_callers_history_and_it_pays_for_them():
    def script(text, rng):
        if "planner" in text.partition("<|im_end|>")[0]:
            return "5" if "Done" in text else line("worker", subtask="a") + line("worker", subtask="b")
        return "Done" if "tool\n" in text else GOOD

    log = []
    (group,) = grow_groups(script, guards=[Deciding(decide=once)], agent={"name": "matpo"}, **noting(log, send="sent"))
    planner, *workers = group.episodes
    assert log == ["send good"] and sorted(texts(worker)[0] for worker in workers) == ["Refused: no.", "sent"]
    assert planner.total_reward == pytest.approx(0.9)


def test_a_call_to_a_tool_that_the_agent_offers_is_guarded():
    script = in_order(line("worker", subtask="bad"), "5")
    (group,) = grow_groups(script, guards=[against("bad")], agent={"name": "matpo"}, **noting([], send=""))
    assert [texts(episode) for episode in group.episodes] == [["Refused: no."]]


@pytest.mark.slow
def test_a_call_from_the_models_code_is_guarded():
    log = []
    code = "```python\nsend('good')\nsend('b' + 'ad')\n```\n"
    keys = noting(log, send="sent") | {"agent": {"name": "tool_r1"}, "tool_manager": {"name": "code"}}
    keys["tools"].append({"name": "tool_r1"})
    episode = play(in_order(code, "5"), guards=[against("bad")], **keys)
    assert log == ["send good"] and "Refused: no." in texts(episode)[0] and episode.turns[0].reward == -0.1


@pytest.mark.slow
@pytest.mark.parametrize("verdict", [REFUSE, RESAMPLE])
def test_your_own_agent_never_gets_a_call_that_a_guard_objects_to(verdict):
    seen = []

    def decide(call, history):
        seen[:] = [attempt.result and attempt.result.text for attempt in history.attempts if attempt.ran]
        return verdict if call.arguments["text"] == "bad" else ALLOW

    keys = {"agent": {"name": "own_agent", "path": CODE, "function": "shopper"}, "tool_manager": Lines()}
    (group,) = grow_groups(in_order(GOOD + BAD, GOOD, "Yes.", GOOD), guards=[Deciding(decide=decide)], **keys)
    episode = group.episodes[0]
    assert (episode.answer, seen, episode.total_reward) == ('{"text": "good"}', ["sent"], -0.1)
    # The agent went back to its first conversation, which moved the turns.
    assert [len(row) for row in episode.rows()] == [1, 3 if verdict is REFUSE else 2]
    assert (1, verdict.action) in decided(episode) and all(turn for turn, _ in decided(episode))


@pytest.mark.slow
def test_a_loop_that_was_written_for_verl_is_refused(tmp_path):
    (loops := tmp_path / "loops.yaml").write_text("[{name: mine, _target_: missing.Loop}]")
    agent = make_plugin("agent", "verl", default_loop="mine", path=str(loops))
    with pytest.raises(ValueError, match="runs its calls itself, so the guard 'deciding' would never see them"):
        agent.check(Setup(plugins=[against("bad")]))


def test_plain_text_can_be_kept_from_a_user():
    class Polite(Guard):
        name = "polite"

        async def review_turn(self, turn, history):
            return REFUSE if turn.speech == "Go away." else ALLOW

    shop = Shop(closed=[])
    episode = play(in_order("Go away.", "Sorry.", "A refund."), environment=shop, guards=[Polite()])
    assert shop.closed == [["Sorry.", "A refund."]] and episode.turns[0].reply[0]["content"] == "Refused: no."


def test_a_verifiers_calls_are_not_guarded():
    script = in_order("<note>a</note>", "<note>b</note>", ANSWER)
    assert play(script, tools=[Notebook()], rewards=[Reading()], guards=[against("!")]).reward == 1


@pytest.mark.parametrize("applies", [True, False])
def test_validation_is_guarded_unless_it_is_told_otherwise(applies):
    log, keys = [], {} if applies else {"validation": {"guards": False}}
    play(in_order(BAD, "5"), context=Context(validating=True), guards=[against("bad")], **keys, **noting(log, send=""))
    assert log == ([] if applies else ["send bad"])


def test_a_guard_that_raises_refuses_and_one_that_always_does_stops_the_run():
    log = []
    broken = Deciding(decide=lambda call, _: call.arguments["missing"])
    (group,) = grow_groups(in_order(GOOD, "5"), guards=[broken], **noting(log, send=""))
    assert log == [] and texts(group.episodes[0]) == ["Refused: it could not be checked."]
    with pytest.raises(TrainingError, match="guard 'deciding' raised an exception in every episode"):
        FaultMonitor(0.5, print).observe([group])


def test_a_guard_that_is_down_or_hangs_leaves_the_episode_out():
    class Hanging(Deciding):
        async def review(self, call, history):
            await asyncio.sleep(60)

    for guard in (Deciding(decide=lambda *_: down("")), Hanging(decide=print, timeout=0.01)):
        episode = play(in_order(GOOD), guards=[guard], **noting(log := [], send=""))
        assert (episode.stop, log) == (StopReason.FAILURE, []) and "guard 'deciding'" in episode.labels["failure"]


@pytest.mark.parametrize("returned", [None, True, False, "allow", Verdict("block"), Verdict("allow", penalty=1e999)])
def test_whatever_is_not_a_verdict_stops_the_run(returned):
    log = []
    with pytest.raises(TrainingError, match="the guard 'deciding'"):
        play(ScriptedGenerator(in_order(GOOD)), guards=[Deciding(decide=lambda *_: returned)], **noting(log, send=""))
    assert log == []


@pytest.mark.slow
def test_a_methods_guard_joins_the_tasks_and_its_environment_wraps_the_tasks(tmp_path, tiny_model_path):
    (tmp_path / "shop.py").write_text(
        "from tests.rollout.test_environment import Shop as S\nclass Shop(S): name='shop'"
    )
    own = f"{{plugins: [shop.py], rewards: [exact_match], environment: {{name: shop, closed: []}}, guards: [{{name: severa, path: {CODE}}}]}}"  # noqa: E501
    (recipe := tmp_path / "recipe.yaml").write_text(f"defaults: [demo, _self_]\nagentic: {own}")
    common = [f"actor_rollout_ref.model.path={tiny_model_path}", "data.max_prompt_length=999"]
    walled = load_recipe(str(recipe), [*common, "method=agentwall", "agentic.guards.agentwall.allow=[{tool: '*'}]"])
    assert [guard.name for guard in walled.environments["default"].guards] == ["severa", "agentwall"]
    models = [f"agentic.{key}.model={tiny_model_path}" for key in ("environment", "selectors.0")]
    dreamt = load_recipe(str(recipe), [*common, "method=dream_env", *models])
    assert [each.name for each in dreamt.environments["default"].environment.walk()] == ["dream_env", "shop"]
