"""`verl-agentic validate`: composes and checks a recipe, without Ray or weights."""

import argparse

from verl_agentic.cli.arguments import Commands, add_command, add_recipe_arguments


def add_parser(commands: Commands) -> None:
    summary = "check a recipe and show what it will run, without Ray or weights"
    parser = add_command(commands, "validate", summary, run)
    add_recipe_arguments(parser)
    parser.add_argument("--yaml", action="store_true", help="print the whole resolved recipe instead")


def run(args: argparse.Namespace) -> int:
    from verl_agentic.recipe.load import load_recipe
    from verl_agentic.recipe.summary import summarize

    recipe = load_recipe(args.recipe, args.overrides)
    print(recipe.to_yaml().rstrip() if args.yaml else f"{args.recipe} is valid.\n{summarize(recipe)}")
    return 0
