"""All that each release stored still opens, whole. test_resume.py trains it further."""

import dataclasses
import json
import pickletools
import re
import zipfile
from pathlib import Path
from statistics import fmean

import pyarrow.parquet
import pytest

from tests.kit.quick_recipes import quick_interpolations  # noqa: F401
from tests.release.helpers import CHECKPOINT, HERE, RELEASES, RUN, ScriptedRun, contents, described, stateful
from verl_agentic import InputError, Plugin, Task, episode
from verl_agentic.cli.main import main
from verl_agentic.plugin.registry import Registry
from verl_agentic.runs import episodes, marker
from verl_agentic.runs.episodes import read_groups
from verl_agentic.runs.folder import RunFolder
from verl_agentic.runs.marker import read_marker
from verl_agentic.viewer.run import open_runs

RECIPE = str(RUN / "recipe.yaml")


def assert_keeps(now, then, where="it"):
    """Every value is as it was. A later release may have added keys."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert key in now, f"{where} has lost {key}"
            assert_keeps(now[key], value, f"{where}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for index, value in enumerate(then):
            assert_keeps(now[index], value, f"{where}.{index}")
    else:
        assert now == then, where


def read_json(path):
    return json.loads(Path(path).read_text())


def test_episodes_and_a_users_state_have_the_values_that_they_had(project):
    assert_keeps(contents(project), read_json("contents.json"))


def test_the_run_tells_the_game_that_was_played(project):
    folder = RunFolder(RUN)
    assert [line["step"] for line in folder.read_metrics()] == [0, 1, 2] and folder.checkpoint_steps() == [2]
    for line in folder.read_metrics()[1:]:
        groups = list(read_groups(folder.episode_file(line["step"], validating=False)))
        played = [each for group in groups for each in group.episodes]
        assert line["reward/mean"] == pytest.approx(fmean(each.total_reward for each in played))
        assert [each.accuracy for each in played] == ["a" <= (each.answer or "") < "n" for each in played]
        for tossing, free, at_turn, at_token in (group.episodes for group in groups):
            first = tossing.turns[0]
            assert (first.calls[0].arguments, first.results[0].text) == ({"letter": "A"}, "heads")
            assert (at_turn.parent.id, at_turn.parent.tokens) == (tossing.id, len("A[heads]"))
            assert (at_token.parent.id, at_token.parent.tokens) == (free.id, 3)
            assert at_turn.turns[0].observation is first.observation


def test_the_viewer_shows_it(project, capsys):
    runs, (first, *_) = open_runs([str(RUN)]), read_json("contents.json")["train-000002.jsonl"]
    overview, tree = runs[0].overview(), runs[0].tree("train", 2, 0)
    assert overview["episodes"] == {"train": [1, 2], "eval": [0, 2]} and overview["about"]["strategy"] == "branches"
    assert overview["metrics"]["episodes/forked"] == [None, 0.5, 0.5]
    for shown, stored in zip(tree["episodes"], first["episodes"], strict=True):
        credit = [value for turn in shown["turns"] for value in turn["advantage"] if value is not None]
        assert credit == pytest.approx(stored["arrays"]["advantages"]["values"], rel=1e-5)
    assert tree["episodes"][0]["turns"][0]["tokens"] == ["A"]
    assert main(["view", "runs", "--out", "all.html"]) == 0 and capsys.readouterr().out == "Wrote all.html.\n"


@pytest.mark.slow
def test_its_episodes_export_to_the_same_rows_and_its_rows_are_served(project):
    from omegaconf import OmegaConf
    from transformers import AutoTokenizer

    from verl_agentic.adapter.sft import EpisodeDataset

    def dataset(file):
        config = OmegaConf.create({"pad_mode": "no_padding"})
        return EpisodeDataset(file, AutoTokenizer.from_pretrained("model"), config)

    assert main(["export-sft", RECIPE, str(RUN), "eval.jsonl", "--out", "again.parquet"]) == 0
    now, then = (pyarrow.parquet.read_table(f"{name}.parquet").drop_columns("version") for name in ("again", "sft"))
    assert_keeps(now.to_pylist(), then.to_pylist())
    assert [row["loss_mask"].tolist() for row in dataset("sft.parquet")] == then["loss_mask"].to_pylist()
    pyarrow.parquet.write_table(then.append_column("version", [[99] * len(then)]), "later.parquet")
    with pytest.raises(InputError, match="version 99 needs a newer"):
        dataset("later.parquet")


@pytest.mark.slow
def test_its_checkpoint_exports_to_the_same_model_and_both_are_evaluated_with_their_state(project):
    from safetensors.torch import load_file

    assert main(["export-model", RECIPE, "--out", "again"]) == 0
    now, then, base = (load_file(f"{name}/model.safetensors") for name in ("again", "exported", "model"))
    assert all(now[name].equal(weight) and not base[name].equal(weight) for name, weight in then.items())
    played = []
    for source in ([], ["--checkpoint", "exported"]):
        assert main(["eval", RECIPE, "agentic.validation.guides=true", *source, "--out", "now.jsonl"]) == 0
        assert json.loads(Path("now.jsonl").read_text().splitlines()[0])["step"] == 2
        played.append(next(read_groups("now.jsonl")).episodes[0])
    assert played[0].labels["steps_seen"] == played[1].labels["steps_seen"] == [1, 2]
    assert played[0].turns[0].logprobs == pytest.approx(played[1].turns[0].logprobs, abs=1e-4)


@pytest.mark.slow
def test_its_comparison_is_finished_and_gives_the_same_numbers(project, monkeypatch):
    monkeypatch.setattr("verl_agentic.comparison.running.launch", lambda *_: pytest.fail("it trained again"))
    monkeypatch.setattr("signal.signal", lambda *_: None)
    stored = read_json(results := Path("runs/compare-game/results.json"))
    results.unlink()
    arguments = "game.yaml method=grpo,rloo trainer.total_training_steps=1 trainer.save_freq=-1 --seeds 0 1"
    assert main(["compare", *arguments.split()]) == 0
    assert main(["compare", "runs/compare-game", "--out", "finished"]) == 0
    for file in (results, "finished/results.json"):
        for now, then in zip(read_json(file)["variants"], stored["variants"], strict=True):
            assert_keeps(now, {key: then[key] for key in ("name", "budget")})
            for metric, score in then["metrics"].items():
                assert now["metrics"][metric]["seeds"] == score["seeds"]
                assert now["metrics"][metric]["high"] == pytest.approx(score["high"])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["phased", "team"])
def test_its_runs_of_phases_and_of_two_models_may_go_on_and_export_the_same_weights(project, name, monkeypatch):
    from safetensors.torch import load_file

    if not Path(f"{name}.yaml").exists():
        pytest.skip("this release had no such runs")
    launched = []
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("verl_agentic.adapter.launch.supervisor.launch", lambda recipes, *_: launched.extend(recipes))
    assert main(["train", f"runs/{name}"]) == 0
    (recipe,) = launched
    assert recipe.checkpoint_to_resume()
    assert main(["export-model", f"runs/{name}", "--out", "again"]) == 0
    files = list(Path(f"exported_{name}").rglob("*.safetensors"))
    assert len(files) == 1 + len(recipe.models)
    for file in files:
        now = load_file(Path("again", *file.parts[1:]))
        assert all(now[key].equal(weight) for key, weight in load_file(file).items())


def layout(value, path=""):
    """The paths to a state's values. Keys that are data, such as a task's id, have a digit or a slash, and become *."""
    if isinstance(value, dict):
        items = [(key if re.fullmatch("[a-z_]+", str(key)) else "*", item) for key, item in value.items()]
    else:
        items = [("*", item) for item in value] if isinstance(value, list | tuple) else []
    return {path}.union(*(layout(item, f"{path}/{key}") for key, item in items))


@pytest.mark.slow
def test_each_bundled_plugin_goes_on_from_its_state(project, subtests):
    """A key that a plugin no longer reads would be carried along, beside those that today's code writes."""
    for name in stateful(project):
        with subtests.test(name):
            run, saved = ScriptedRun(project, name), read_marker(project / "states" / name)
            assert saved.step == 2 and list(saved.untrained_tasks) == run.tasks[:2]
            resumed, afresh = run.states_after([3], saved.states)[name], run.states_after([3], {})[name]
            assert layout(resumed) <= layout(run.states_after([1, 2, 3], {})[name])
            assert described(resumed) != described(afresh)


