import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.kit.commands import parse
from verl_agentic.cli.main import main
from verl_agentic.errors import InfrastructureError, TrainingError

ROOT = Path(__file__).parents[2]


def test_validate_says_what_will_run(project, capsys):
    assert main(["validate", project.recipe({}), "method=rloo"]) == 0
    out = capsys.readouterr().out
    assert all(part in out for part in ("grpo(leave_one_out=True)", "echo(retries=1)", "10 training tasks", "cpu"))
    assert "agentic.columns.answer" not in out


def test_validate_says_when_it_found_no_answers(project, capsys):
    assert (
        main(["validate", project.recipe({"data": {"train_files": project.write("a.csv", "question,key\nq,1")}})]) == 0
    )
    assert "name their column in agentic.columns.answer" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [(["validate", "dr_gpro"], "dr_grpo"), (["plugins", "ppo_clp"], "ppo_clip")],
)
def test_a_mistake_is_exit_2_and_a_hint(arguments, hint, capsys):
    assert main(arguments) == 2
    assert f"Did you mean '{hint}'?" in capsys.readouterr().err


def test_options_may_come_among_the_overrides():
    parsed = parse(["validate", "demo", "a=1", "--yaml", "+b=2", "~c"])
    assert parsed.items() >= {"name": "demo", "overrides": ["a=1", "+b=2", "~c"], "as_yaml": True}.items()


def test_seeds_and_metrics_take_several_values():
    parsed = parse(["compare", "a", "b", "--seeds", "0", "1", "2", "c=1,2", "d", "--metrics", "x/y", "z", "~e"])
    assert (parsed["seeds"], parsed["metrics"]) == ([0, 1, 2], ["x/y", "z"])
    assert parsed["overrides"] == ["b", "c=1,2", "d", "~e"]


@pytest.mark.parametrize("option", ["--method", "--yam", "--[/bold]"])
def test_an_unknown_or_abbreviated_option_is_refused(option, capsys):
    assert main(["validate", "demo", option, "arpo"]) == 2
    assert f"No such option: {option}. A recipe's keys are written key=value" in capsys.readouterr().err


@pytest.mark.parametrize(("arguments", "status"), [("-h", 0), ("train -h", 0), ("", 2), ("trian", 2), ("train", 2)])
def test_help_and_incomplete_commands_show_the_usage(arguments, status, capsys):
    assert main(arguments.split()) == status
    assert "Usage: verl-agentic" in capsys.readouterr()[bool(status)]


@pytest.mark.parametrize(("words", "offered"), [("ex", "export-model export-sft"), ("eval demo --split t", "train")])
def test_a_shell_is_offered_completions(words, offered, monkeypatch, capsys):
    monkeypatch.setenv("_VERL_AGENTIC_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"verl-agentic {words}")
    monkeypatch.setenv("COMP_CWORD", str(len(words.split())))
    with pytest.raises(SystemExit, match="0"):
        main([])
    assert capsys.readouterr().out.split() == offered.split()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("eval demo --out --json", "'--out' requires an argument"),
        ("eval demo --base --checkpoint a", "only one of"),
        ("view runs --port 0 --out a.html", "only one of"),
        ("view runs --episodes-mb 5", "goes with --out"),
        ("view runs --out a.html --episodes-mb nan", "0 or more"),
        ("export-sft demo --out a.parquet ~agentic.tools.0", "name the episodes"),
    ],
)
def test_arguments_that_do_not_go_together_are_refused(arguments, cause, capsys):
    assert main(arguments.split()) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("error", "status", "printed"),
    [
        (InfrastructureError("the server gave no answer"), 1, "error: the server gave no answer\n"),
        (TrainingError("[/red] \x1b[2J\nTraceback"), 1, "error: [/red] \ufffd[2J\nTraceback\n"),
        (KeyboardInterrupt(), 130, ""),
    ],
)
def test_a_failure_is_an_exit_status_and_a_plain_message(error, status, printed, monkeypatch, capsys):
    def fail(name, overrides):
        raise error

    monkeypatch.setattr("verl_agentic.recipe.load.load_recipe", fail)
    assert main(["validate", "demo"]) == status
    assert capsys.readouterr().err == printed


def test_plugins_lists_and_explains(capsys):
    def output(*arguments):
        assert main(["plugins", *arguments]) == 0
        return capsys.readouterr().out

    (grpo,) = json.loads(output("grpo", "--json"))
    assert (grpo["kind"], grpo["package"], grpo["evidence"]) == ("advantage", "verl-agentic", "code")
    assert grpo["parameters"]["norm_by_std"]["default"] is True
    assert grpo["summary"] in output() and grpo["summary"] not in output("tool")
    assert "clip_c: float | null = 3.0\n      The dual clip" in output("ppo_clip")
    rloo = output("rloo")
    assert all(
        part in rloo for part in ("leave_one_out: true", "arXiv 2402.14740", "the authors' code", "norm_by_std: ")
    )
    assert [part["name"] for part in json.loads(output("dapo", "--json"))] == ["dynamic_sampling", "grpo", "ppo_clip"]
    assert "loss ppo_clip" in output("arpo")


@pytest.mark.slow
def test_the_installed_template_is_found_and_chosen_without_torch_ray_or_verl(project, tmp_path):
    source = shutil.copytree(ROOT / "plugins/template", tmp_path / "source")
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "--target", tmp_path / "site", source], check=True)
    script = """if True:
        import sys
        from verl_agentic.cli.main import main
        assert main(["plugins", "--json"]) == 0
        assert main(["validate", sys.argv[1], "agentic.rewards=[brevity]", "agentic.tools=[word_count]"]) == 0
        assert not {"torch", "ray", "verl", "transformers"} & sys.modules.keys()
    """
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    out = subprocess.check_output([sys.executable, "-c", script, project.recipe({})], env=environment, text=True)
    plugins, end = json.JSONDecoder().raw_decode(out)
    theirs = [(plugin["kind"], plugin["name"]) for plugin in plugins if plugin["package"] == "verl-agentic-template"]
    assert len(theirs) == 14 and {("tool", "word_count"), ("reward", "brevity")} <= set(theirs)
    assert "brevity" in out[end:]


def test_the_templates_plugins():
    from verl_agentic import Episode, Segment, Turn, import_file

    reward, tool = (
        import_file(ROOT / f"plugins/template/verl_agentic_template/{kind}.py") for kind in ("reward", "tool")
    )
    episodes = [Episode("a", [Turn(action=[Segment("action", [0] * tokens)])]) for tokens in (0, 4, 8)]
    assert [reward.Brevity(budget=4).verify(episode, None) for episode in episodes] == [1, 1, 0.5]
    assert tool.WordCount().run(" one two\nthree ") == "3"


def test_the_version_is_the_projects(capsys):
    assert main(["--version"]) == 0
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert capsys.readouterr().out == f"verl-agentic {version}\n"


@pytest.mark.slow
def test_listing_the_plugins_loads_no_library_that_only_runs_need():
    script = "import sys; from verl_agentic.cli.main import main; main(['plugins']); sys.exit(' '.join(sys.modules))"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr.split()
    assert "verl_agentic_methods" in loaded
    assert not {"hydra", "jinja2", "markdown_it", "omegaconf", "openai", "rich", "scipy"}.intersection(loaded)
