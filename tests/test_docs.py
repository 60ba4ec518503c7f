"""The code on every page of the manual runs or validates, and its links and paths lead somewhere."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import yaml

from tests.kit.commands import parse
from tests.kit.manual import PAGES, ROOT, blocks, inline, markdown, our_commands, shell_commands
from tests.kit.quick_recipes import offline, quick_interpolations  # noqa: F401
from tests.kit.reading import texts
from tests.kit.scripted import TASK, grow_groups, in_order, play
from tests.kit.stages import score
from tests.kit.tiny import SMOL
from tests.tools.test_verl_tools import CONFIG
from verl_agentic import Context, Plugin, SideModel, import_file
from verl_agentic.cli.main import main
from verl_agentic.comparison.plan import read_variants
from verl_agentic.conformance import check_plugin
from verl_agentic.data import read_tasks, write_tasks
from verl_agentic.recipe.load import load_recipe
from verl_agentic.recipe.recipe import KEYS
from verl_agentic.rollout.config import EnvironmentKeys

pytestmark = pytest.mark.slow
every_page = pytest.mark.parametrize("page", PAGES)

WITH_A_RECIPE = ("train", "validate", "eval", "compare")
WITH_A_SIDE_MODEL = ("similar", "top_tokens", "cross_entropy")
"""These examples are run at the end of this file, and in tests/teachers."""

TASK_ROW = {"question": "2 + 3?", "answer": "5"}
READERS_RECIPE = {
    "actor_rollout_ref": {"model": {"path": SMOL}},
    "data": {"train_files": "train.jsonl", "train_batch_size": 4},
    "agentic": {"tool_manager": "tags", "rewards": ["exact_match"]},
}
READERS_FUNCTIONS = """
def solve(question, base_url, api_key): ...
def compute_score(data_source, solution_str, ground_truth, extra_info, **kwargs): return 1
"""


@pytest.fixture
def reader(page, tmp_path, monkeypatch):
    """Works in a folder with the files that the page names. Each Python file there holds the page's Python."""
    monkeypatch.chdir(tmp_path)
    tasks = f"{json.dumps(TASK_ROW | {'contents': 'A corpus has this column.', 'brief': 'A user has this.'})}\n" * 8
    python = "\n".join([*blocks(page, "python"), READERS_FUNCTIONS])
    by_suffix = {"jsonl": tasks, "txt": tasks, "py": python, "yaml": yaml.safe_dump(READERS_RECIPE)}
    named = re.findall(rf"[\s=\[](\w+)\.({'|'.join(by_suffix)})\b", (ROOT / page).read_text("utf-8"))
    for stem, suffix in [*named, ("train", "jsonl"), ("page", "py"), ("readers", "yaml")]:
        Path(f"{stem}.{suffix}").write_text(by_suffix[suffix], "utf-8")
    Path("recipes").mkdir()
    Path("skills.json").write_bytes((ROOT / "recipes/data/skills.json").read_bytes())
    Path("tool_config.yaml").write_text(CONFIG)
    if ".parquet" in "".join(blocks(page, "sh")):
        write_tasks("train.parquet", read_tasks("train.jsonl") * 8)
    for name, text in zip(["train.csv", "test.csv"], blocks(page, "csv"), strict=False):
        Path(name).write_text(text)
    for block in blocks(page, "console"):
        for name, text in re.findall(r"^\$ cat (\S+)\n([^$]*)", block, re.MULTILINE):
            Path(name).write_text(text)


def having(find):
    return pytest.mark.parametrize("page", [page for page in PAGES if find(page)])


@every_page
def test_each_block_is_in_a_language_that_is_checked_here(page):
    languages = {token.info for token in markdown(page) if token.type in ("fence", "code_block")}
    assert languages <= {"python", "yaml", "json", "csv", "sh", "console", "text"}
    for block in blocks(page, "json"):
        assert json.loads(block)


@having(lambda page: blocks(page, "python"))
def test_python_runs_and_its_plugins_conform(page, reader):
    module = import_file("page.py")
    classes = [value for value in vars(module).values() if getattr(value, "__module__", None) == module.__name__]
    for plugin in classes:
        if isinstance(plugin, type) and issubclass(plugin, Plugin) and plugin.name not in WITH_A_SIDE_MODEL:
            check_plugin(plugin())


