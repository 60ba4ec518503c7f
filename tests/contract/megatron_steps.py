"""A rank's part of `test_megatron.py`: the same steps on verl's FSDP engine and on Megatron."""

from functools import partial

from tests.contract.megatron_on_cpu import without_cuda
from tests.contract.megatron_worker import megatron_worker
from tests.kit.engines import cpu_worker
from tests.kit.worker_group import fsdp_gradient, record_gradients, relative_error, step_on, taught_groups
from verl_agentic.adapter.engine.workers import ModelWorker

ROLES = {"policy": {}, "reference": {"forward_only": True}, "critic": {"model_type": "value_model"}}
TRAINED = ("policy", "critic")
SHAPES = {"one row": {"tasks": 1, "episodes": 1}}
"""The other recipes get twelve rows."""


def step(workers, recipe, gradient_of, **shape):
    gradients = {role: record_gradients(workers[role], partial(gradient_of, workers[role])) for role in TRAINED}
    critic = workers["critic"] if recipe.config.critic.enable else None
    return step_on(taught_groups(**shape), recipe, workers["policy"], workers["reference"], critic), gradients


def megatron_gradient(worker):
    return worker.engine.gradient()


def on_fsdp(folders, recipes):
    """The metrics and gradients of each recipe's step."""
    workers = {role: cpu_worker(folders[role], worker_class=ModelWorker, **own) for role, own in ROLES.items()}
    return {name: step(workers, recipe, fsdp_gradient, **SHAPES.get(name, {})) for name, recipe in recipes.items()}


def on_megatron(folders, recipes, expected, layout):
    """For each recipe, the metrics of rows and of packed trees, and how far apart this rank's gradients are."""
    results = {}
    with without_cuda():
        workers = {role: megatron_worker(folders[role], **own, **layout) for role, own in ROLES.items()}
        for name, recipe in recipes.items():
            both = (recipe.model_copy(update={"pack_trees": packs}) for packs in (False, True))
            steps = (step(workers, each, megatron_gradient, **SHAPES.get(name, {})) for each in both)
            (rows, by_rows), (packed, by_trees) = steps
            by_fsdp = {role: list(map(workers[role].engine.own_share, expected[name][1][role])) for role in TRAINED}
            errors = {"rows to FSDP": _errors(by_rows, by_fsdp), "packed to rows": _errors(by_trees, by_rows)}
            results[name] = {"rows": rows, "packed": packed} | errors
    return results


def _errors(given, wanted):
    return [relative_error(*pair) for role in TRAINED for pair in zip(given[role], wanted[role], strict=True)]


def idle_step(folders, recipe):
    """The metrics of a step whose advantages are all 0, and its gradient's largest entry."""
    with without_cuda():
        workers = {role: megatron_worker(folders[role], **own) for role, own in ROLES.items()}
        metrics, gradients = step(workers, recipe, megatron_gradient, tied=(0, 1, 2))
    (gradient,) = gradients["policy"]
    return metrics, max(float(each.abs().max()) for each in gradient.values())
