"""The methods from papers on agents that see, and the zoom tool."""

from functools import partial
from typing import ClassVar

import numpy as np
import pytest
from PIL import Image

from tests.kit.episodes import episode, turn
from tests.kit.mocks import teacher
from tests.kit.scripted import RIGHT, WRONG, ScriptedGenerator, byte_chat, grow_groups, in_order, play, right_if, task
from tests.kit.stages import Run, by_turn, run_of, shaped, step_of
from tests.tools.helpers import ForkAfterOneTurn, call_directly
from verl_agentic import CallError, Result, Task, Tool, as_image, open_image
from verl_agentic.recipe.load import load_recipe
from verl_agentic.recipe.recipe import load_chat
from verl_agentic.training.rows import rows_of
from verl_agentic.training.run import LocalWorkers
from verl_agentic_methods.roles.para_thinker import WorkerCredit
from verl_agentic_methods.roles.ui_copilot import Copilot
from verl_agentic_methods.tool_use.astra import AstraReward
from verl_agentic_methods.tools.zoom import Zoom


def prompt_of(turn):
    return byte_chat().decode(turn.prompt.ids)


def test_policy_rollout_trains_both_halves_as_if_neither_had_the_document():
    run = Run(right_if("Say five."), [task(document="Say five.")], strategy={"name": "policy_rollout"})
    (group,) = run.step()
    assert [np.sign(each.advantages[0]) for each in group.episodes] == [-1, -1, 1, 1]
    for as_sampled in (False, True):  # The old log-probabilities are taken on the second.
        assert not any("five" in byte_chat().decode(row.ids.tolist()) for row in rows_of([group], as_sampled))
    assert [each.replayed for each in group.episodes] == [False, False, True, True]
    assert (run.metrics["policy_rollout/accuracy_with"], run.metrics["policy_rollout/accuracy_without"]) == (1, 0)
    assert not any(each.accuracy for each in run.validate()[0].episodes)


def test_astra_plays_without_tools_only_in_its_second_phase():
    run = Run(right_if("Go"), strategy={"name": "astra", "switch_step": 1}, tools=[{"name": "calculator"}])
    sizes = [(len(group.episodes), len(group.counted)) for _ in range(2) for group in run.step()]
    assert sizes == [(4, 4), (8, 4)]


@pytest.mark.parametrize(("unaided", "right", "lead"), [(None, 0, 0.02), (1, 0, -0.28), (0, 1, 0.32), (1, 1, 0.02)])
def test_what_astra_pays_for_a_call(unaided, right, lead):
    episodes = [episode(right, turn(results=[Result("found")])), episode(right)]
    if unaided is not None:
        episodes.append(probe := episode(unaided))
        probe.counted, probe.labels = False, {"path": "tool_free"}
    called, answered = shaped(AstraReward(), episodes)
    assert called - answered == pytest.approx(lead)


def test_para_thinkers_workers_are_apart_and_a_dissenter_loses():
    said = [f"w{number} {RIGHT if number else WRONG}" for number in range(3)]
    played = play(in_order("plan", *said, RIGHT), agent={"name": "para_thinker", "workers": 3}, max_turns=5)
    _, *workers, summariser = played.turns
    assert all("plan" in prompt_of(each) and "w0" not in prompt_of(each) for each in workers)
    assert all(text in prompt_of(summariser) for text in said) and played.answer == "5"
    assert np.sign(by_turn(WorkerCredit(), [played])).tolist() == [0, -1, 1, 1, 0]


def test_workers_with_slices_get_no_vote():
    agent = {"name": "para_thinker", "workers": 2, "split": "parts"}
    played = play(in_order("plan", *[RIGHT] * 3), agent=agent, tasks=[task(context="ab cd ef gh")], max_turns=4)
    assert "ab cd" in prompt_of(played.turns[1]) and "cd" not in prompt_of(played.turns[2])
    assert not by_turn(WorkerCredit(), [played]).any()


class Tap(Tool):
    name = "tap"
    taps: ClassVar[list] = []

    async def run(self, what: str) -> str:
        self.taps.append(what)
        return f"Screen {what}"


def copilot(reply):
    return Copilot(copilot=teacher(reply))


