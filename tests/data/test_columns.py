import json

import pytest

from verl_agentic.episode import Task
from verl_agentic.errors import InputError

CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]
WHY = CHAT[1:]


@pytest.mark.parametrize("prompt", ["prompt", "Question", "PROBLEM", "messages"])
@pytest.mark.parametrize("answer", ["answer", "golden_answers", "Ground Truth", "groundTruth"])
def test_usual_names_are_found_in_any_spelling(read, prompt, answer):
    assert read("t.jsonl", [{prompt: "Why?", answer: ["a", "b"]}]) == [Task("1", WHY, ["a", "b"])]


def test_the_likelier_column_wins_and_the_other_is_extra(read):
    (task,) = read("t.jsonl", [{"prompt": CHAT, "question": "q", "solution": "long", "answer": 0}])
    assert task == Task("1", CHAT, 0, extra={"question": "q", "solution": "long"})


def test_a_mapping_reaches_nested_values_and_json_in_text(read):
    row = {"question": "no", "meta": json.dumps({"Text": "Why?"}), "gold": {"all": ["a", "b"]}, "key": 5}
    (task,) = read("t.jsonl", [row], prompt="meta.text", answer="gold.all.1", id="key")
    assert (task.id, task.prompt, task.answer) == ("5", WHY, "b")
    assert set(task.extra) == {"question", "meta", "gold"}


def test_a_file_may_have_no_answers_but_a_near_miss_is_reported(read, caplog):
    assert read("t.jsonl", [{"question": "Why?", "anwser": "x"}])[0].answer is None
    assert "'anwser'" in caplog.text


@pytest.mark.parametrize(
    ("given", "ids"), [(["b", 7], ["b", "7"]), (["a", "a"], ["1", "2"]), (["2", None], ["1", "2"])]
)
def test_ids_are_the_column_if_it_is_unique_and_else_row_numbers(read, given, ids):
    assert [task.id for task in read("t.jsonl", [{"id": each, "question": "Same"} for each in given])] == ids


@pytest.mark.parametrize(
    "prompt",
    [json.dumps(WHY), repr(WHY), [{"Role": "User", "content": [{"type": "text", "text": "Why?"}]}]],
    ids=["json", "python", "parts"],
)
def test_messages_are_read_however_they_are_stored(read, prompt):
    assert read("t.jsonl", [{"prompt": prompt}])[0].prompt == WHY


def test_text_that_merely_looks_special_stays_text(read):
    (task,) = read("t.jsonl", [{"prompt": '[{"a": 1}]', "answer": '["a"]', "image": "python:3.11", "images": []}])
    assert (task.prompt[0]["content"], task.answer, task.extra["image"]) == ('[{"a": 1}]', '["a"]', "python:3.11")


@pytest.mark.parametrize(
    ("row", "columns", "message"),
    [
        ({"question": "a", "problem": "b"}, {}, "both 'question' and 'problem' could be the prompt"),
        ({"question": " "}, {}, "the prompt is missing or empty"),
        ({"question": [WHY, WHY]}, {}, "2 rounds, as in BFCL's multi-turn sets"),
        ({"question": "a", "tools": '[{"name": "f"'}, {}, "'tools' starts like a tool's schema, but is not valid JSON"),
        ({"question": "a", "tools": [{"name": "f"}, {"nme": "g"}]}, {}, "tool 2 of 'tools' needs a 'name'"),
        ({"question": "a", "tools": [{"name": "f", "parameters": [1]}]}, {}, "parameters of tool 1 .* an object"),
        ({"question": "a", "tools": [{"name": "f", "parameters": {"properties": 3}}]}, {}, "'properties' of tool 1"),
        ({"question": [{"from": "function_call", "value": "f("}]}, {}, "calls of message 1 .* not valid JSON"),
        ({"question": [{"role": "assistant", "tool_calls": [{"id": "1"}]}]}, {}, "a call of message 1 .* a 'name'"),
        ({"question": [{"role": "assistant", "function_call": {"name": "f", "arguments": "[1]"}}]}, {}, "an object"),
        ({"question": 5}, {}, "must be text or a list of messages, not 5"),
        ({"question": [{"role": "usr", "content": "a"}]}, {}, "Did you mean 'user'"),
        ({"question": [{"role": "user"}]}, {}, "'content' of message 1"),
        ({"question": [*WHY, {"role": "assistant", "content": "So."}]}, {}, "ends with the assistant's message"),
        ({"question": '[{"role": "user", "cont'}, {}, "not valid JSON"),
        ({"question": "a", "images": ["a.png"]}, {}, "no image file"),
        ({"question": "a", "image_url": "cat.JPG"}, {}, "no image file"),
        ({"question": [{"role": "user", "content": [{"type": "image"}]}]}, {}, "places for 1 images"),
        ({"question": "a", "key": 1}, {"id": "key"}, "the id '1' is already that of .*row 1"),
    ],
)
def test_a_bad_row_is_named(read, row, columns, message):
    with pytest.raises(InputError, match=rf"t.jsonl, row 2 \(line 2\): .*{message}"):
        read("t.jsonl", [{"question": "Fine", "key": 1}, row], **columns)


@pytest.mark.parametrize("role", ["prompt", "answer", "id"])
def test_a_mapped_column_that_is_missing_gets_the_nearest_name(read, role):
    with pytest.raises(InputError, match=rf"no column 'info.txt' for the {role}. Did you mean 'info.text'"):
        read("t.jsonl", [{"question": "a", "info": {"text": "b"}}], **{role: "info.txt"})
