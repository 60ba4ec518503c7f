"""The warnings."""

import io

import pytest
from rich.console import Console

from verl_agentic import Episode, Group, Task
from verl_agentic.runs.display import Display
from verl_agentic.runs.folder import RunFolder
from verl_agentic.runs.health import spells, warnings_at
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


@pytest.mark.parametrize(
    ("changes", "name", "words"),
    [
        ({"groups/tied": lambda _: 0.9}, "most groups tied", "90% of the groups"),
        ({"groups/tied": lambda _: 1, "accuracy": lambda _: 0}, "most groups tied", "easier tasks"),
        (
            {"groups/tied": lambda _: 1, "accuracy": lambda _: 0, "episodes/failed": lambda _: 5},
            "most groups tied",
            "some episodes fail",
        ),
        ({"groups/tied": lambda _: 1, "accuracy": lambda _: 1}, "most groups tied", "solved"),
        ({"entropy/sampled": lambda step: 2 if step < 5 else 0.1}, "entropy collapsing", "from 2 to 0.1"),
        ({"reward/mean": lambda _: -0.5}, "calls rising, reward not", "from 1.15 to 2.10"),
        ({"reward/mean": lambda step: min(step, 3)}, "calls rising, reward not", "from 3.00 to 3.00"),
        ({"episodes/cut_off": lambda _: 0.5, "stop/length": lambda _: 0.5}, "many episodes cut off", "max_turn_tokens"),
        ({"episodes/cut_off": lambda _: 0.5, "stop/turn_limit": lambda _: 0.5}, "many episodes cut off", "max_turns"),
        ({"training/rollout_probs_diff_mean": lambda _: 0.04}, "trainer and generator disagree", "by 0.04"),
    ],
)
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
    assert spells(run(changes)) == []


def test_groups_of_one_are_not_tied():
    assert "groups/tied" not in summarize([Group(Task("t", []), [Episode("0")])], [])


def test_a_spell_ends_and_another_begins():
    lines = run({"episodes/cut_off": lambda step: 1 if step <= 4 else 0.4 if step >= 9 else 0})
    assert [(spell.first, spell.last) for spell in spells(lines)] == [(1, 6), (11, 12)]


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
    assert screen.getvalue().count("Warning, entropy collapsing: Entropy has fallen from 2 to 0.1") == 1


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
