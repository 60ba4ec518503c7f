"""`verl-agentic train`."""

import argparse
import signal

from verl_agentic.cli.validate import add_recipe_arguments


def add_parser(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("train", help="train, or resume where the run folder has a checkpoint")
    add_recipe_arguments(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from verl_agentic.adapter.job import Job
    from verl_agentic.adapter.launch.supervisor import launch
    from verl_agentic.recipe.checking.model import tokenizer_file
    from verl_agentic.recipe.claim import claim
    from verl_agentic.recipe.load import load_recipe
    from verl_agentic.runs.display import Display

    recipe = load_recipe(arguments.recipe, arguments.overrides)
    job = Job.of(recipe)
    job.checkpoint_to_resume()
    stop_on_signals()
    with claim(job.folder, recipe) as lock:
        job.folder.keep_tokenizer(tokenizer_file(job.config))
        display = Display(job.folder)
        with display.live():
            launch(job, display.report, lock)
        display.summarize()
    return 0


def stop_on_signals() -> None:
    """Makes SIGINT and SIGTERM raise KeyboardInterrupt. A shell starts background jobs with SIGINT ignored."""
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
