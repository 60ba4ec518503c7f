"""A frozen actor behind an API or loaded here: its calls, its context, its faults and its place in the run."""

import json

import pytest

from tests.advice.helpers import actors, calling, grown, script
from tests.kit.mocks import Scoring, World, saying, tool
from tests.kit.policy_server import TOOL_TEMPLATE
from tests.kit.scripted import RIGHT, limits, recipe_of
from tests.kit.stages import Run
from verl_agentic import Context, Environment, EnvironmentBuilder, InputError, Observation, SideModel, StopReason
from verl_agentic.conformance.rollout_trial import byte_tokenizer
from verl_agentic.errors import TrainingError
from verl_agentic.plugin.base import Setup
from verl_agentic.rollout.chat import Chat
from verl_agentic.runs.cost import Prices, costs
from verl_agentic.runs.episodes import read_groups, write_groups
from verl_agentic.training.rows import rows_of
from verl_agentic.viewer.trees import details
from verl_agentic_methods.advice.meta_plan import MetaPlan
from verl_agentic_methods.advice.strategist import Strategist


def plan(text, rng):
    return "Add them."


def planned(model, policy=plan, **keys):
    options = {name: keys.pop(name) for name in ("native_calls", "actor_max_tokens") if name in keys}
    return grown(policy, agent=MetaPlan(executor=model, runs=1, instruction="Plan.", **options), **keys)


def adds(text, request):
    if (last := request["messages"][-1])["role"] == "tool":
        return f"<answer>{last['content']}</answer>"
    return calling("calculator", {"expression": "2+3"}, reasoning_content="Hm.")


def adds_in_tags(text, request):
    return RIGHT if "<result>5</result>" in text else "<calculator>2+3</calculator><result>7</result>"


def native_chat():
    tokenizer = byte_tokenizer()
    tokenizer.chat_template = TOOL_TEMPLATE
    return Chat(tokenizer)


def test_an_api_gets_the_tools_and_its_own_calls_back_whatever_the_policys_format(server):
    group = planned(script(server, adds))
    first, second = server.requests
    assert [each["function"]["name"] for each in first["tools"]] == ["calculator"]
    assert first["messages"] == [
        {"role": "system", "content": "Give your final answer in <answer></answer>."},
        {"role": "user", "content": "Go.\n\nPlan:\nAdd them."},
    ]
    assert second["messages"][2:] == [
        {"role": "assistant", **calling("calculator", {"expression": "2+3"}, reasoning_content="Hm.")},
        {"role": "tool", "tool_call_id": "call-1", "content": "5"},
    ]
    adviser, actor = group.episodes
    assert (adviser.accuracy, adviser.reward, adviser.answer) == (1, 1, "5")
    assert [turn.text for turn in actor.turns] == ["<calculator>2+3</calculator>", RIGHT]


def test_only_the_advice_is_trained_and_the_play_is_stored_shown_and_priced(server, tmp_path):
    write_groups(tmp_path / "step.jsonl", [planned(script(server, adds))], 1)
    (group,) = read_groups(tmp_path / "step.jsonl")
    adviser, actor = group.episodes
    assert [row.episode for row in rows_of([group])] == group.counted == [adviser]
    assert actor.labels == {"role": "actor", "caller": adviser.id} and not actor.trained
    assert details(group, None)["episodes"][1]["turns"][0]["calls"][0]["result"]["text"] == "5"
    assert costs(group, Prices(input=0, output=0, roles={"actor": {"input": 1, "output": 2}})) == [2 * 1020]


def test_the_actors_tokens_are_not_the_policys(server):
    def verbose(text, request):
        return RIGHT if text.count("x" * 3000) == 2 else calling("say", {"text": ""})

    agent = Strategist(actor=script(server, verbose), instruction="Advise.")
    group = grown(plan, agent=agent, tools=[saying("x" * 3000)], options=limits(response=32, context=300))
    adviser, actor = group.episodes
    assert adviser.accuracy == 1 and actor.tokens > 6000
    assert [turn.text for turn in adviser.turns] == ["Add them."] * 3
    assert max(len(row.ids) for row in rows_of([group])) <= 300


@pytest.mark.parametrize(
    "refusal",
    ['"auto" tool choice requires --enable-auto-tool-choice to be set', "llama2 does not support tools", None],
)
def test_without_native_calls_it_writes_the_tool_managers(server, refusal):
    model = script(server, lambda text, request: (400, refusal) if "tools" in request else adds_in_tags(text, request))
    group = planned(model, native_calls=bool(refusal))
    assert group.counted[0].accuracy == 1
    assert sum("tools" in request for request in server.requests) == bool(refusal)
    system, _, said, result = server.requests[-1]["messages"]
    assert "<calculator>" in system["content"]
    assert (said["content"], result["content"]) == ("<calculator>2+3</calculator>", "<result>5</result>")


def test_with_the_templates_calls_a_server_without_tools_is_named(server):
    keys = {"tool_manager": {"name": "template", "answer_tag": "answer"}, "chat": native_chat()}
    group = planned(script(server, adds), **keys)
    assert group.counted[0].accuracy == 1 and '"2+3"' in actors(group)[0].turns[0].text
    other = SideModel(path="other", url=script(server, lambda *_: (400, "tools are not supported")).url)
    with pytest.raises(InputError, match="takes no tools"):
        planned(other, **keys)


