"""The warnings."""

import io
import re

import pytest
from rich.console import Console

from tests.kit.quick_recipes import quick_interpolations  # noqa: F401
from verl_agentic import Episode, Group, Task
from verl_agentic.cli.main import main
from verl_agentic.runs.display import Display
from verl_agentic.runs.folder import RunFolder
from verl_agentic.runs.health import _RULES, warning_spans, warnings_at
from verl_agentic.runs.marker import Marker
from verl_agentic.runs.metrics import summarize


def run(changes=None, steps=12):
    """A healthy run: calls rise with the reward, and entropy eases. `changes` gives other values by step."""
    lines = [{"step": 0, "eval/accuracy": 0.1}]
    for step in range(1, steps + 1):
        line = {"step": step, "reward/mean": step / 20, "accuracy": step / 20, "tool_calls/mean": 1 + step / 10}
        line |= {"groups/tied": 0.4, "entropy/sampled": 1 - step / 30, "episodes/cut_off": 0.1, "time/step": 1}
        line |= {"training/rollout_probs_diff_mean": 0.003}
        lines.append(line | {name: value(step) for name, value in (changes or {}).items()})
    return lines


FAULTS = [
    ({"groups/tied": lambda _: 0.9}, "most groups tied", "90% (mean of steps 10-12) of the groups"),
    ({"groups/tied": lambda _: 1, "accuracy": lambda _: 0}, "most groups tied", "easier tasks"),
    (
        {"groups/tied": lambda _: 1, "accuracy": lambda _: 0, "episodes/failed": lambda _: 5},
        "most groups tied",
        "some episodes fail",
    ),
    ({"groups/tied": lambda _: 1, "accuracy": lambda _: 1}, "most groups tied", "solved"),
    (
        {"entropy/sampled": lambda step: 2 if step < 5 else 0.1},
        "entropy collapsing",
        "from 2 (mean of steps 1-2) to 0.1",
    ),
    ({"reward/mean": lambda _: -0.5}, "calls rising, reward not", "to 2.10 (mean of steps 10-12)"),
    ({"reward/mean": lambda step: min(step, 3)}, "calls rising, reward not", "from 3.00 to 3.00"),
    ({"episodes/cut_off": lambda _: 0.5, "stop/length": lambda _: 0.5}, "many episodes cut off", "max_turn_tokens"),
    ({"episodes/cut_off": lambda _: 0.5, "stop/turn_limit": lambda _: 0.5}, "many episodes cut off", "max_turns"),
    ({"training/rollout_probs_diff_mean": lambda _: 0.04}, "trainer and generator disagree", "by 0.04"),
]


def test_an_older_sampler_may_disagree_with_the_trainer():
    stale = {"training/off_policy/trajectory_staleness_worst/max": lambda _: 1}
    assert not warnings_at(run(stale | {"training/rollout_probs_diff_mean": lambda _: 0.04}))


@pytest.mark.parametrize(("changes", "name", "words"), FAULTS)
def test_each_fault_gives_its_warning_alone(changes, name, words):
    warnings = warnings_at(run(changes))
    assert [*warnings] == [name] and words in warnings[name]


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"groups/tied": lambda step: 1 if step == 7 else 0.4},
        {"groups/tied": lambda _: 1, "critic/vf_loss": lambda _: 0.1},
        {"entropy/sampled": lambda _: 0, "reward/mean": lambda _: None},
        {"entropy/sampled": lambda step: 2 if step < 5 else 0.1, "accuracy": lambda step: min(step / 4, 1)},
        {"episodes/cut_off": lambda step: 0.8 / step},
        {"tool_calls/mean": lambda step: step / 100, "reward/mean": lambda _: 0},
    ],
)
def test_no_warning(changes):
    assert warning_spans(run(changes)) == []


