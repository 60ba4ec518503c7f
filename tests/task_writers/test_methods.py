"""The checks of PAE, SEAgent and MGPO."""

import json
import math
import re
from collections import Counter
from dataclasses import replace
from itertools import cycle, islice

import numpy as np
import pytest
import torch

from tests.advice.helpers import script
from tests.kit.mocks import World, down, teacher
from tests.kit.scripted import RIGHT, WRONG, byte_chat, in_order
from tests.kit.stages import step_of, verified
from tests.kit.tiny_policy import TinyPolicy
from tests.roles.helpers import by_turn
from tests.task_writers.helpers import asking, checkpoint, questions, running
from verl_agentic import Call, Context, Episode, InputError, LossBatch, Turn
from verl_agentic.data import read_tasks
from verl_agentic.recipe.load import load_recipe
from verl_agentic.training.rows import rows_of
from verl_agentic.training.step import train_step, validate
from verl_agentic_methods.task_writers._exercises import SameAction
from verl_agentic_methods.task_writers.mgpo import HardProblem, WeakCategories
from verl_agentic_methods.task_writers.mgpo_update import Mgpo
from verl_agentic_methods.task_writers.pae import Pae
from verl_agentic_methods.task_writers.seagent import Curriculum, StepJudge

# PAE.

PROPOSALS = """Here they are:
```json
{"task": "Note a colour."},
- {"task": "Note a fruit."}
{"task": "note a COLOUR"}
{"task": "Note a
{"task": 3}
{"task": "Note the capital of Peru, please."}
{"task": "Note a bird.", "tools": "mine", "answer": "crow"}
```"""


def notes_four(text, rng):
    done = text.count("</result>") - 1  # The instructions have one.
    return f"<note>{'abcd'[done]}</note>" if done < 4 else rng.choice([RIGHT, WRONG])


def test_a_recipe_with_tools_and_no_task_file_trains_what_the_judge_passes(tmp_path, server):
    judge = teacher(lambda request: "Yes" if "\n5\n" in request else "No")
    pae = Pae(proposer=script(server, lambda *_: PROPOSALS), judge=judge, description="A notebook.", requests=2)
    keys = {"selectors": [pae, {"name": "filtered_bc"}], "advantage": {"name": "zero"}, "loss": {"name": "sft"}}
    with running(tmp_path, [], ["Note the capital of Peru."], notes_four, 3, 4, tools=[World()], **keys) as run:
        groups, _ = train_step(run, 1)
        kept = run.recipe.selectors[1].keep(groups, Context())
        assert validate(run, [asking("Hi", answer="7")], 1)[1]["reward/parts/exact_match"] == 0
    request = server.requests[0]["messages"][0]["content"]
    assert all(text in request for text in ("A notebook.", '"name": "note"', "The page is empty.", "25 tasks"))
    assert "Peru" not in request and len({each["seed"] for each in server.requests}) == 2
    tasks = read_tasks(tmp_path / "made" / "pae.jsonl")
    assert questions(tasks) == ["Note a colour.", "Note a fruit.", "Note a bird."]
    assert {(task.answer, *task.extra) for task in tasks} == {(None, "made_by", "made_at_step")}
    assert {each.answer for group in groups for each in group.episodes} == {"0", "5"}
    assert {each.answer for group in kept for each in group.episodes} == {"5"}


def test_the_judge_sees_the_last_three_observations_and_no_earlier_one(tmp_path):
    seen = []
    pae = Pae(proposer=teacher('{"task": "Note."}'), judge=teacher(lambda request: seen.append(request) or "No"))
    with running(tmp_path, script=notes_four, selectors=[pae], tools=[World()]) as run:
        train_step(run, 1)
    assert re.search(r"(?s)observations: <quote-\w+>\n(.*?)\n</", seen[0])[1].split() == ["ab", "abc", "abcd"]


def test_proposed_tasks_begin_as_the_files_do(tmp_path):
    system = {"role": "system", "content": "Be brief."}
    files = [replace(task, prompt=[system, *task.prompt]) for task in (asking("Up."), asking("Down."))]
    pae = Pae(proposer=teacher('{"task": "Left."}\n{"task": "Up."}'), judge=teacher("No"), file_tasks=False)
    with running(tmp_path, files, selectors=[pae]) as run:
        assert [group.task.prompt for group in train_step(run, 1)[0]] == [[system, *asking("Left.").prompt]] * 2
    assert "An example of a task:\nUp." in pae.proposer.asked[0]


@pytest.mark.parametrize(("reply", "cause"), [(down, "it is down"), ("I won't.", "no usable task.*I won't")])
def test_a_proposer_that_gives_nothing_stops_the_run(reply, cause, tmp_path):
    pae = Pae(proposer=teacher(reply), judge=teacher("No"))
    with running(tmp_path, [asking("Up.")], selectors=[pae]) as run, pytest.raises(InputError, match=cause):
        train_step(run, 1)


