import asyncio
import json
import sys
import time
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from tests.kit.mocks import Growing, adder, hermes
from tests.kit.reading import masked_text, row_ids, statuses, texts
from tests.kit.scripted import TASK, ScriptedGenerator, byte_chat, grow_groups, in_order, limits, play
from tests.kit.templates import real_chat, rendering
from verl_agentic import InputError, Setup, StopReason, import_file
from verl_agentic.errors import TrainingError
from verl_agentic.recipe.files import BUNDLED
from verl_agentic_methods.own_agent.agent import OwnAgent

pytestmark = pytest.mark.slow

AGENTS = str(Path(__file__).with_name("agents.py"))
PLAIN = {"tool_manager": {"name": "template"}, "rewards": [{"name": "exact_match"}]}
SCRIPT = """
import os, socket, sys
from urllib.request import Request, urlopen
body = b'{"messages": [{"role": "user", "content": "Go."}]}'
key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
urlopen(Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, key))
"""


@pytest.fixture
def seen():
    (seen := import_file(AGENTS).SEEN).clear()
    return seen


def run(function, script, extra=None, agent=None, **keys):
    own = OwnAgent(path=AGENTS, function=function, **agent or {})
    return play(script, tasks=[replace(TASK, extra=extra or {})], agent=own, **PLAIN | keys)


def test_a_call_that_extends_another_extends_its_row_token_for_token():
    chat = byte_chat()
    broken = [*chat.encode("é")[:1], chat.end_ids[0]]  # Half a character, which no text encodes to.
    generator = ScriptedGenerator(in_order(broken, "5"))
    episode = run("two_turns", generator)
    (row,) = episode.rows()
    (first, sampling), (second, _) = generator.requests
    assert second[: len(first) + 2] == first + broken and row_ids(row)[: len(second)] == second
    assert masked_text(row, 0) == "\n<|im_start|>user\nSure?<|im_end|>\n<|im_start|>assistant\n"
    assert (episode.answer, episode.reward, episode.stop, sampling.temperature) == ("5", 1, StopReason.ANSWER, 1)


def test_a_rewritten_history_starts_a_row_and_without_a_return_value_the_last_message_is_the_answer():
    generator = ScriptedGenerator(in_order("Maybe 4", "5"))
    episode = run("rewrites", generator)
    assert [list(turn.prompt.ids) for turn in episode.turns] == [prompt for prompt, _ in generator.requests]
    assert "assistant\nMa<|im_end|>" in byte_chat().decode(episode.turns[1].prompt.ids) and episode.reward == 1


def test_each_episode_has_a_loopback_url_and_a_key_that_die_with_it(seen):
    agent = OwnAgent(path=AGENTS, function="two_turns")
    (group,) = grow_groups(lambda *_: "5", size=4, agent=agent, **PLAIN)
    assert [episode.reward for episode in group.episodes] == [1] * 4
    assert len({url for url, _ in seen}) == len({key for _, key in seen}) == 4
    for address in (urlsplit(url) for url, _ in seen):
        assert address.hostname == "127.0.0.1"
        assert address.port not in [each.laddr.port for each in psutil.Process().net_connections() if not each.raddr]


@pytest.mark.parametrize("stream", [False, True])
def test_tool_calls_in_the_models_own_syntax(seen, stream):
    chat, calls = real_chat("qwen2_5"), f"Let me see.\n{hermes('add', a=2, b=3)}\n{hermes('add', a=1, b=1)}"
    episode = run("uses_tools", in_order(calls, "5"), {"stream": stream}, chat=chat)
    (row,), first = episode.rows(), seen[0].choices[0]
    assert (first.finish_reason, first.message.content) == ("tool_calls", "Let me see.")
    assert [json.loads(call.function.arguments) for call in first.message.tool_calls] == [
        {"a": 2, "b": 3},
        {"a": 1, "b": 1},
    ]
    assert texts(episode) == ["5", "2"] and episode.tool_calls == 2 and episode.reward == 1
    assert chat.decode(row_ids(row)) == rendering(chat, episode.messages(), [import_file(AGENTS).ADD]).rstrip()
    assert (seen[1].usage.total_tokens, seen[1].usage.completion_tokens) == (len(row_ids(row)), 2)


