"""A rank's part of `test_parallel_layouts.py`: steps with verl's FSDP engine for a policy, a reference and a critic."""

from functools import partial
from itertools import pairwise

import torch
from transformers import AttentionInterface
from verl.models.transformers import monkey_patch

from tests.kit.engines import cpu_worker
from tests.kit.episodes import random_groups
from tests.kit.worker_group import fsdp_gradient, record_gradients, step_on
from verl_agentic.adapter.engine.workers import ModelWorker


def flash_attention(query, key, value, mask, length, *, position_ids, softmax_scale, **_):
    """Stands in for FlashAttention's CUDA kernel, on rows laid end to end: one starts wherever a position is 0."""
    edges = [*(position_ids[0] == 0).nonzero()[:, 0].tolist(), length]
    attend = partial(torch.nn.functional.scaled_dot_product_attention, is_causal=True, enable_gqa=True)
    rows = [[each[:, start:stop].transpose(1, 2) for each in (query, key, value)] for start, stop in pairwise(edges)]
    return torch.cat([attend(*row, scale=softmax_scale) for row in rows], 2).transpose(1, 2)


def worker_of(folder, sequence_parallel, **settings):
    if sequence_parallel > 1:
        settings |= {"use_remove_padding": True, "override_config": {"attn_implementation": "rows"}}
    engine = {"ulysses_sequence_parallel_size": sequence_parallel}
    worker = cpu_worker(folder, worker_class=ModelWorker, engine=engine, **settings)
    worker.engine_config.max_token_len_per_gpu = worker.engine_config.infer_max_token_len_per_gpu = 60
    return worker


def steps(folders, layouts, recipes):
    """For each layout, which is the three models' Ulysses sizes, and each recipe: the metrics and the gradients."""
    monkey_patch._flash_attention_forward = flash_attention
    AttentionInterface.register("rows", AttentionInterface()["flash_attention_2"])
    results = {}
    for layout in layouts:
        settings = [{}, {"forward_only": True}, {"model_type": "value_model"}]
        workers = [worker_of(*each, **own) for *each, own in zip(folders, layout, settings, strict=True)]
        for name, recipe in recipes.items():
            policy, critic = (record_gradients(each, partial(fsdp_gradient, each)) for each in workers[::2])
            metrics = step_on(random_groups(episodes=3, rebuilt=True), recipe, *workers)
            results[layout, name] = {"metrics": metrics, "policy": policy, "critic": critic}
    return results
