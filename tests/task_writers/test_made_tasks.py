"""The core's part: checks, repeats, held-out tasks, the order, the checkpoint and the files."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import islice

import pytest

from tests.kit.mocks import World
from tests.task_writers.helpers import asking, checkpoint, questions, running
from verl_agentic import Context, Guide, Task
from verl_agentic.data import read_tasks
from verl_agentic.errors import TrainingError
from verl_agentic.training.step import train_step, validate
from verl_agentic.training.task_copies import HeldOutTasks, KnownTasks
from verl_agentic.training.task_order import TaskOrder

FILES = [asking(f"Count the {thing}.", id=thing) for thing in ("cats", "dogs", "hens", "owls", "bees")]
NAMES = ["Alice", "Bruno", "Chidi", "Dagny", "Emeka", "Farah", "Goran", "Hanna"]
STORY = "A baker sells 48 loaves in April and half as many in May. How many loaves does she sell altogether?"
SUFFIX = " Think step by step, and then give the final answer as one number, with no unit and no further words."


class Maker(Guide):
    """Any kind of plugin can make tasks."""

    name = "maker"

    make: Callable
    options: dict = {}  # noqa: RUF012

    def after_step(self, state, groups, context):
        state["taken"] = context.add_tasks(self, self.make(context), **self.options)


class Starter(Maker):
    def before_training(self, state, context):
        state["starts"] = state.get("starts", 0) + 1
        context.add_tasks(self, [asking(f"Start at {number}.") for number in range(100, 103)])


def giving(*tasks, **options):
    return [Maker(make=lambda context: tasks, options=options)]


def two_a_step(context):
    return [asking(f"Spell {context.rng(index).getrandbits(30)}.") for index in range(2)]


def drawn(run, steps):
    return [[(group.task.id, *questions([group.task])) for group in train_step(run, step)[0]] for step in steps]


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        (asking(" \u200b\n"), "its prompt is empty"),
        (Task("", []), "must be text or a list of messages"),
        (Task("", [{"role": "robot", "content": "Hi"}]), "unknown role 'robot'"),
        (Task("", [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Ho"}]), "the assistant's"),
        (asking("Hi \ud83d"), "half of a surrogate pair"),
        (asking("Hi", tools=[{"name": "a", "parameters": 3}]), "must be an object"),
        (asking("Hi " * 2000), "tokens, and 4095 fit"),
        (asking("Hi", answer=None), "exact_match' cannot score task"),
    ],
)
def test_a_task_that_cannot_be_stored_played_or_scored_is_left_out_with_the_cause(task, cause, tmp_path):
    with running(tmp_path, FILES, guides=giving(task, asking("Name a prime."))) as run:
        _, metrics = train_step(run, 1)
        train_step(run, 2)
    assert (metrics["tasks/made"], metrics["tasks/rejected/invalid"]) == (1, 1)
    assert cause in run.notices[0] and len(run.notices) == 2  # The second is of step 2's repeat.
    assert questions(run.made.trained) == ["Name a prime."]


def test_a_plugins_own_mistakes_stop_the_run(tmp_path):
    for task, cause in [("Hi", "a list of Task, not of str"), (asking("Hi", environment="defualt"), "'default'?")]:
        with running(tmp_path, FILES, guides=giving(task)) as run, pytest.raises(TrainingError, match=cause):
            train_step(run, 1)
    with pytest.raises(TrainingError, match="only `before_training`, `after_step`"):
        Context().add_tasks(None, [])
    with running(tmp_path) as run, pytest.raises(TrainingError, match="no task to train on"):
        train_step(run, 1)


def test_repeats_and_copies_of_held_out_tasks_are_left_out_and_the_rest_is_written(tmp_path):
    new = [asking(text) for text in ("count THE cats", "Add 2 and 3.", "Add  2 and 3!", "Please: where is Oslo?")]
    with running(tmp_path, FILES, ["Where is Oslo?"], guides=giving(*new)) as run:
        _, metrics = train_step(run, 1)
    assert [metrics[f"tasks/{name}"] for name in ("made", "rejected/duplicate", "rejected/held_out")] == [1, 2, 1]
    assert read_tasks(tmp_path / "made" / "maker.jsonl") == run.states["maker"]["taken"]
    assert run.made.trained == [asking("Add 2 and 3.", id="default/made/1", made_by="maker", made_at_step=1)]


@pytest.mark.parametrize(
    ("text", "is_copy"),
    [
        ("Which country does Alice live in?", True),
        ("WHICH  COUNTRY does **\uff21líce** live in", True),
        ("Tell me the country where Alice is living.", True),
        ("Which country does Alcie live in?", True),
        ("Which country does Al\u200bice live in?", True),
        ("Which country does Zoltan live in?", False),
        (STORY, True),
        (f"Here is a puzzle for you, my friend. {STORY} Good luck with it!", True),
        (STORY.replace("48", "52"), True),
        (STORY.replace("A baker", "One baker").replace("altogether", "in all"), True),
        (STORY[:58], True),
        ("A baker sells 12 cakes a day. How many does she sell in a week?", False),
        ("What is 1,200 + 35?", True),
        ("35+1200=", True),
        ("What is 1200 + 36?", False),
        ("请问东京的人口是多少", True),
        ("巴黎在哪个国家", False),
    ],
)
def test_near_copies(text, is_copy):
    texts = [f"Which country does {name} live in?" for name in NAMES]
    texts += [STORY, "What is 1200 + 35?", "What is 7 + 9?", "What is 4 + 81?", "东京的人口是多少\uff1f"]
    held_out = HeldOutTasks([asking(text + SUFFIX) for text in texts])
    assert bool(held_out.original(asking(text, answer=None))) is is_copy
    assert bool(held_out.original(asking(text + SUFFIX, note="mine"))) is is_copy


def test_a_question_is_found_without_the_examples_before_it():
    def with_example(example, question):
        shot = [{"role": "user", "content": example}, {"role": "assistant", "content": "96"}]
        return Task("", [*shot, *asking(question).prompt])

    held_out = HeldOutTasks([with_example(STORY, "Capital of Peru?"), *(with_example(name, "Go on") for name in NAMES)])
    assert held_out.original(asking("capital of peru")) and not held_out.original(with_example("Zoltan", "Go on"))


@pytest.mark.parametrize("prompt", [[], [{"role": "user", "content": "Play."}]])
def test_tasks_with_one_prompt_are_told_apart_by_their_columns(prompt):
    games = [Task("", prompt, extra={"seed": seed}) for seed in range(3)]
    for tasks in (HeldOutTasks(games[:2]), KnownTasks(games[:2])):
        assert [tasks.original(game) for game in games] == [*games[:2], None]


def test_a_column_doesnt_excuse_a_copy_of_a_question():
    held_out = HeldOutTasks([asking(STORY, index=1), asking(STORY, index=2)])
    assert held_out.original(asking(STORY, answer=None, index=3))


def test_new_tasks_take_every_other_draw_and_then_join_the_epochs():
    order, made = TaskOrder({"default": FILES}, {"default": 1}, 0, False), [asking("", id=id) for id in "xyz"]
    order.set_made(made[:2])
    first = [task.id for task in islice(order, 2)]
    order.set_made(made)
    ids = [task.id for task in islice(order, 6 + 16)]
    assert first + ids[:6] == ["x", "cats", "z", "dogs", "y", "hens", "owls", "bees"]
    assert set(Counter(ids[6:]).values()) == {2}


def test_an_environment_that_gets_its_first_tasks_late_has_only_its_share():
    order = TaskOrder({"default": FILES, "new": []}, {"default": 1, "new": 1}, 0, True)
    assert {task.environment for task in islice(order, 50)} == {"default"}
    order.set_made([asking("", id=id, environment="new") for id in "xy"])
    assert Counter(task.environment for task in islice(order, 10)) == {"default": 5, "new": 5}


@pytest.mark.parametrize("files", [FILES, []])
def test_a_resumed_run_draws_the_same_tasks_and_forgets_those_of_lost_steps(files, tmp_path):
    keys, saved, written = {"guides": [Starter(make=two_a_step)], "count": 5}, {}, tmp_path / "made" / "maker.jsonl"
    with running(tmp_path, files, **keys) as run:
        whole = []
        for step in range(1, 6):
            whole += drawn(run, [step])
            saved[step] = checkpoint(run)
    final = read_tasks(written)
    assert len(final) == 13 and {id for step in whole for id, _ in step} >= {task.id for task in final[:11]}
    for step in (1, 3):
        with running(tmp_path, files, resumes=saved[step], **keys) as run:
            validate(run, FILES, step)
            assert read_tasks(written) == final[: 3 + 2 * step]
            assert drawn(run, range(step + 1, 6)) == whole[step:]
        assert read_tasks(written) == final and run.states["maker"]["starts"] == 1


def test_a_task_that_is_held_out_after_a_resume_is_no_longer_drawn(tmp_path):
    with running(tmp_path, FILES, guides=giving(asking("Where is Oslo?"))) as run:
        train_step(run, 1)
    with running(tmp_path, FILES, ["Where is Oslo?"], resumes=checkpoint(run), count=12) as run:
        assert "Oslo" not in str(drawn(run, [2])) and "1 made tasks are near copies" in run.notices[0]


def test_made_tasks_are_not_sent_to_the_workers_with_the_state(tmp_path):
    class Looking(Maker):
        async def guide(self, messages, episode, tree):
            episode.labels["saw"] = str(tree.context.states["$tasks"]) if tree.context.step > 1 else ""
            return messages

    with running(tmp_path, FILES, guides=[Looking(make=two_a_step)]) as run:
        train_step(run, 1)
        assert train_step(run, 2)[0][0].episodes[0].labels["saw"] == "{}"


def test_each_environment_has_its_own_file(tmp_path):
    tasks = [replace(task, environment="a") for task in FILES]
    guides = giving(asking("Up.", environment="a"), asking("Down.", environment="b/c"))
    with running(tmp_path, tasks, guides=guides, environments={"a": {}, "b/c": {}}) as run:
        train_step(run, 1)
        assert "Down." in str(drawn(run, [2]))
    assert sorted(file.name for file in (tmp_path / "made").iterdir()) == ["maker@a.jsonl", "maker@b%2Fc.jsonl"]


def test_a_preview_opens_and_closes_the_environment_and_samples_nothing(tmp_path):
    with running(tmp_path, tools=[world := World()]) as run:
        (seen,) = run.preview([asking("Hi")], Context())
    assert (seen.observation, seen.tools[0]["function"]["name"], seen.problem) == ("The page is empty.", "note", None)
    assert [session.closed for session in world.sessions] == [1] and run.generator.requests == []