@pytest.mark.slow
def test_only_a_recipe_whose_plugin_makes_tasks_may_lack_files_and_rewards(tiny_model_path):
    bare = [f"actor_rollout_ref.model.path={tiny_model_path}", "data.train_files=[]", "data.val_files=[]"]
    models = [f"agentic.selectors.pae.{name}={tiny_model_path}" for name in ("proposer", "judge")]
    assert load_recipe("chain", ["method=pae", *bare, *models, "agentic.rewards=[]"]).train_tasks == []
    with pytest.raises(InputError, match="name at least one file of tasks"):
        load_recipe("chain", bare)


# SEAgent.

MARKS = "\n".join(
    json.dumps({"step": step, "label": label, "change": f"change {step}"})
    for step, label in enumerate(["right", "Right", "failing"], 1)
)


def seagent(**parameters):
    return {
        "selectors": [Curriculum(**parameters)],
        "signals": [StepJudge(judge=teacher(MARKS))],
        "strategy": {"name": "seagent"},
        "advantage": {"name": "seagent"},
        "loss": [{"name": "ppo_clip"}, {"name": "seagent"}],
        "tools": [World()],
    }


def notes_two(text, rng):
    return ["<note>alpha</note>", "<note>beta</note>", WRONG][text.count("</result>") - 1]


def test_a_failed_episodes_right_steps_become_exercises_with_its_very_tokens(tmp_path):
    with running(tmp_path, [asking("Go.", id="t")], script=notes_two, count=1, size=3, **seagent()) as run:
        (explored,), _ = train_step(run, 1)
        episode, (first, second) = explored.episodes[0], sorted(run.made.trained, key=lambda task: len(str(task)))
        assert episode.accuracy == 0 and not episode.advantages.any()
        assert [task.extra["exercise"]["calls"][0]["arguments"]["text"] for task in (first, second)] == [
            "alpha",
            "beta",
        ]
        run.generator.script = in_order("<note>beta</note>", "<note>gamma</note>", WRONG)
        (group,) = run.workers.grow(run.generator, [second], Context())
    run.recipe.advantage[0].assign([group], Context())
    assert [each.reward for each in group.episodes] == [2, 1, 0] and by_turn_of(group) == pytest.approx(
        [1, 0, -1], 1e-3
    )
    (whole, *_), (exercise, *_) = rows_of([explored]), rows_of([group])
    assert list(exercise.ids) == list(whole.ids[: len(exercise.ids)])
    assert byte_chat().decode(exercise.ids[exercise.prompt_length :][exercise.trained]) == "<note>beta</note>"
    assert group.episodes[0].turns[-1].results == []


def by_turn_of(group):
    return [episode.advantages[0] for episode in group.episodes]


@pytest.mark.parametrize(
    ("wanted", "given", "score"),
    [
        ({"x": 0, "y": 0}, {"x": 300, "y": 400}, 1.5),
        ({"box": [0, 0, 2, 2]}, {"box": [1, 0, 3, 2]}, 1 + 1 / 3),
        ({"box": [0, 0, 2, 2]}, {"box": [5, 5, 5, 5]}, 1),
        ({"text": "abcdefgh"}, {"text": "abcd"}, 1 + math.exp(-1)),
        ({"text": "a", "enter": True}, {"text": "a"}, 1.5),
    ],
)
def test_an_exercise_scores_the_kind_of_action_and_its_similarity(wanted, given, score):
    task = asking("", exercise={"calls": [{"name": "act", "arguments": wanted}]})
    episode = Episode("0", [Turn(calls=[Call("act", given)])])
    assert verified(SameAction(screen_size=1000), episode, task) == pytest.approx(score)


def test_one_update_lowers_the_probability_of_a_failing_step_alone(tmp_path):
    with running(tmp_path, [asking("Go.")], script=notes_two, count=1, **seagent()) as run:
        policy = run.engine = TinyPolicy(run.recipe, lr=0.1)
        row, *_ = rows_of(train_step(run, 1)[0])
    change = (policy.logprobs([row])[0] - policy.reference_logprobs([row])[0]) * row.actions
    first, second, failing = (change[row.turn == turn].sum() for turn in range(3))
    assert failing < -0.5 and abs(first) + abs(second) < abs(failing) / 5


def test_the_next_phases_generator_sees_the_guidebook_and_the_labels_also_after_a_resume(tmp_path):
    def generator(number):
        return teacher(f'<guidebook>Edition {number}.</guidebook>\n{{"task": "Task {number}."}}')

    with running(tmp_path, script=notes_two, **seagent(generator=generator(1), phase_steps=2)) as run:
        (group, _), _ = train_step(run, 1)
    assert questions([group.task]) == ["Task 1."] and group.episodes[0].accuracy == pytest.approx(2 / 3)
    keys = seagent(generator=(second := generator(2)), phase_steps=2)
    with running(tmp_path, script=notes_two, resumes=checkpoint(run), **keys) as run:
        train_step(run, 2)
        assert "Task 2." in questions(group.task for group in train_step(run, 3)[0])
    (request,) = second.asked
    assert "Edition 1." in request and "Task: Task 1.\n1. right: change 1\n2. right: change 2\n3. failing" in request
    assert run.states["seagent"]["guidebook"] == "Edition 2."