def test_a_model_without_a_tool_syntax_calls_through_tags(seen):
    script = ['<add>{"a": 2, "b": 3}</add>', "<answer>5</answer>"]
    episode = run("uses_tools", in_order(*script), tool_manager={"name": "tags"})
    (row,) = episode.rows()
    assert "<add>" in byte_chat().decode(row[0].prompt.ids) and masked_text(row, 0) == "<result>5</result>"
    assert episode.reward == 1
    with pytest.raises(InputError, match=r"tool_manager\.name=tags"):
        run("uses_tools", in_order(*script))


@pytest.mark.parametrize(
    ("manager", "call", "result"),
    [("template", hermes("add", a=2, b=3), "<tool_response>\n5"), ("tags", '<add>{"a": 2, "b": 3}</add>', "<result>5")],
)
def test_earlier_calls_and_results_stand_in_a_rewritten_history(manager, call, result):
    chat = real_chat("qwen2_5")
    episode = run("uses_tools", in_order(call, "5"), {"rewrite": True}, chat=chat, tool_manager={"name": manager})
    prompt = chat.decode(episode.turns[1].prompt.ids)
    assert prompt.count(call) == prompt.count(result) == 1 and texts(episode) == ["5"]


def test_inline_results_stay_in_the_models_message_of_a_rewritten_history():
    first, second = '<add>{"a": 2, "b": 3}</add>', '<add>{"a": 1, "b": 1}</add>'
    episode = run("uses_tools", in_order(first, second, "5"), {"rewrite": True}, tool_manager={"name": "tags"})
    expected = f"assistant\n{first}<result>5</result>{second}<|im_end|>\n<|im_start|>user\n<result>2</result>"
    assert expected in byte_chat().decode(episode.turns[2].prompt.ids)


def test_a_malformed_call_reaches_the_agent_as_text():
    episode = run("uses_tools", in_order("<tool_call>{oops</tool_call>"), chat=real_chat("qwen2_5"))
    assert episode.answer == "<tool_call>{oops</tool_call>" and statuses(episode) == ["invalid"]


@pytest.mark.parametrize(
    ("extra", "contents", "reason", "rows"),
    [
        ({"options": {"max_tokens": 3}}, ["one"], "length", 1),
        ({"options": {"stop": " two"}}, ["one"], "stop", 2),
        ({"options": {"stop": [" two"]}, "adds": " two"}, ["one"], "stop", 1),
        ({"options": {"n": 2}}, ["one two three"] * 2, "stop", 2),
    ],
)
def test_a_requests_limits_apply_and_rows_merge_only_if_the_model_would_see_the_same(
    seen, extra, contents, reason, rows
):
    episode = run("with_options", lambda *_: "one two three", extra)
    assert [(choice.message.content, choice.finish_reason) for choice in seen[0].choices] == [
        (content, reason) for content in contents
    ]
    assert len(list(episode.rows())) == rows and episode.turns[-1].text == "one two three"


def test_concurrent_conversations_each_keep_one_row(seen):
    generator = ScriptedGenerator(lambda text, rng: text.split("\n")[1][:3] + str(text.count("user")))
    rows = list(run("threads", generator).rows())
    assert seen == [["ant1", "bee1", "cat1"], ["ant2", "bee2", "cat2"]]
    assert sorted([turn.text for turn in row] for row in rows) == [list(pair) for pair in zip(*seen, strict=True)]
    assert all(row_ids(row)[: -row[1].action_tokens] in [ids for ids, _ in generator.requests] for row in rows)


def test_an_async_agent_streams():
    assert run("streams", in_order("5")).reward == 1


