"""A conversation is trained in the tokens that a rollout would have given it, however it was saved."""

import asyncio
import csv
import json
from dataclasses import replace

import pyarrow
import pyarrow.parquet
import pytest

from tests.kit.scripted import ScriptedGenerator, byte_chat, grow_groups, in_order, recipe_of
from tests.kit.templates import real_chat
from tests.supervised.conftest import calling, conversation
from verl_agentic import Call, InputError, Task
from verl_agentic.data import Columns
from verl_agentic.data.conversations import conversation_in, conversation_rows
from verl_agentic.rollout.task_tools import toolbox_for
from verl_agentic.rollout.tool_manager import Toolbox
from verl_agentic.supervised.conversations import ConversationWriter
from verl_agentic.training.rows import episode_rows

TAGS = {"name": "tags", "describe": False}
QUESTION, CALL, RESULT, ANSWER = conversation()
TRAINED = "<calculator>2+3</calculator><answer>5</answer>"
WHOLE = "<calculator>2+3</calculator><result>5</result><answer>5</answer>"
ARGUMENTS = {"expression": "2+3"}
FUNCTION = {"name": "calculator", "arguments": ARGUMENTS}


def rows_from(file, manager=TAGS, chat=None, tools=({"name": "calculator"},), **keys):
    chat, environment = (
        chat or byte_chat(),
        recipe_of(tool_manager=manager, tools=[*tools], **keys).environments["default"],
    )
    asyncio.run((toolbox := Toolbox(environment.tools, environment.tool_manager)).setup(chat))
    (row,) = conversation_rows(file, Columns())
    read = conversation_in(row, Columns())
    episode = ConversationWriter(chat, environment, toolbox_for(Task("", [], extra=read.columns), toolbox, chat)).write(
        read
    )
    return list(episode_rows(replace(episode, replayed=True)))


@pytest.fixture
def written(tmp_path):
    def write(row, chat=None, **keys):
        """The whole text of each row, and the part that is trained."""
        (file := tmp_path / "rows.jsonl").write_text(json.dumps(row if isinstance(row, dict) else {"messages": row}))
        return texts(rows_from(file, chat=chat, **keys), chat)

    return write


def texts(rows, chat=None):
    decode = (chat or byte_chat()).decode
    return [(decode(row.ids.tolist()), decode(row.ids[row.prompt_length :][row.trained].tolist())) for row in rows]


def user(text):
    return {"role": "user", "content": text}


def assistant(text, **fields):
    return {"role": "assistant", "content": text, **fields}


def sharegpt(*pairs):
    return {"conversations": [{"from": role, "value": text} for role, text in [("human", "Add 2 and 3."), *pairs]]}