def test_exercises_take_no_more_than_their_share():
    stream = cycle([asking("explore"), *[asking("exercise", exercise={})] * 9])
    picked = questions(islice(Curriculum(exercise_share=0.25).pick(stream, Context()), 40))
    assert picked.count("exercise") == 10


# MGPO.

WRITE = asking("Write a sum.", None, "w", category="sums", skills=["Carry.", "Borrow."])


def submitting(problem, answer="5"):
    return f"<problem>{problem}</problem><answer>{answer}</answer>"


def mgpo(votes=("Yes",), solved=16, **parameters):
    answers = cycle([RIGHT] * solved + [WRONG] * (16 - solved))
    judges = [teacher(lambda request, vote=vote: "No" if "vague" in request else vote) for vote in votes]
    verifier = HardProblem(judges=judges, solver=teacher(lambda request: next(answers)), **parameters)
    keys = {"agent": {"name": "mgpo"}, "advantage": {"name": "mgpo"}, "loss": {"name": "mgpo"}}
    return keys | {"rewards": [verifier], "tools": [{"name": "calculator"}], "count": 1}


@pytest.mark.parametrize(
    ("votes", "solved", "reward"),
    [(["Yes", "No"], 4, 0), (["Yes"], 16, 1), (["Yes", "No", "Yes"], 4, 1.75), (["Yes"], 0, 1)],
)
def test_a_problems_reward(votes, solved, reward, tmp_path):
    with running(tmp_path, [WRITE], script=lambda text, rng: submitting("2+3?"), size=1, **mgpo(votes, solved)) as run:
        (episode,) = train_step(run, 1)[0][0].episodes
    assert (episode.reward, episode.accuracy) == (reward, reward > 0)


def test_a_check_that_ran_outranks_one_that_failed_in_a_tied_group(tmp_path):
    checks = iter(["2+3", "2+"])

    def writer(text, rng):
        if text.count("</result>") > 1:
            return RIGHT
        if "Check the problem, improve" in text:
            assert text.count("Skill 1:") == 1 and text.count("Skill 2:") == 2
            return f"<calculator>{next(checks)}</calculator>"
        return "<drop>1</drop><problem>2+3?</problem>"

    with running(tmp_path, [WRITE], script=writer, **mgpo()) as run:
        _, (group,), _ = step_of(run)
    assert [[turn.signals["stage"] for turn in each.turns] for each in group.episodes] == [[0, 1, 3]] * 2
    assert np.allclose(list(map(by_turn, group.episodes)), [[0, 0.5, 0], [0, -0.5, 0]])


def test_the_file_holds_only_accepted_problems_and_the_writer_is_not_trained_on_them(tmp_path):
    (solver_tests := tmp_path / "solver.csv").write_text("question,answer\nWhat is 70 - 65?,5\n")
    said = [submitting(text) for text in ("2+3?", "A vague one.", "2 + 3", "Tell me: what is 70-65?")] + [RIGHT] * 6
    with running(tmp_path, [WRITE], script=in_order(*said), size=5, **mgpo(held_out_files=[solver_tests])) as run:
        train_step(run, 1)
        assert train_step(run, 2)[0][0].task == WRITE
    (task,) = read_tasks(tmp_path / "made" / "mgpo.jsonl")
    assert (*questions([task]), task.answer, task.extra["category"], task.extra["solve_rate"]) == (
        "2+3?",
        "5",
        "sums",
        1,
    )


def test_a_turns_weight_is_centred_over_its_stage_and_gated():
    def rows(*values):
        return torch.tensor(values, dtype=torch.float64)[:, None].expand(3, 2)

    arrays = {"advantages": rows(1, 0, 5), "stage": rows(1, 1, 3), "logprobs": rows(-1, -1, -1)}
    arrays |= {"ref_logprobs": rows(-2, -1, -1), "old_logprobs": rows(-1, -1.5, -1), "mask": rows(1, 1, 1)}
    weights = Mgpo().prepare(LossBatch.whole(arrays))["weights"]
    assert weights[:, 0].tolist() == pytest.approx([0.45, -0.45 / math.cosh(1.05 * (math.e - 1) / 2) ** 2, 0])


def test_categories_are_drawn_by_inverse_mastery(tmp_path):
    tasks = [WRITE, *(asking(f"Write area {number}.", None, str(number), category="areas") for number in range(9))]
    context = Context(states={"mgpo": {"mastery": {"sums": 0.05, "areas": 0.35}}}, training_tasks=tasks)
    drawn = Counter(task.extra["category"] for task in islice(WeakCategories().pick(cycle(tasks), context), 1000))
    assert drawn["sums"] == pytest.approx(800, abs=40)
    keys = mgpo() | {"selectors": [WeakCategories()]}
    with running(tmp_path, [WRITE], script=lambda text, rng: submitting("2+3?"), **keys) as run:
        train_step(run, 1)
    assert run.states["mgpo"]["mastery"] == {"sums": pytest.approx(0.55)}