def test_a_wrong_key_or_request_is_refused_and_leaves_no_trace(seen, monkeypatch):
    monkeypatch.setattr("verl_agentic_methods.own_agent._endpoint.MAX_BODY_BYTES", 2000)
    episode = run("mistakes", in_order("5"))
    assert [status for status, _ in seen] == [401, 404, 400, 400, 404, 413, 400]
    causes = ["API key", "only POST", "messages", "image", "only POST", "larger than", "object"]
    assert all(cause in message for cause, (_, message) in zip(causes, seen, strict=True))
    assert len(episode.turns) == 1 and episode.reward == 1


@pytest.mark.parametrize(
    ("keys", "stop", "cause"),
    [({"max_turns": 2}, "turn_limit", "max_turns=2"), ({"options": limits(50)}, "length", "no room")],
)
def test_an_agent_that_runs_into_a_limit_is_scored_and_trained(keys, stop, cause):
    episode = run("never_stops", lambda *_: "5", **keys)
    assert (episode.stop, episode.trained, episode.reward, len(episode.turns)) == (stop, True, 0, 2)
    assert cause in episode.labels["error"] and "tracebacks" not in episode.labels


@pytest.mark.parametrize(
    ("how", "cause"), [("raises", "KeyError: 'oops'"), ("exits", "SystemExit(3)"), ("returns a dict", "not a dict")]
)
def test_a_crash_after_a_reply_is_trained_with_the_lowest_score(how, cause):
    episode = run("misbehaves", lambda *_: "5", {"how": how})
    assert (episode.stop, episode.trained, episode.answer, episode.reward) == (StopReason.ENVIRONMENT, True, None, 0)
    (traceback,) = episode.labels["tracebacks"].values()
    assert cause in episode.labels["error"] and (how != "raises" or "in misbehaves" in traceback)


@pytest.mark.parametrize(
    ("how", "agent", "cause"),
    [
        ("is silent", {}, "without a call"),
        ("cannot start", {}, "no setting"),
        ("reports an outage", {}, "the index is down"),
        ("cannot connect", {}, "APIConnectionError"),
        ("raises", {"on_error": "fail"}, "KeyError: 'oops'"),
    ],
)
def test_a_crash_that_the_model_is_not_blamed_for_leaves_the_episode_out(how, agent, cause):
    episode = run("misbehaves", lambda *_: "5", {"how": how}, agent)
    assert episode.stop is StopReason.FAILURE and cause in episode.labels["failure"]


@pytest.mark.parametrize(
    ("ending", "failed"),
    [
        ("raise ValueError('the model said:\\nConnectionError')", False),
        (
            "closed = socket.socket(); closed.bind(('127.0.0.1', 0)); urlopen('http://%s:%d' % closed.getsockname())",
            True,
        ),
        ("sys.exit(75)", True),
    ],
)
def test_a_scripts_crash_is_scored_unless_it_is_an_outage(tmp_path, ending, failed):
    (tmp_path / "agent.py").write_text(SCRIPT + ending)
    episode = play(in_order("5"), agent=OwnAgent(path=str(tmp_path / "agent.py")), **PLAIN)
    assert (episode.stop is StopReason.FAILURE, episode.trained, episode.reward) == (failed, not failed, 0)


def test_an_agent_cannot_hide_the_generators_error(caplog):
    class Down(ScriptedGenerator):
        async def generate(self, *arguments):
            if self.requests:
                raise RuntimeError("out of memory")
            return await super().generate(*arguments)

    episode = run("hides_errors", Down(lambda *_: "5"))
    assert episode.stop is StopReason.FAILURE and "out of memory" in episode.labels["failure"]
    assert not [record for record in caplog.records if record.name.startswith("uvicorn")]