LAYOUTS = {
    "openai": {"messages": conversation()},
    "as text": {"Messages": json.dumps(conversation())},
    "as pandas prints it": {"messages": repr(conversation())},
    "old openai": [QUESTION, assistant(None, function_call=FUNCTION), {"role": "function", "content": "5"}, ANSWER],
    "anthropic": [
        user([{"type": "text", "text": "Add 2 and 3."}]),
        assistant([{"type": "tool_use", "id": "a", "name": "calculator", "input": ARGUMENTS}]),
        user([{"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "5"}]}]),
        assistant([{"type": "text", "text": "5"}]),
    ],
    "responses": {
        "input": [
            user([{"type": "input_text", "text": "Add 2 and 3."}]),
            {"type": "function_call", "call_id": "a", "name": "calculator", "arguments": json.dumps(ARGUMENTS)},
            {"type": "function_call_output", "call_id": "a", "output": "5"},
        ],
        "output": [{"type": "message", **assistant([{"type": "output_text", "text": "5"}])}],
    },
    "sharegpt": sharegpt(("function_call", json.dumps(FUNCTION)), ("observation", "5"), ("gpt", "5")),
    "hermes": sharegpt(
        ("gpt", f"<tool_call>\n{json.dumps(FUNCTION)}\n</tool_call>"),
        ("tool", "<tool_response>\n5\n</tool_response>"),
        ("gpt", "5"),
    ),
    "own format": [QUESTION, assistant("<calculator>2+3</calculator>"), RESULT, assistant("<answer>5</answer>")],
    "inline results": [QUESTION, assistant(WHOLE)],
    "prompt and completion": {"prompt": [QUESTION], "completion": [CALL, RESULT, ANSWER]},
    "question and response": {"question": "Add 2 and 3.", "response": WHOLE, "answer": "5"},
    "a last message that nobody answered": [*conversation(), user("Thanks.")],
    "with the task's answer": {"messages": [*conversation(), user("Thanks.")], "answer": "5"},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_row(written, layout):
    assert written(LAYOUTS[layout]) == [
        (f"<|im_start|>user\nAdd 2 and 3.<|im_end|>\n<|im_start|>assistant\n{WHOLE}", TRAINED)
    ]


def test_parquet_and_csv_give_it_too(tmp_path):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([LAYOUTS["openai"]]), tmp_path / "rows.parquet")
    with (tmp_path / "rows.csv").open("w", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=";").writerows([["id", "messages"], [1, json.dumps(conversation())]])
    assert [texts(rows_from(tmp_path / name))[0][1] for name in ("rows.parquet", "rows.csv")] == [TRAINED] * 2


@pytest.mark.parametrize(
    ("template", "manager", "history"),
    [
        *((name, "template", "append") for name in ("qwen2_5", "qwen3", "llama3_1", "gptoss", "glm4moe")),
        ("qwen3", "template", "rerender"),
        ("qwen2_5", "tags", "append"),
        ("qwen2_5", "code", "append"),
    ],
)
def test_the_tokens_and_masks_are_those_of_a_rollout(tmp_path, template, manager, history):
    chat, keys = real_chat(template), {"history": history, "system_prompt": "Be exact."}
    (file := tmp_path / "rows.jsonl").write_text(json.dumps(LAYOUTS["openai"]))
    ours = rows_from(file, {"name": manager}, chat, **keys)
    said = {
        "template": (chat.render_turn("", calls=[Call("calculator", ARGUMENTS)]), chat.render_turn("5")),
        "tags": ("<calculator>2+3</calculator>", "<answer>5</answer>"),
        "code": ("```calculator\n2+3\n```\n", "5"),
    }[manager]
    turns = [[*chat.encode_turn(text), chat.end_id(manager == "template" and text == said[0])] for text in said]
    keys |= {"tool_manager": {"name": manager}, "tools": [{"name": "calculator"}]}
    (group,) = grow_groups(ScriptedGenerator(in_order(*turns), chat), [Task("t", [QUESTION])], **keys)
    assert texts(ours, chat) == texts(episode_rows(group.episodes[0]), chat)


def test_a_rows_own_tools_and_parallel_calls_are_as_the_chat_template_writes_them(written):
    chat, parameters = real_chat("qwen2_5"), {"type": "object", "properties": {"expression": {"type": "string"}}}
    tools = [{"type": "function", "function": {"name": "calculator", "description": "Adds.", "parameters": parameters}}]
    calls = [{"id": name, "function": FUNCTION | {"arguments": {"expression": name}}} for name in "ab"]
    results = [{"role": "tool", "tool_call_id": name, "content": name.upper()} for name in "ab"]
    messages = [QUESTION, assistant("Both.", tool_calls=calls), *results, ANSWER, user("Sure?"), assistant("Yes.")]
    swapped = [*messages[:2], *reversed(results), *messages[4:]]
    ((whole, trained),) = written({"messages": swapped, "tools": tools}, chat, manager={"name": "template"}, tools=[])
    assert f"{whole}\n" == chat.tokenizer.apply_chat_template(messages, tools=tools, tokenize=False)
    assert trained.startswith("Both.") and trained.endswith("</tool_call><|im_end|>5<|im_end|>Yes.<|im_end|>")


def test_parallel_calls_become_turns_where_a_call_ends_one(written):
    results = [RESULT, RESULT | {"tool_call_id": "c1", "content": "6"}]
    ((whole, _),) = written([QUESTION, calling("2+3", "2*3"), *results, ANSWER])
    assert whole.endswith("<result>5</result><calculator>2*3</calculator><result>6</result><answer>5</answer>")


def test_what_is_context_only(written):
    earlier = [user("Hi."), assistant("Hello.")]
    assert written([assistant("Welcome."), user("Hi."), assistant("Oops.", weight=0), *conversation()])[0][1] == TRAINED
    assert written({"prompt": [*earlier, QUESTION], "completion": WHOLE})[0][1] == TRAINED
    assert written([*earlier, *conversation()])[0][1] == f"Hello.<|im_end|>{TRAINED}"


def test_reasoning_is_trained(written):
    chat = real_chat("qwen3")
    thought = assistant([{"type": "thinking", "thinking": "Easy."}, {"type": "text", "text": "5"}])
    assert "<think>\nEasy.\n</think>" in written([QUESTION, thought], chat, manager={"name": "template"})[0][1]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ([QUESTION], "no reply to imitate"),
        ([QUESTION, assistant("")], "nothing to imitate"),
        ({"text": "Add 2 and 3. 5"}, "no column for the prompt"),
        (user("Hi."), "each row is one message"),
        ([QUESTION, CALL, ANSWER | {"role": "user"}, ANSWER], "0 tool messages follow a message with 1 calls"),
        ([QUESTION, assistant("Hm."), RESULT, ANSWER], "1 tool messages follow a message with 0 calls"),
        ([QUESTION, assistant(None, function_call={"name": "calculater"})], "Did you mean 'calculator'"),
        ([QUESTION, assistant(None, function_call=FUNCTION | {"arguments": "{2"})], "not valid JSON"),
        ([QUESTION, assistant("<calculator>2+3</calculator> = 5")], "not by its result as <result>...</result>"),
        (
            [QUESTION, assistant(None, function_call=FUNCTION | {"arguments": {"sum": "2+3"}})],
            "other calls or arguments",
        ),
        ([QUESTION, assistant(None, function_call={"name": ""})], "empty name"),
        ([{"role": "user", "text": "Hi."}, ANSWER], "'content' of message 1"),
        ({"prompt": " ", "completion": "5"}, "'prompt' is empty"),
        ([QUESTION, {"role": "asistant", "content": "5"}], "unknown role"),
    ],
)
def test_a_row_that_cannot_be_trained_is_refused_with_the_cause(written, row, cause):
    with pytest.raises(InputError, match=cause):
        written(row)


def test_calls_are_not_lost_to_a_template_that_has_none(written):
    with pytest.raises(InputError, match="has no tool calls"):
        written(conversation(), real_chat("gemma"), manager={"name": "template"}, tools=[])
