"""Surveys every node of a running Ray cluster."""

import logging

from omegaconf import OmegaConf

from verl_agentic.adapter.cluster import connect
from verl_agentic.doctor.survey import Survey, survey_node
from verl_agentic.errors import TrainingError


def survey_cluster(address: str) -> dict[str, Survey]:
    options = {"address": address, "logging_level": logging.ERROR, "log_to_driver": False}
    config = {"ray_kwargs": {"ray_init": options}, "trainer": {"nnodes": 1, "n_gpus_per_node": 1}}
    try:  # Joining as the cpu backend imports no verl, which may be broken here.
        connect("cpu", OmegaConf.create(config), pack_trees=False)
    except RuntimeError as error:  # Ray refuses a driver with another Python or Ray.
        raise TrainingError(str(error)) from None
    import ray

    from verl_agentic.adapter.nodes import on_every_node

    try:
        return on_every_node(survey_node, resource="memory")  # Every node has that, a head without CPUs too.
    except ray.exceptions.RayError as error:
        raise TrainingError(f"a node could not be surveyed. Is verl-agentic installed on each? {error}") from None
    finally:
        ray.shutdown()