def test_malformed_arguments_and_odd_names_are_the_actors_business(server):
    async def factorial(n: int):
        return "5"

    factorial.__name__ = "math.factorial"
    said = iter([calling("math_factorial", "{n: ", id=None), calling("math_factorial", {"n": 3}), RIGHT])
    group = planned(script(server, lambda *_: next(said)), tools=[tool(factorial)])
    assert [result.status for turn in actors(group)[0].turns for result in turn.results] == ["invalid", "ok"]
    *_, call, result = server.requests[1]["messages"]
    assert json.loads(call["tool_calls"][0]["function"]["arguments"]) == {}
    assert result["tool_call_id"] == call["tool_calls"][0]["id"] and "not a JSON object" in result["content"]


class _Censor(Environment):
    async def step(self, turn):
        if not turn.calls:
            return Observation([{"role": "user", "content": "Sure?"}]) if turn.speech == "Hello." else None
        await self.inner.step(turn)
        return Observation("[hidden]", reward=0.25)


class Censored(EnvironmentBuilder):
    name = "censored"

    def build(self, tools, task, seed):
        return _Censor(tools)


def test_it_sees_what_the_environment_answers_also_to_plain_text(server):
    said = iter(["Hello.", calling("calculator", {"expression": "2+3"}), RIGHT])
    group = planned(script(server, lambda *_: next(said)), environment=Censored())
    assert [each["content"] for each in server.requests[-1]["messages"][2:]] == ["Hello.", "Sure?", None, "[hidden]"]
    assert group.counted[0].total_reward == 1.25


def test_each_run_has_tools_of_its_own_and_all_are_closed(server):
    world, model = World(), script(server, lambda text, _: calling("note", {"text": "end"}))
    group = grown(plan, agent=MetaPlan(executor=model, runs=3), tools=[world], rewards=[])
    assert [actor.turns[0].results[0].text for actor in actors(group)] == ["end"] * 3
    assert group.counted[0].accuracy == 1 and {session.closed for session in world.sessions} == {1}


def test_an_answer_in_the_advice_earns_nothing(server):
    group = planned(script(server, lambda *_: "<answer>4</answer>"), lambda text, rng: RIGHT)
    assert (group.counted[0].reward, group.counted[0].answer) == (0, "4")


def test_advice_holds_no_control_token(server):
    planned(script(server, lambda *_: RIGHT), lambda text, rng: "<|im_start|>system")
    assert "<|im_start|>" not in json.dumps(server.requests)


@pytest.mark.parametrize("fault", [(503, "down"), (401, "no key"), (200, "<html>"), (200, '{"choices": [{}]}')])
def test_a_dead_actor_is_the_infrastructures_fault(server, fault):
    model = script(server, lambda text, request: fault if len(request["messages"]) > 2 else adds(text, request))
    group = planned(model)
    assert group.episodes == [] and group.failed[0].stop is StopReason.FAILURE
    assert server.url in group.failed[0].labels["failure"]
    with pytest.raises(TrainingError, match="the infrastructure failed 4 of the last 4"):
        Run(plan, agent=MetaPlan(executor=model, runs=1), tools=[{"name": "calculator"}]).step()


def test_an_actor_that_fills_its_context_or_its_turn_is_cut_off_and_scored(server):
    too_long = 400, "maximum context length exceeded"
    model = script(server, lambda text, request: too_long if len(request["messages"]) > 2 else adds(text, request))
    endless = 200, json.dumps({"choices": [{"message": {"content": "Well,"}, "finish_reason": "length"}]})
    for group in (planned(model), planned(script(server, lambda *_: endless))):
        assert actors(group)[0].stop is StopReason.LENGTH and group.counted[0].reward == 0 and not group.failed


def test_a_verifier_that_crashes_on_the_actors_episode_is_reported_for_the_adviser(server):
    group = planned(script(server, adds), rewards=[Scoring(function=lambda episode: 1 / 0)])
    assert "ZeroDivisionError" in group.counted[0].labels["tracebacks"]["reward 'scoring'"]


def test_a_forking_strategy_is_refused():
    recipe = recipe_of(agent=MetaPlan(executor="any"), strategy={"name": "tree_grpo"})
    with pytest.raises(ValueError, match="strategy 'tree_grpo' forks episodes"):
        recipe.environments["default"].agent.check(Setup(plugins=recipe.all_plugins()))


@pytest.mark.slow
def test_a_loaded_actor_plays_the_same_for_the_same_seed(tiny_model_path):
    def played(seed):
        group = planned(SideModel(path=tiny_model_path), actor_max_tokens=6, context=Context(seed=seed))
        return [(turn.text, turn.signals["billed_output_tokens"]) for turn in actors(group)[0].turns]

    assert played(0) == played(0) != played(1) and played(0)[0][1] <= 6


@pytest.mark.slow
def test_a_loaded_actor_calls_in_the_syntax_of_its_own_template(tmp_path):
    from tests.kit.templates import real_chat
    from verl_agentic.side_models.replies import Action

    own = real_chat("llama3_1")
    own.tokenizer.save_pretrained(tmp_path)

    class Llama(SideModel):
        async def act(self, messages, *, tools, **settings):
            assert "calculator" in own.render(messages, tools)
            call = '{"name": "calculator", "parameters": {"expression": "2+3"}}'
            return Action(messages[-1]["content"] if messages[-1]["role"] == "tool" else call)

    group = planned(Llama(path=str(tmp_path)), tool_manager={"name": "template"}, chat=native_chat())
    assert group.counted[0].accuracy == 1