@having(lambda page: blocks(page, "yaml"))
def test_recipes_validate(page, reader):
    for block in blocks(page, "yaml"):
        keys = yaml.safe_load(block)
        keys = {"agentic": keys} if keys.keys() <= KEYS.keys() else keys
        if "example" in keys:
            Path("method").mkdir()
            Path("method/shown.yaml").write_text(block)
            load_recipe("readers.yaml", ["method=shown"])
            continue
        # Environments bring their own task files, and a backend's keys are read on that backend alone.
        overrides = ["~data.train_files"] if "environments" in keys.get("agentic", ()) else []
        overrides += [f"backend={backend}" for backend in keys.get("on_backend", ())]
        if "columns" in keys.get("agentic", ()):
            rows = ({"key": key, "extra_info": TASK_ROW, "answers": {"text": "5"}} for key in range(8))
            Path("train.jsonl").write_text("\n".join(map(json.dumps, rows)))
        if "hidden_tests" in block:
            Path("train.jsonl").write_text("\n".join(blocks(page, "json") * 8))
        Path("shown.yaml").write_text(yaml.safe_dump({"defaults": ["readers", "_self_"]} | keys))
        load_recipe("shown.yaml", overrides)


@having(our_commands)
def test_our_commands_parse(page):
    for arguments in our_commands(page):
        assert parse(arguments)


@having(lambda page: page.startswith("docs/") and our_commands(page, "plugins"))
def test_the_plugins_that_are_looked_up_exist(page):
    assert {main(arguments) for arguments in our_commands(page, "plugins")} == {0}


@having(lambda page: our_commands(page, *WITH_A_RECIPE))
def test_the_recipes_of_commands_validate(page, reader):
    for arguments in our_commands(page, *WITH_A_RECIPE):
        parsed = parse(arguments)
        recipe, overrides = parsed["name"], [*parsed["overrides"]]
        if page == "plugins/template/README.md":  # In place of installing it.
            overrides.append(f"agentic.plugins=[{ROOT / 'plugins/template/verl_agentic_template/reward.py'}]")
        if recipe.startswith("runs/") or "=" in recipe:  # Only a run writes these. verl's arguments are tested below.
            continue
        if recipe.startswith("cluster/"):  # tests/recipe validates these, with stand-ins for their data.
            assert (ROOT / "recipes" / f"{recipe}.yaml").exists()
        elif arguments[0] != "compare":
            load_recipe(recipe, overrides)
        else:
            variant = read_variants([recipe, *overrides])[-1]
            load_recipe(variant.recipe, variant.overrides)


@having(shell_commands)
def test_other_commands_name_what_exists(page):
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for words in shell_commands(page):
        match words:
            case ["make", target, *_]:
                assert target in targets
            case ["python", "-m", module, *_] if not module.startswith("verl."):
                paths = [folder / module.replace(".", "/") for folder in (ROOT, ROOT / "plugins")]
                assert any(path.with_suffix(".py").exists() or (path / "__main__.py").exists() for path in paths)
            case ["python", script, *_] if script != "-m":
                assert (ROOT / script).exists()


