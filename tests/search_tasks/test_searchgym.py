import json
import re
import sys
from itertools import islice

import pytest

from tests.kit.scripted import grow_groups, in_order, limits, play
from verl_agentic import Context, InputError
from verl_agentic.data import read_tasks
from verl_agentic.recipe.load import load_recipe
from verl_agentic_methods.search_tasks import searchgym_tasks
from verl_agentic_methods.search_tasks.searchgym import Encyclopedia, SearchGym


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("world")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["searchgym_tasks", str(folder), "--people=200", "--train=30", "--val=20"])
        searchgym_tasks.main()
        with pytest.raises(SystemExit):  # It overwrites nothing.
            searchgym_tasks.main()
    return folder


def follow(task):
    """The turns of a reader who knows the question's paths, and takes every fact from the tools."""
    ends = []
    for path in task.extra["paths"]:
        name = path["start"]
        for step in path["steps"]:
            fact = re.compile(rf"{re.escape(step.format(name))} is ([^.]+)\.", re.IGNORECASE)
            text = yield f"<search>{name}</search>"
            if not fact.search(text):
                text = yield f"<open>{text[1 : text.index(']')]}</open>"
            name = fact.search(text)[1]
        ends.append(name)
    if len(ends) > 1:
        name = (max if "greater" in task.prompt[-1]["content"] else min)(ends, key=int)
    yield f"<answer>{name}</answer>"


def test_following_each_path_through_the_tools_scores_1_within_16_turns(folder):
    tasks = read_tasks(folder / "train.jsonl") + read_tasks(folder / "val.jsonl")
    readers = {task.prompt[-1]["content"]: follow(task) for task in tasks}

    def script(text, rng):
        reader = next(reader for question, reader in readers.items() if question in text)
        return reader.send(text.rpartition("<result>")[2] if text.endswith("</result>") else None)

    keys = {"tools": [Encyclopedia(corpus=folder / "corpus.jsonl")], "rewards": [SearchGym()], "max_turns": 16}
    groups = grow_groups(script, tasks, options=limits(20_000, 22_000), **keys)
    assert [group.episodes[0].reward for group in groups] == [1] * 50
    assert {task.extra["kind"] for task in tasks} == {"simple", "parallel", "combo"}
    assert any(call.name == "open" for group in groups for turn in group.episodes[0].turns for call in turn.calls)


def test_worlds_differ_and_no_answer_of_several_hops_is_in_its_first_article():
    files, other = (searchgym_tasks.make_files(100, 200, 5, seed) for seed in (0, 1))
    assert files == searchgym_tasks.make_files(100, 200, 5, 0)
    texts = [article["text"] for article in files["corpus"] + other["corpus"]]
    assert len(set(texts)) == len(texts) == 4 * 150
    articles = {article["title"]: article["text"] for article in files["corpus"] if article["world"] == "train-0"}
    long = [row for row in files["train"] if row["hops"] > 1]
    assert not any(row["answer"] in articles[path["start"]] for row in long for path in row["paths"])
    assert all(sum(len(path["steps"]) for path in row["paths"]) == row["hops"] for row in files["train"])
    assert {row["hops"] for row in files["train"]} == set(range(1, 13))


def test_a_task_sees_only_its_world_and_an_invalid_call_costs_the_reward(folder):
    (task, *_), (held_out, *_) = read_tasks(folder / "train.jsonl"), read_tasks(folder / "val.jsonl")
    turns = f"<search>{held_out.extra['paths'][0]['start']}</search>", "<open>Oslo</open>"
    keys = {"tools": [Encyclopedia(corpus=folder / "corpus.jsonl")], "rewards": [SearchGym()], "tasks": [task]}
    episode = play(in_order(*turns, f"<answer>{task.answer}</answer>"), **keys)
    assert episode.turns[0].results[0].text == "No article was found."
    assert (episode.reward, episode.accuracy) == (0, 1)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", ["{0}\r\n\r\n{0}\r\n", "[{0},\n{0}]"])
def test_a_corpus_is_read_however_it_was_saved(tmp_path, encoding, form):
    article = json.dumps({"title": "Åre", "abstract": "A town.", "text": "It\u2028snows."}, ensure_ascii=False)
    (file := tmp_path / "corpus.json").write_bytes(form.format(article).encode(encoding))
    episode = play(in_order("<search>åre</search>", "<open>1</open>", "Done."), tools=[Encyclopedia(corpus=file)])
    assert episode.turns[1].results[0].text == "It\u2028snows."


def test_a_bad_record_is_named(tmp_path):
    (file := tmp_path / "corpus.jsonl").write_text('\n{"title": "Oslo", "text": "A city."}')
    with pytest.raises(InputError, match="line 2: abstract: Field required"):
        play(in_order("Done."), tools=[Encyclopedia(corpus=file)])


@pytest.mark.slow
def test_the_recipes_first_stage_has_only_short_questions():
    recipe = load_recipe("searchgym", ["backend=cpu"])
    tasks, (selector,) = recipe.train_tasks, recipe.selectors
    picked = [selector.pick(iter(tasks * 3), Context(step, 10, training_tasks=tasks)) for step in (5, 6)]
    first, second = ({task.extra["hops"] for task in islice(each, 40)} for each in picked)
    assert max(first) == 6 < min(second)