@pytest.mark.parametrize(
    "curves",
    [
        {  # As measured in a run of the demo.
            "accuracy": [0.09, 0.63, 0.83, 0.97, 1, 1, 1, 1],
            "groups/tied": [0.5, 0.13, 0.25, 0.75, 1, 1, 1, 1],
            "entropy/sampled": [1.29, 0.45, 0.22, 0.01, 0.005, 0, 0.01, 0],
            "episodes/cut_off": [0.75, 0.3, 0.09, 0, 0, 0, 0, 0],
            "tool_calls/mean": [0.09, 0.67, 0.88, 1, 1, 1, 1, 1],
        },
        {  # Solved so late that the windows' means lag behind.
            "accuracy": [0.05, 0.05, 0.1, 0.15, 0.3, 0.65, 1, 1],
            "groups/tied": [0.6, 0.6, 0.5, 0.4, 0.3, 0.4, 1, 1],
            "entropy/sampled": [1.6, 1.4, 1, 0.6, 0.3, 0.1, 0.05, 0.03],
            "episodes/cut_off": [0.8, 0.8, 0.7, 0.25, 0.2, 0.1, 0, 0],
        },
    ],
)
def test_a_run_that_learns_in_a_few_steps_never_warns(curves):
    curves = curves | {"reward/mean": curves["accuracy"]}
    assert warning_spans(run({name: lambda step, y=y: y[step - 1] for name, y in curves.items()}, steps=8)) == []


def test_every_key_that_a_warning_names_is_valid(capsys):
    values = {
        "actor_rollout_ref.actor.entropy_coeff": 0.01,
        "actor_rollout_ref.actor.optim.lr": 1e-6,
        "actor_rollout_ref.rollout.n": 16,
        "agentic.loss.clip_high": 0.28,
        "agentic.max_turn_tokens": 24,
        "agentic.max_turns": 3,
        "agentic.selectors": "[{name: dynamic_sampling}]",
        "data.max_response_length": 96,
    }
    warnings = [warning for changes, _, _ in FAULTS for warning in warnings_at(run(changes)).items()]
    assert {name for name, _ in warnings} == set(_RULES)
    words = {word.rstrip(".,") for _, message in warnings for word in message.split()}
    keys = {word for word in words if re.search("[a-z][._][a-z]", word)} - {"dynamic_sampling"}
    overrides = [key if "=" in key else f"{key}={values[key]}" for key in keys]
    assert len(overrides) > len(values)
    assert main(["validate", "demo", "backend=cpu", *overrides]) == 0, capsys.readouterr().err


def test_groups_of_one_are_not_tied():
    assert "groups/tied" not in summarize([Group(Task("t", []), [Episode("0")])], [])


def test_a_span_ends_and_another_begins():
    lines = run({"episodes/cut_off": lambda step: 1 if step <= 4 else 0.4 if step >= 9 else 0})
    assert [(span.first, span.last) for span in warning_spans(lines)] == [(1, 5), (11, 12)]


def test_the_terminal_explains_once_and_remembers_the_steps_before_a_resume(tmp_path):
    folder, screen = RunFolder(tmp_path), io.StringIO()
    lines = run({"entropy/sampled": lambda step: 2 if step < 5 else 0.1})
    for line in lines[:11]:
        folder.add_metrics(line["step"], {name: value for name, value in line.items() if name != "step"})
    display = Display(folder, Console(file=screen, width=300))
    display.report("begin", {"step": 10, "total": 12})
    for line in lines[11:]:
        display.report("metrics", line)
    assert screen.getvalue().count("left  [entropy collapsing]") == 2
    assert screen.getvalue().count("Warning, entropy collapsing: Entropy a token has fallen from 2") == 1


def test_ctrl_c_says_where_the_same_command_would_go_on(tmp_path):
    def stopped():
        screen = io.StringIO()
        with pytest.raises(KeyboardInterrupt), Display(folder, Console(file=screen, width=300)).live():
            raise KeyboardInterrupt
        return screen.getvalue()

    folder = RunFolder(tmp_path)
    assert "starts again" in stopped()
    folder.checkpoint(50).mkdir(parents=True)
    folder.commit_checkpoint(Marker(50), keep=None)
    assert "resumes after step 50" in stopped()
