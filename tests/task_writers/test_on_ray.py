"""Through the real command: a loaded actor plays tasks that were made during the run, and a resume draws them again."""

import json
import os

import pytest

from tests.end_to_end.runs import Run
from tests.end_to_end.switches import HERE
from verl_agentic.data import read_tasks
from verl_agentic.runs.episodes import read_groups
from verl_agentic.runs.marker import MARKER

MAKER = """
from verl_agentic import Selector, Task

class Maker(Selector):
    name = "maker"

    def before_training(self, state, context):
        self.after_step(state, [], context)

    def after_step(self, state, groups, context):
        texts = [f"roll {context.rng(len(groups), n).getrandbits(30)}" for n in range(3)] + ["Play A!", "x " * 600]
        context.add_tasks(self, [Task("", [{"role": "user", "content": text}]) for text in texts])
"""


@pytest.mark.slow
@pytest.mark.skipif(os.environ.get("METHODS") != "all", reason="it takes minutes. Run `make test-methods`")
def test_a_run_without_a_training_file_resumes_with_the_same_tasks(tmp_path, tiny_model_path):
    (tmp_path / "maker.py").write_text(MAKER)
    files = [HERE.parent / "toy.py", HERE / "scripted_sides.py", tmp_path / "maker.py"]
    settings = [
        *("method=meta_plan", f"agentic.agent.executor={tiny_model_path}", "agentic.agent.runs=1"),
        *("agentic.agent.actor_max_tokens=2", "agentic.max_turns=2", "agentic.rewards.0.name=heeded"),
        *(f"agentic.plugins={json.dumps(list(map(str, files)))}", "agentic.selectors=[{name: maker}]"),
        *("data.train_files=[]", "trainer.save_freq=1", "trainer.total_training_steps=3"),
        "trainer.max_actor_ckpt_to_keep=3",
    ]
    run = Run(tmp_path / "run", tiny_model_path, *settings).finish()
    made = read_tasks(run.folder.made_tasks / "maker.jsonl")
    assert len(made) == 12 and all(task.prompt[0]["content"].startswith("roll") for task in made)
    last = run.metrics[-1]
    assert (last["tasks/rejected/held_out"], last["tasks/rejected/invalid"]) == (1, 1) and last["actor/grad_norm"] > 0
    assert "eval/meta_plan/unplanned_accuracy" in last
    assert [episode.turns[0].role for episode in run.groups(3)[0].episodes] == ["planner", "actor"] * 4

    for step in (2, 3):  # As if it had been killed before they were complete.
        (run.folder.checkpoint(step) / MARKER).unlink()
    run.finish()
    for step in (2, 3):
        earlier = read_groups(run.folder.earlier / "1" / "episodes" / f"train-{step:06}.jsonl")
        assert [group.task for group in run.groups(step)] == [group.task for group in earlier]
    assert read_tasks(run.folder.made_tasks / "maker.jsonl") == made