def test_every_bundled_plugin_with_state_is_in_the_project():
    only_log = {"actguide", "agent_rlvr", "meta_plan", "retroformer"}
    only_log |= {"best_of_group", "opponent_pool", "policy_rollout", "tau_break"}
    hooks = ("after_step", "after_validation")
    bundled = [entry.plugin for entry in Registry() if entry.plugin.__module__.startswith("verl_agentic_methods.")]
    writers = {each.name for each in bundled for hook in hooks if getattr(each, hook) is not getattr(Plugin, hook)}
    writers |= {each.name for each in bundled if each.kind == "searcher"}
    never_triggered = {"harmony_guard"}  # The project's random model finds no call risky.
    assert writers - only_log - never_triggered == set(stateful(HERE / "project"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "commands"),
    [
        (RUN / "run.json", [f"view {RUN} --out a.html", "train full.yaml", f"validate {RECIPE}", f"compare {RUN}"]),
        (RUN / "run.json", [f"export-sft game.yaml {RUN} --out a.parquet", "export-model full.yaml --out a"]),
        (CHECKPOINT / "agentic.json", ["eval full.yaml"]),
        ("eval.jsonl", ["export-sft game.yaml eval.jsonl --out a.parquet"]),
        ("runs/compare-game/comparison.json", ["compare game.yaml"]),
        ("skills.json", ["validate full.yaml"]),
    ],
    ids=str,
)
def test_a_later_version_is_refused_as_such(project, capsys, monkeypatch, file, commands):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    Path(file).write_text('{"version": 99}')
    for command in commands:
        assert main(command.split()) == 2
        assert re.search(f"{Path(file).name}.*version.* 99.* reads", capsys.readouterr().err), command
    assert Path(file).read_text() == '{"version": 99}'