def test_a_time_out_before_the_first_reply_is_not_the_models_fault():
    class Slow(ScriptedGenerator):
        async def generate(self, *arguments):
            await asyncio.sleep(1)
            return await super().generate(*arguments)

    assert "timed out" in run("two_turns", Slow(lambda *_: "5"), agent={"timeout": 1}).labels["failure"]


def test_a_hung_agent_is_stopped_and_holds_up_no_other(seen):
    tasks = [replace(TASK, id=how, extra={"how": how}) for how in ("loops", "sleeps", "works")]
    agent = OwnAgent(path=AGENTS, function="misbehaves", timeout=3)
    *hung, healthy = grow_groups(lambda *_: "5", tasks, agent=agent, **PLAIN)
    assert all("timed out after 3 s" in group.episodes[0].labels["error"] for group in hung)
    assert [(group.episodes[0].trained, group.episodes[0].reward) for group in hung] == [(True, 0)] * 2
    time.sleep(0.1)
    assert healthy.episodes[0].reward == 1 and seen == ["works", "loops"]


def test_what_is_not_the_agents_fault_stops_the_run():
    class Diverged(ScriptedGenerator):
        async def generate(self, *arguments):
            return replace(await super().generate(*arguments), logprobs=[float("nan")])

    with pytest.raises(TrainingError, match="not finite"):
        run("two_turns", Diverged(lambda *_: "5"))


def test_the_example_runs_unchanged_as_a_script():
    task = replace(TASK, prompt=[{"role": "user", "content": "What is 12*11?"}], answer="132")
    agent = OwnAgent(path=str(BUNDLED / "agents" / "multiplier.py"))
    episode = play(in_order("<calc>12*11</calc>", "<answer>132</answer>"), tasks=[task], agent=agent, **PLAIN)
    (row,) = episode.rows()
    assert episode.reward == 1 and "132" in masked_text(row, 0)


def test_an_agents_file_may_import_its_neighbours(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "agent_parts.py").write_text("def solve(**given): pass")
    (tmp_path / "main.py").write_text("from agent_parts import solve")
    agent = OwnAgent(path=str(tmp_path / "main.py"), function="solve")
    assert "without a call" in play(in_order(), agent=agent).labels["failure"]


def test_a_command_reads_its_task_and_its_crash_is_reported():
    task = replace(TASK, prompt=[{"role": "user", "content": "$(id); é"}])
    agent = OwnAgent(command="""sh -c 'cat >&2; echo " $OPENAI_BASE_URL" >&2; exit 3'""", stdin="json")
    failure = play(in_order(), tasks=[task], agent=agent).labels["failure"]
    assert 'exit status 3: {"question": "$(id); \\u00e9"' in failure and " http://127.0.0.1:" in failure


def test_a_hung_command_is_killed_with_its_children(tmp_path):
    agent = OwnAgent(command=["sh", "-c", f"sleep 60 & echo $! > {tmp_path}/child; wait"], timeout=0.3)
    assert "timed out" in play(in_order(), agent=agent).labels["failure"]
    time.sleep(0.1)
    child = int((tmp_path / "child").read_text())
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    ("parameters", "beside", "cause"),
    [
        ({}, [], "give either"),
        ({"command": sys.executable, "function": "f"}, [], "give either"),
        ({"command": "no-such-program --flag"}, [], "no such command"),
        ({"path": "missing.py"}, [], "no such file"),
        ({"path": AGENTS, "function": "missing"}, [], "has no function"),
        ({"path": AGENTS, "function": "reads_the_environment"}, [], "must take `base_url` and `api_key`"),
        ({"path": AGENTS, "function": "ask"}, [], "nothing fills its parameter 'chat'"),
        ({"path": AGENTS}, [adder()], "brings its own tools"),
        ({"path": AGENTS}, [Growing(function=print)], "cannot be forked"),
    ],
)
def test_what_cannot_work_is_refused_before_the_run(parameters, beside, cause):
    with pytest.raises(ValueError, match=cause):
        OwnAgent(**parameters).check(Setup(plugins=beside))
