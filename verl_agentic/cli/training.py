"""The commands `train`, `validate` and `compare`."""

import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from verl_agentic.cli import AllowChangedFiles, Overrides, argument, option
from verl_agentic.cli.output import print_data, stdout_to_stderr
from verl_agentic.errors import InputError

if TYPE_CHECKING:
    from verl_agentic.recipe.recipe import Recipe

SEEDS = (0, 1, 2)

RecipeName = Annotated[
    str, argument("RECIPE", "A YAML file, a bundled recipe, a method or a run folder. verl's own arguments need none.")
]
ConfigPath = Annotated[str | None, option("DIR", "As for verl's main_ppo.", "--config-path")]
ConfigName = Annotated[str | None, option("NAME", "As for verl's main_ppo, in place of RECIPE.", "--config-name")]


def train(
    name: RecipeName = "",
    overrides: Overrides = [],
    allow_changed_files: AllowChangedFiles = False,
    config_path: ConfigPath = None,
    config_name: ConfigName = None,
) -> None:
    """Train, or resume from the run folder's checkpoint."""
    from verl_agentic.adapter.launch.supervisor import Driver, check_installed, launch
    from verl_agentic.recipe.models import tokenizer_file
    from verl_agentic.recipe.resume import claim
    from verl_agentic.runs.display import Display

    with Driver() as driver:
        _, recipe = _load(name, overrides, config_path, config_name)
        check_installed(recipe)
        recipe.checkpoint_to_resume()  # Refuses a wrong resume now, before the run folder is touched.
        _stop_on_signals()
        with claim(recipe.folder, recipe, allow_changed_files) as lock:
            recipe.folder.keep_tokenizer(tokenizer_file(recipe.config))
            display = Display(recipe.folder)
            with display.live():
                launch([recipe], display.report, lock, driver)
            display.summarize()


def validate(
    name: RecipeName = "",
    overrides: Overrides = [],
    as_yaml: Annotated[bool, option(None, "Print the whole resolved recipe instead.", "--yaml")] = False,
    config_path: ConfigPath = None,
    config_name: ConfigName = None,
) -> None:
    """Check a recipe without Ray or weights, and show its plan."""
    from verl_agentic.recipe.saved import saved_yaml
    from verl_agentic.recipe.secrets import without_hidden
    from verl_agentic.recipe.summary import summarize

    with stdout_to_stderr():
        name, recipe = _load(name, overrides, config_path, config_name)
    if as_yaml:
        print_data(saved_yaml(without_hidden(recipe.concealed), recipe.backend).rstrip())
    else:
        print(f"{name} is valid.\n{summarize(recipe)}")


def compare(
    name: Annotated[str, argument("RECIPE|RUN_DIR", "A recipe to train, or a folder of finished runs.")],
    overrides: Annotated[list[str], argument("MORE", "More of them, and overrides: key=value or key=a,b.")] = [],
    seeds: Annotated[list[int], option("N ...", "By default 0 1 2.")] = [],
    out: Annotated[Path | None, option("DIR", "By default runs/compare-NAME or runs/report-NAMES.")] = None,
    metrics: Annotated[
        list[str], option("NAME ...", "Names in metrics.jsonl. By default held-out accuracy and calls, and the reward.")
    ] = [],
    allow_changed_files: AllowChangedFiles = False,
) -> None:
    """Compare recipes, methods or runs in a table and a plot.

    For example, `verl-agentic compare selective method=grpo,eapo` trains each on several seeds. The same command
    resumes.
    """
    from verl_agentic.comparison.plan import plan_runs, read_variants
    from verl_agentic.comparison.results import read_finished
    from verl_agentic.runs.folder import runs_in

    names = [name, *overrides]
    # A recipe may have a folder of the same name beside it, so a first name with a YAML file is that recipe.
    if runs_in(Path(name).expanduser()) and not Path(f"{name}.yaml").is_file():
        if seeds:
            raise InputError("--seeds: finished runs have their own. Name a recipe to train more")
        # Not `compare-`: runs/shop would then overwrite the table of the comparison that trained shop.yaml.
        default = "-".join(["report", *(Path(each).resolve().name for each in names)])[:100]
        out = (out or Path("runs", default)).expanduser()
        outcomes = read_finished(names, out)
    else:
        variants = read_variants(names)
        out = (out or Path("runs", f"compare-{Path(variants[0].recipe).stem}")).expanduser()
        runs = plan_runs(variants, seeds or SEEDS, out)
        from verl_agentic.comparison.running import finish

        _stop_on_signals()
        outcomes = finish(runs, out, allow_changed_files)
    from verl_agentic.comparison.report import write_report

    print(write_report(outcomes, metrics, out))


def _load(name: str, overrides: list[str], config_path: str | None, config_name: str | None) -> tuple[str, "Recipe"]:
    """The recipe that was named, or that verl's own arguments stand for, with what to call it."""
    from verl_agentic.recipe.load import load_recipe
    from verl_agentic.recipe.merge import is_override
    from verl_agentic.recipe.stock import stock_arguments

    if name and not is_override(name):
        if config_path or config_name:
            raise InputError(f"--config-path and --config-name take the place of a recipe, so leave out {name}")
        return name, _planned(load_recipe(name, overrides))
    arguments = [name, *overrides] if name else overrides
    if not config_name and not any(text.lstrip("+").startswith("actor_rollout_ref.model.path=") for text in arguments):
        cause = "name one, such as demo, or give verl's own arguments, with actor_rollout_ref.model.path"
        raise typer.BadParameter(cause, param_hint="RECIPE")
    recipe = load_recipe(*stock_arguments(arguments, config_path, config_name), True)
    return config_name or "The command", _planned(recipe)


def _planned(recipe: "Recipe") -> "Recipe":
    if not recipe.phases:
        return recipe
    from verl_agentic.supervised.demonstrations import plan_phases

    return plan_phases(recipe)


def _stop_on_signals() -> None:
    """Makes SIGINT and SIGTERM raise KeyboardInterrupt. A shell starts background jobs with SIGINT ignored."""
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
