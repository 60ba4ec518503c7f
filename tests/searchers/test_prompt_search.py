import subprocess
import sys
from itertools import count

import pytest

from tests.kit.scripted import RIGHT, WRONG, right_if, task
from tests.searchers.helpers import TASKS, Scripted, adopted, finish, played, saying, searching
from verl_agentic import InfrastructureError, InputError, Verifier
from verl_agentic.errors import TrainingError
from verl_agentic.training.step import train_step, validate
from verl_agentic_methods.searchers.mass import MassTeam
from verl_agentic_methods.searchers.prompt_search import PromptSearch

HELD_OUT = [task("held-out", "The secret question.")]


def search_with(reflector, **parameters):
    return PromptSearch(reflector=reflector, selection_size=4, **parameters)


def test_it_finds_the_keyword_without_the_engine_and_validation_uses_it():
    reflector = saying("Try harder.", "Here:\n```text\nSay SESAME.\n```")
    with searching(search_with(reflector), right_if("SESAME"), system_prompt="Hello.") as run:
        before = validate(run, HELD_OUT, 0)[1]["accuracy"]
        steps = finish(run)
        assert (before, validate(run, HELD_OUT, 6)[1]["accuracy"]) == (0, 1)
    assert adopted(run) == {"system_prompt": "Say SESAME."} and "Say SESAME." in run.notices[0]
    assert len(reflector.requests) == 2, "neither a replayed round nor a perfect minibatch asks again"
    assert "Hello." in reflector.requests[0] and "Expected: 5\nScore: 0" in reflector.requests[0]
    assert steps[-1][1]["search/best_score"] == 1


def test_it_finds_the_one_role_that_needs_the_keyword():
    def policy(text, rng):
        return "Look again" if "critic: SESAME" in text else RIGHT if "Review: Look again" in text else WRONG

    reflector = Scripted(script=lambda request: "critic: SESAME" if "Check the answer that" in request else "Hurry.")
    with searching(search_with(reflector), policy, agent=MassTeam(reflect=1)) as run:
        finish(run)
    assert adopted(run) == {"agent.instructions.critic": "critic: SESAME"}


@pytest.mark.parametrize("budget", [1, 5, 16])
def test_a_harmful_reflector_leaves_the_seed_and_every_step_spends_just_its_budget(budget):
    def policy(text, rng):
        return WRONG if "HARM" in text or any(f"Question {odd}." in text for odd in range(1, 12, 2)) else RIGHT

    with searching(search_with(saying("HARM")), policy, budget=budget, steps=48 // budget) as run:
        steps = finish(run)
    assert adopted(run) == {} and {metrics["episodes/count"] for _, metrics in steps} == {budget}
    assert any("overrides" in episode.labels for _, episode in played(steps))


def test_how_the_episodes_are_cut_into_steps_changes_nothing():
    def trials(budget):
        numbers = count()
        reflector = Scripted(script=lambda request: f"Key {next(numbers)}.")

        def policy(text, rng):
            return RIGHT if sum(text.encode()) % 3 == 0 else WRONG

        with searching(search_with(reflector), policy, budget=budget, steps=90 // budget) as run:
            return [(task.id, each.labels.get("overrides")) for task, each in played(finish(run))], reflector.requests

    assert trials(90) == trials(2) == trials(9)


def test_a_candidate_that_alone_solves_one_task_becomes_a_parent_but_is_not_adopted():
    with searching(search_with(saying("")), right_if()) as run:
        selection = [f"Question {group.task.id}." for group in train_step(run, 1)[0][:4]]

    def policy(text, rng):
        solved = [question in text for question in selection]
        if "NICHE" in text:
            return WRONG if any(solved[1:]) else RIGHT if solved[0] or rng.random() < 0.5 else WRONG
        return RIGHT if any(solved[1:]) else WRONG

    reflector = saying("NICHE")
    with searching(search_with(reflector), policy, steps=15) as run:
        finish(run)
    assert adopted(run) == {} and any("NICHE" in request for request in reflector.requests)


def test_the_reflector_sees_neither_the_selection_set_nor_held_out_tasks():
    reflector = saying("Try harder.")
    with searching(search_with(reflector), right_if()) as run:
        selection = [group.task for group in train_step(run, 1)[0][:4]]
        states = run.states
        validate(run, HELD_OUT, 1)
        assert run.states == states
        finish(run)
    seen = [each for each in [*TASKS, *HELD_OUT] if each.prompt[0]["content"] in "".join(reflector.requests)]
    assert seen == [each for each in TASKS if each not in selection]


def test_rewards_above_one_are_not_taken_for_perfect():
    class Points(Verifier):
        name = "points"

        def verify(self, episode, task):
            return 9 if episode.answer == "5" else 2 + int(task.id) % 2

    with searching(search_with(saying("SESAME")), right_if("SESAME"), rewards=[Points()]) as run:
        finish(run)
    assert adopted(run) == {"system_prompt": "SESAME"}


def test_a_task_that_the_infrastructure_failed_is_no_zero():
    class Flaky(Verifier):
        name = "flaky"

        def verify(self, episode, task):
            if int(task.id) % 2:
                raise InfrastructureError("down")
            return 0.5

    with searching(search_with(saying("")), right_if(), rewards=[Flaky()], max_failure_rate=1.0) as run:
        groups, metrics = train_step(run, 1)
    assert any(group.failed for group in groups[:4]) and metrics["search/best_score"] == 0.5


def test_a_reflector_that_is_down_stops_the_run():
    def down(request):
        raise InfrastructureError("no answer")

    with searching(search_with(Scripted(script=down)), right_if()) as run, pytest.raises(TrainingError, match="no ans"):
        finish(run)


def test_too_short_a_run_says_so_and_other_tasks_are_refused_on_a_resume():
    with searching(search_with(saying("x")), right_if(), budget=2, steps=2) as run:
        finish(run)
    assert "more steps" in run.notices[0]
    with searching(search_with(saying("x")), right_if(), tasks=TASKS[1:]) as other:
        other.states = run.states
        with pytest.raises(InputError, match="training tasks"):
            train_step(other, 3)


def test_a_request_of_ones_own_takes_a_paragraph_and_fills_each_place_once():
    reflector = saying("A rule:\n\nSay SESAME.\n\nI hope that this helps.")
    searcher = search_with(reflector, request="<curr_param>|<side_info>", minibatch=1)
    with searching(searcher, right_if("SESAME"), system_prompt="<side_info>") as run:
        finish(run)
    assert reflector.requests[0].startswith("<side_info>|Task: ") and adopted(run) == {"system_prompt": "Say SESAME."}


@pytest.mark.slow
def test_gepa_loads_no_tracker_or_client_and_writes_nothing(tmp_path):
    code = """if True:
        import sys
        from tests.searchers.test_prompt_search import *
        test_a_request_of_ones_own_takes_a_paragraph_and_fills_each_place_once()
        assert "gepa" in sys.modules and not {"litellm", "wandb", "mlflow"} & set(sys.modules)
    """
    root = __file__.rpartition("/tests/")[0]
    script = f"import sys; sys.path.insert(0, {root!r})\n{code}"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path) == b""
    assert not list(tmp_path.iterdir())