def test_the_copilot_recalls_what_the_context_has_dropped_and_a_fork_only_its_own_past():
    first = "<think>The code is 4711.</think><summary>Read it.</summary><tap>a</tap>"
    turns = [
        first,
        "<think>Then 0815.</think><tap>b</tap>",
        "<recall>Code?</recall>",
        RIGHT,
        "<recall>?</recall>",
        RIGHT,
    ]
    agent = copilot(lambda text: " ".join(code for code in ("4711", "0815") if code in text))
    (group,) = grow_groups(in_order(*turns), agent=agent, tools=[Tap()], strategy=ForkAfterOneTurn())
    whole, fork = group.episodes
    asking, answering = map(prompt_of, whole.turns[2:])
    assert "4711" not in asking and "1. Read it." in asking and "Screen a" not in asking
    assert "Screen b\n\n4711 0815" in answering
    assert fork.turns[1].results[0].text == "4711"


@pytest.mark.slow
def test_the_copilots_code_runs_in_the_sandbox():
    played = play(in_order("<calculate>Sum?</calculate>", RIGHT), agent=copilot("```python\nprint(2 + 3)\n```"))
    assert played.turns[0].results[0].text == "5"


@pytest.mark.parametrize(("said", "reward"), [("<recall>?</recall>", 1.0), ("<tap>a</tap>", 0.1)])
def test_a_one_turn_task_runs_nothing_and_pays_for_the_choice(said, reward):
    Tap.taps.clear()
    keys = {"tasks": [task(history=["Opened mail."], expected_call="recall")], "rewards": [{"name": "ui_copilot"}]}
    played = play(in_order(f"<summary>s</summary>{said}"), agent=copilot("?"), tools=[Tap()], **keys)
    assert (played.reward, Tap.taps) == (reward, []) and "1. Opened mail." in prompt_of(*played.turns)


@pytest.mark.parametrize(("scale", "box"), [(None, (30, 0, 99, 10)), (1000, (750, 0, 1000, 500))])
def test_zoom_enlarges_a_part_of_the_tasks_image(scale, box):
    (picture := Image.new("RGB", (40, 20), "blue")).paste("red", (25, 0, 40, 15))
    pictured = Task("t", [{"role": "user", "content": "?", "images": [as_image(picture)]}])
    arguments = dict(zip(("left", "top", "right", "bottom"), box, strict=True))
    (result,) = call_directly(Zoom(scale=scale, size=64), "zoom", arguments, task=pictured)
    assert open_image(as_image(*result.images)).getcolors() == [(64 * 64, (255, 0, 0))]
    with pytest.raises(CallError, match="the box is empty"):
        call_directly(Zoom(scale=scale), "zoom", arguments | {"right": 0}, task=pictured)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["craft_gui", "bepa", "replay_arpo"])
def test_the_methods_for_phones_train_on_screenshots(method, model_of):
    keys = [f"method={method}", f"actor_rollout_ref.model.path={model_of('idefics3')}", "data.train_batch_size=2"]
    keys += ["data.mm_processor_kwargs.size.longest_edge=16", "data.mm_processor_kwargs.max_image_size.longest_edge=16"]
    keys += ["agentic.rewards.craft_gui.judge_weight=0"] * (method == "craft_gui")
    recipe = load_recipe("screenshots", [*keys, "data.max_prompt_length=1024", "agentic.max_turn_tokens=64"])
    chat, own = load_chat(recipe.config), recipe.train_tasks[0]
    left, top, *_ = own.extra["reference_actions"][0]["box"]

    def script(text, rng):
        tap = f'<tap>{{"x": {left + rng.choice([1, 50])}, "y": {top + 1}}}</tap>'
        return f"<answer>{own.answer}</answer>" if "earlier image" in text else tap

    with LocalWorkers(recipe, chat) as workers:
        run = run_of(recipe, partial(workers.grow, ScriptedGenerator(script, chat)), [own])
        _, (group,), _ = step_of(run)
    rows = rows_of([group])
    assert all(len(row.images) == 1 for row in rows) and len({row.images for row in rows}) == 2
    hit, missed = (function(group.counted, key=lambda each: each.accuracy) for function in (max, min))
    assert hit.advantages.min() > 0 > missed.advantages.max()
