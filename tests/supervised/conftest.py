import json

import pytest
import yaml

from tests.kit.quick_recipes import offline, quick_interpolations  # noqa: F401
from verl_agentic.recipe.load import load_recipe
from verl_agentic.supervised.demonstrations import plan_phases


def calling(*expressions, content=None):
    functions = [{"name": "calculator", "arguments": json.dumps({"expression": each})} for each in expressions]
    calls = [{"id": f"c{index}", "type": "function", "function": each} for index, each in enumerate(functions)]
    return {"role": "assistant", "content": content, "tool_calls": calls}


def conversation(a=2, b=3):
    return [
        {"role": "user", "content": f"Add {a} and {b}."},
        calling(f"{a}+{b}"),
        {"role": "tool", "tool_call_id": "c0", "content": str(a + b)},
        {"role": "assistant", "content": str(a + b)},
    ]


class Project:
    """A folder with a recipe that imitates six conversations and then runs RL. The working directory is elsewhere."""

    def __init__(self, folder, model):
        self.folder, self.model = folder, str(model)
        self.write("shown.jsonl", [{"messages": conversation(a, 10 * a)} for a in range(6)])
        self.write("train.jsonl", [{"question": f"Add {a} and 1.", "answer": str(a + 1)} for a in range(8)])
        self.write("val.jsonl", [{"question": "Add 7 and 7.", "answer": "14"}])

    def write(self, name, rows):
        (file := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(rows if isinstance(rows, str) else "".join(f"{json.dumps(row)}\n" for row in rows))
        return str(file)

    def recipe(self, phases=({"name": "warm", "demonstrations": "shown.jsonl"}, {"name": "rl"})):
        keys = {
            "defaults": [{"backend": "cpu"}, "_self_"],
            "actor_rollout_ref": {"model": {"path": self.model}},
            "data": {"train_files": "train.jsonl", "val_files": "val.jsonl", "train_batch_size": 4},
            "trainer": {"total_training_steps": 3},
            "agentic": {
                "run_dir": str(self.folder / "run"),
                "tools": [{"name": "calculator"}],
                "tool_manager": {"name": "tags", "describe": False},
                "rewards": [{"name": "exact_match"}],
                "phases": list(phases),
            },
        }
        return self.write("recipe.yaml", yaml.safe_dump(keys))

    def plan(self, *overrides, **keys):
        return plan_phases(load_recipe(self.recipe(**keys), overrides))


@pytest.fixture
def project(tmp_path, monkeypatch, tiny_model_path):
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")
    return Project(tmp_path / "project", tiny_model_path)