def anchors(page):
    """As GitHub makes them of the headings."""
    tokens = markdown(page)
    headings = [tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@every_page
def test_links_lead_to_files_and_headings(page):
    def is_dead(link):
        path, _, anchor = link.partition("#")
        file = (ROOT / page).parent / path if path else ROOT / page
        return not file.exists() or (anchor and anchor not in anchors(file))

    links = [token.attrs.get("href") or token.attrs["src"] for token in inline(page, "link_open", "image")]
    assert [link for link in links if not link.startswith("http") and is_dead(link)] == []


@every_page
def test_paths_and_keys_in_the_prose_exist(page):
    spans = " ".join(token.content for token in inline(page, "code_inline"))
    paths = re.findall(r"(?<!\S)(?:benchmarks|docs|launch|plugins|recipes|tests|verl_agentic)/[\w./-]*", spans)
    modules = re.findall(r"(?<!\S)(?:adapter|learn|rollout)/[\w./]*", spans)
    paths += [f"verl_agentic/{module}" for module in modules]
    assert [path for path in paths if "NAME" not in path and not (ROOT / path).exists()] == []
    keys = set(re.findall(r"(?<![\w-])agentic\.([a-z_]+)", spans))
    assert keys - {"json", "ipa", "spo"} <= KEYS.keys()  # A file, and plugins as verl names them.


def test_the_readme_leads_to_every_page():
    linked = {token.attrs["href"].partition("#")[0] for token in inline("README.md", "link_open")}
    assert {page for page in PAGES if page.startswith("docs/")} <= linked


@pytest.mark.parametrize("page", ["README.md"])
def test_the_readmes_own_task_composes_and_can_be_solved(page, reader):
    Path("shop.yaml").write_text(*blocks(page, "yaml"))
    recipes = [load_recipe(path, overrides) for _, path, *overrides in our_commands(page, "train")]
    _, *viewed = our_commands(page, "view")[-1]
    assert [Path(recipe.run_dir) for recipe in recipes] == [Path.cwd() / folder for folder in viewed]

    def script(text, rng):
        return "<answer>41</answer>" if text.endswith("<result>41</result>") else "<stock>bolts</stock>"

    keys = {key: recipes[0].source[key] for key in ("plugins", *EnvironmentKeys.key_fields())}
    keys["max_turn_tokens"] = None  # Tokens are bytes.
    groups = grow_groups(script, recipes[0].train_tasks[:2], **keys)
    assert [group.episodes[0].reward for group in groups] == [1, 0]


@pytest.mark.parametrize("page", ["docs/plugins.md"])
def test_the_example_plugins_play_and_credit_a_tree(page, reader):
    def script(text, rng):
        return f"<answer>{rng.choice('45')}</answer>" if "<result>ba" in text else "<reverse>ab</reverse>"

    module = import_file("page.py")  # Its conformance checks cannot run inside a rollout's event loop.
    keys = {"tools": [{"name": "reverse"}], "rewards": [{"name": "equals"}], "strategy": {"name": "second_chance"}}
    (group,) = grow_groups(script, size=8, plugins=["page.py"], **keys)
    module.Best(credit=2).assign([group], Context())
    assert [episode.parent is not None for episode in group.episodes] == [False] * 4 + [True] * 4
    assert {(episode.answer, episode.advantages[0]) for episode in group.episodes} == {("4", 0), ("5", 2)}


@pytest.mark.parametrize("page", ["docs/plugins.md"])
def test_the_example_game_can_be_won(page, reader):
    import_file("page.py")
    guesses = in_order(*(f"<guess>{number}</guess>" for number in range(1, 10)))
    episode = play(guesses, plugins=["page.py"], tools=[{"name": "guess"}], max_turns=9)
    tries = len(episode.turns)
    assert (texts(episode), episode.accuracy) == (["Higher."] * (tries - 1) + ["Right."], 1 / tries)


@pytest.mark.parametrize("page", ["docs/tools.md"])
def test_the_example_function_and_environment_can_be_played(page, reader):
    function = {"name": "function", "path": "page.py", "function": "lookup"}
    calls = in_order("<lookup>Oslo</lookup>", "<lookup>Atlantis</lookup>", "")
    found, refused = texts(play(calls, tools=[function]))
    assert found.isdigit() and "no such city" in refused
    (keys,) = (yaml.safe_load(block) for block in blocks(page, "yaml") if "Corridor" in block)
    assert play(lambda text, rng: "<act>on</act>", **keys).accuracy == 1


@pytest.mark.parametrize("page", ["docs/side-models.md"])
def test_the_example_verifier_compares_embeddings(page, reader):
    class Embedder(SideModel):
        async def embed(self, texts):
            return np.array([[0.6, 0.8] if text == TASK.answer else [1.0, 0.0] for text in texts])

    similar = import_file("page.py").Similar(embedder=Embedder(path="made up"))
    assert [score(similar, answer, TASK.answer) for answer in ("5", None)] == pytest.approx([1, 0.6])


@pytest.mark.parametrize("page", ["docs/data.md"])
def test_the_data_command_prints_what_is_shown(page, reader, capsys):
    assert main(our_commands(page, "data")[0]) == 0
    assert blocks(page, "console")[0].endswith(capsys.readouterr().out)


@pytest.mark.parametrize("page", ["docs/vectors.md"])
def test_the_example_vector_passes(page, reader):
    Path("shown.json").write_text(*blocks(page, "json"))
    assert main(["check", "shown.json"]) == 0


@pytest.mark.parametrize("page", ["docs/from-verl.md"])
def test_a_stock_runs_overrides_carry_over(page, reader, capsys):
    import pandas as pd

    row = {"prompt": [{"role": "user", "content": "2+2"}], "data_source": "math", "reward_model": {"ground_truth": "4"}}
    pd.DataFrame([row] * 64).to_parquet("train.parquet")
    assert main(*our_commands(page, "validate")) == 0
    printed = capsys.readouterr().out
    assert all(
        part in printed for part in ("leave_one_out=True", "clip_high=0.28", "max_parallel_calls=1", "compute_score")
    )
