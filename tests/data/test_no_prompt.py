"""Tasks that are only a seed or an id, for an environment that opens the episode."""

import pytest

from verl_agentic.data import Columns, read_tasks, write_tasks
from verl_agentic.episode import Task
from verl_agentic.errors import InputError


def read(path, text, **columns):
    path.write_text(text)
    return read_tasks(path, Columns(**columns), needs_prompts=False)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("t.jsonl", '{"seed": 7}\n{"seed": 8}', [("1", {"seed": 7}), ("2", {"seed": 8})]),
        ("t.json", '{"data": [{"id": "a"}, {"id": "b"}]}', [("a", {}), ("b", {})]),
        ("t.jsonl", '{"id": "a", "files": [{"path": "x"}]}', [("a", {"files": [{"path": "x"}]})]),
        ("t.csv", "seed\n7\n8\n", [("1", {"seed": "7"}), ("2", {"seed": "8"})]),
        ("t.csv", "My games\n\nseed;level\n7;easy\n", [("1", {"seed": "7", "level": "easy"})]),
        ("t.csv", "Task ID\na\nb\n", [("a", {}), ("b", {})]),
        ("t.csv", 'brief,level\n"Ask, politely",easy\n', [("1", {"brief": "Ask, politely", "level": "easy"})]),
    ],
)
def test_a_seed_or_an_id_is_enough_only_where_no_prompt_is_needed(tmp_path, name, text, expected):
    assert read(tmp_path / name, text) == [Task(id, [], extra=extra) for id, extra in expected]
    with pytest.raises(InputError, match=r"no column for the prompt.*only if the recipe's environment opens"):
        read_tasks(tmp_path / name)


def test_prompts_are_still_read_and_a_gap_among_them_is_refused(tmp_path):
    assert read(tmp_path / "t.csv", "question,seed\nWhy?,7\n")[0].prompt == [{"role": "user", "content": "Why?"}]
    with pytest.raises(InputError, match=r"row 2.*the prompt is missing or empty"):
        read(tmp_path / "t.csv", "question,seed\nWhy?,7\n,8\n")
    with pytest.raises(InputError, match="no column 'text' for the prompt"):
        read(tmp_path / "t.jsonl", '{"seed": 7}', prompt="text")


def test_a_table_without_a_header_is_refused_and_a_misspelt_prompt_is_reported(tmp_path, caplog):
    with pytest.raises(InputError, match="needs a header"):
        read(tmp_path / "t.csv", "7\n8\n")
    read(tmp_path / "t.jsonl", '{"promt": "Why?"}')
    assert "If they are in 'promt'" in caplog.text


@pytest.mark.parametrize("name", ["t.jsonl", "t.parquet"])
@pytest.mark.parametrize("other", [[], [{"role": "user", "content": "Hello"}]])
def test_they_are_written_and_read_back(tmp_path, name, other):
    tasks = [Task("a", [], "x", extra={"seed": 7}), Task("b", other, "y", extra={"seed": 8})]
    write_tasks(tmp_path / name, tasks)
    assert read_tasks(tmp_path / name, needs_prompts=False) == tasks
    with pytest.raises(InputError, match=r"row 1.*the prompt must be text or a list of messages"):
        read_tasks(tmp_path / name)
