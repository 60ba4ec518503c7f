"""The update pass, beside stock verl's FSDP engine: float32, verl's `ppo_loss`, and no gradient checkpointing."""

import math
import statistics
import tempfile
from typing import Any

import numpy as np

from benchmarks import update_shapes
from benchmarks.measure import MODEL, Figures, ratios
from benchmarks.update_shapes import Rows
from benchmarks.update_side import Cost, Side
from verl_agentic.training.packing import pack
from verl_agentic.vision.tokens import Images, Vision

BASELINE_BUDGET = 576
"""One row a micro-batch: with more, the baseline is no faster, and needs more memory."""
OUR_BUDGET = 3072
LONG_BUDGET = 9000
LONG_SHRINK = 6
VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"

Pairs = list[tuple[Cost, Cost]]


def run(repeats: int, model: str = MODEL) -> Figures:
    figures: Figures = {}
    with Side(model, packed=False) as baseline, Side(model, packed=True) as ours:
        # The tree goes first, as a process's peak memory never falls.
        for shape in (update_shapes.tree, update_shapes.flat, update_shapes.unshared):
            rows = ours.on_policy(shape())
            pairs = [(baseline.update(rows, BASELINE_BUDGET), ours.update(rows, OUR_BUDGET)) for _ in range(repeats)]
            figures[f"update_{shape.__name__}"] = _speed(pairs, rows)
            if shape is update_shapes.tree:
                figures["update_memory"] = _memory(pairs)
    return figures | run_images(repeats)


def run_images(repeats: int) -> Figures:
    """A group of 8 on one screenshot, with SmolVLM's vision tower trained too."""
    vision = Vision.of(VISION_MODEL, {"do_image_splitting": False})
    assert vision
    images = Images(vision, (update_shapes.screenshot(),))
    with Side(VISION_MODEL, packed=False, images=images) as baseline, Side(VISION_MODEL, True, images) as ours:
        rows = ours.on_policy(update_shapes.pictured(vision.expand([vision.image_id], images.urls)))
        one_row = len(rows[0]["prompts"]) + len(rows[0]["responses"])
        pairs = [(baseline.update(rows, one_row), ours.update(rows, OUR_BUDGET)) for _ in range(repeats)]
    return {"update_images": _speed(pairs, rows)}


def run_long(repeats: int) -> Figures:
    """Episodes of 8,000 tokens. On the whole model, two cores need minutes and some 17 GB for each baseline row."""
    with tempfile.TemporaryDirectory() as model:
        save_shrunk_model(model, LONG_SHRINK)
        with Side(model, packed=False) as baseline, Side(model, packed=True) as ours:
            rows = ours.on_policy(update_shapes.long())
            pairs = [(baseline.update(rows, LONG_BUDGET), ours.update(rows, LONG_BUDGET)) for _ in range(repeats)]
    return {"update_long": _speed(pairs, rows) | {"model": f"1/{LONG_SHRINK} of the layers and of the vocabulary"}}


def save_shrunk_model(folder: str, factor: int) -> None:
    """The model with depth and vocabulary cut alike, which keeps each part's share of the work."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(MODEL)
    model.config.num_hidden_layers //= factor
    del model.model.layers[model.config.num_hidden_layers :]
    model.resize_token_embeddings(model.config.vocab_size // factor)
    model.save_pretrained(folder)
    AutoTokenizer.from_pretrained(MODEL).save_pretrained(folder)


def _speed(pairs: Pairs, rows: Rows) -> dict[str, Any]:
    for theirs, mine in pairs:
        if not math.isclose(theirs.grad_norm, mine.grad_norm, rel_tol=1e-3):
            raise RuntimeError(f"The two sides' gradients differ: norms {theirs.grad_norm} and {mine.grad_norm}.")
    tokens = [np.append(row["prompts"], row["responses"]) for row in rows]
    figure = ratios([theirs.seconds for theirs, _ in pairs], [mine.seconds for _, mine in pairs])
    return figure | {"token_ratio": sum(map(len, tokens)) / len(pack(tokens).tokens)}


def _memory(pairs: Pairs) -> dict[str, Any]:
    """What the update adds to its process at its peak. `process_fraction` counts the whole process instead."""
    baseline, ours = ([cost.peak_gb - cost.resting_gb for cost in side] for side in zip(*pairs, strict=True))
    figure = ratios(baseline, ours, unit="GB")
    process_fraction = statistics.median(mine.peak_gb / theirs.peak_gb for theirs, mine in pairs)
    return figure | {"fraction": 1 / figure["ratio"], "process_fraction": process_fraction}