def test_a_change_of_the_stored_fields_raises_the_version():
    def fields_in(value):
        if isinstance(value, dict):
            own = {(value["class"], name) for name in value if name != "class"} if "class" in value else set()
            return own | fields_in(list(value.values()))
        return set().union(*map(fields_in, value)) if isinstance(value, list) else set()

    latest = RELEASES[-1]
    stored = fields_in(read_json(latest / "contents.json")["unusual.jsonl"])
    classes = [kind for kind in vars(episode).values() if isinstance(kind, type) and dataclasses.is_dataclass(kind)]
    classes.remove(episode.Routing)  # No file keeps one.
    changed = stored ^ {(kind.__name__, field.name) for kind in classes for field in dataclasses.fields(kind)}
    assert not changed or read_json(latest / "unusual.jsonl")["version"] < episodes.VERSION, changed
    if any(name == Task.__name__ for name, _ in changed):
        assert read_json(latest / CHECKPOINT / "agentic.json")["version"] < marker.VERSION


def test_nothing_stored_names_a_module_of_ours_or_a_path_of_the_machine_that_made_it(project):
    """A pickled class or a module's name would keep that module from ever being moved."""
    for file in filter(Path.is_file, project.rglob("*")):
        if file.suffix == ".pt":
            archive = zipfile.ZipFile(file)
            (pickled,) = (archive.read(name) for name in archive.namelist() if name.endswith("data.pkl"))
            text = " ".join(argument for _, argument, _ in pickletools.genops(pickled) if isinstance(argument, str))
        else:
            text = "" if file.suffix in (".py", ".pyc") else file.read_text("latin-1")
        # verl's own config names a file under /tmp/ray.
        assert re.findall(r"verl_agentic\S*|/(?:home|root|Users|var|tmp(?!/ray/))/\S+", text) == [], file
