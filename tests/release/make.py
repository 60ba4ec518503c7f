"""Writes this release's folder: `project/` after a user has run every command that stores something in it.

Run it just before a release, as `python -m tests.release.make`. A released folder must never change.
"""

import argparse
import contextlib
import io
import json
import os
import shutil
import socket
import sys
import tempfile
import tomllib
from pathlib import Path

import numpy as np
import pyarrow.parquet

from tests.kit.tiny import save_tiny_model
from tests.release.helpers import HERE, RUN, ScriptedRun, contents, stateful
from verl_agentic import Call, Episode, Group, Parent, Result, Segment, StopReason, Task, Turn
from verl_agentic.cli.main import main
from verl_agentic.data import write_tasks
from verl_agentic.runs.episodes import write_groups
from verl_agentic.runs.marker import Marker, write_marker

ROOT = HERE.parents[1]
SMALL = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def make(folder):
    with tempfile.TemporaryDirectory() as scratch:
        project = shutil.copytree(HERE / "project", Path(scratch, "project").resolve())
        with contextlib.chdir(project):
            write_inputs()
            write_states(project)
            run_commands()
            write_groups("unusual.jsonl", [unusual_group()], step=1)
        (project / "contents.json").write_text(json.dumps(contents(project), separators=(",", ":")))
        remove_traces(project, stand_in=f"/verl-agentic-{folder.name}")
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(project, folder)


def write_inputs():
    save_tiny_model("model", tie_word_embeddings=True, max_position_embeddings=2048, **SMALL)
    prompts = ([{"role": "user", "content": f"Round {number}"}] for number in range(6))
    extra = {"reference_actions": ["A", "a"]}
    write_tasks("tasks.parquet", [Task(str(number), prompt, "n", extra=extra) for number, prompt in enumerate(prompts)])


def write_states(project):
    for name in stateful(project):
        run = ScriptedRun(project, name)
        states = run.states_after([1, 2], {})
        assert states[name], f"{name} has no state under its overrides in stateful.yaml"
        write_marker(project / "states" / name, Marker(2, states, untrained_tasks=run.tasks[:2]))


def run_commands():
    def command(line):
        print(f"verl-agentic {line}", flush=True)
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            assert main(line.split()) == 0, printed.getvalue()
        return printed.getvalue()

    command("train full.yaml")
    Path("eval.json").write_text(command("eval full.yaml --samples 2 --json --out eval.jsonl"))
    command(f"export-sft full.yaml {RUN} eval.jsonl --out sft.parquet")
    command("export-model full.yaml --out exported")
    for name in ("phased", "team"):
        command(f"train {name}.yaml")
        command(f"export-model {name}.yaml --out exported_{name}")
    command("compare game.yaml method=grpo,rloo trainer.total_training_steps=1 trainer.save_freq=-1 --seeds 0 1")


def unusual_group():
    """It sets the fields that the game leaves at their defaults."""
    routes = {"routes": np.array([[1, 2], [3, 4]], dtype=np.uint8)}
    turn = Turn(
        prompt=Segment("prompt", [1, 2], images=["cat.png"]),
        trained_prompt=Segment("prompt", [1]),
        context=[{"role": "user", "content": "Look."}],
        action=[Segment("action", [3, 4], [-0.5, -0.25], [1.5, 0.75], weight_version=3, extras=routes)],
        observation=Segment("observation", [5, 6]),
        reply=[{"role": "tool", "content": "Late."}],
        calls=[Call("look", {"at": [1]}, error="unclosed")],
        results=[Result("Late.", "timeout", reward=-1.0, done=True, state="after", truncated=True)],
        state="before",
        reward=-1.0,
        role="helper",
        predicted_positions=(1,),
        offered_tools=[{"type": "function", "function": {"name": "look"}}],
        note="Be quick.",
    )
    kept = Episode("0.0", [turn], Parent("0", 1), stop=StopReason.ENVIRONMENT, arrays={"advantages": 0.5})
    kept.counted, kept.trained, kept.train_from, kept.replayed = False, False, 1, True
    failed = Episode("1", labels={"failure": "the server is down"}, stop=StopReason.FAILURE)
    return Group(
        Task("sight/train/1", turn.context, ["a", "b"], "sight", {"level": {"hard": True}}), [kept], 2, [failed]
    )


def remove_traces(project, stand_in):
    """Leaves nothing of this machine. To a test, the project has then come from a path that doesn't exist here."""
    for file in [*project.rglob("train.log"), *project.rglob(".lock"), *project.rglob("*.pyc")]:
        file.unlink()
    traces = [str(project.parent), str(ROOT), sys.prefix, sys.base_prefix, f"{Path.home()}/", socket.gethostname()]
    for file in filter(Path.is_file, project.rglob("*")):
        if file.suffix in (".yaml", ".json"):
            file.write_bytes(file.read_bytes().replace(bytes(project), stand_in.encode()))
        is_compressed = file.suffix == ".parquet"
        data = str(pyarrow.parquet.read_table(file).to_pylist()).encode() if is_compressed else file.read_bytes()
        # A short host name would be found by chance.
        found = [trace for trace in traces if len(trace) > 5 and os.fsencode(trace) in data]
        assert not found, f"{file.relative_to(project)} holds {found}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.release.make", description=__doc__)
    parser.add_argument("--overwrite", action="store_true", help="replace the folder, if it is not yet released")
    overwrite = parser.parse_args().overwrite
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    target = HERE / version.removesuffix(".0")
    if target.exists() and not overwrite:
        parser.error(f"{target} exists. Raise the version in pyproject.toml or, before its release, add --overwrite")
    make(target)
    print(f"Wrote {target}.")
