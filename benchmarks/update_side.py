"""One side of the update benchmarks, in a process of its own, so that its peak memory is its own. Linux only."""

import ctypes
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import update_shapes
from benchmarks.update_shapes import Rows
from verl_agentic.adapter.cpu import PLATFORM
from verl_agentic.adapter.gpu_check.worker import batch_of, local_worker
from verl_agentic.vision.tokens import Images


@dataclass(frozen=True)
class Cost:
    seconds: float
    grad_norm: float
    peak_gb: float
    """The process's peak resident memory so far."""
    resting_gb: float
    """What it holds between updates: libraries, weights and the optimiser's state."""


class Side(ProcessPoolExecutor):
    """verl's TrainingWorker, with our engine if `packed` and else with the stock one. Every row shows `images`."""

    def __init__(self, model: str, packed: bool, images: Images | None = None) -> None:
        super().__init__(1, multiprocessing.get_context("spawn"), _start, (model, packed, images))
        self.submit(os.getpid)  # This starts the process, so that both sides load at once.

    def on_policy(self, rows: Rows) -> Rows:
        """The rows with the model's own old log-probabilities, so that no token's gradient is clipped away."""
        return self.submit(_on_policy, rows).result()

    def update(self, rows: Rows, budget: int) -> Cost:
        """Forward pass, loss, backward pass, clipping and the optimiser's step."""
        return self.submit(_update, rows, budget).result()


_process: dict[str, Any] = {}


def _start(model: str, packed: bool, images: Images | None) -> None:
    os.dup2(2, 1)  # verl prints, and the figures go to standard output
    os.environ.update(PLATFORM)
    if not packed:
        _choose_stock_engine()
    worker = local_worker(model, lr=1e-7, reshard_after_forward=False)
    worker.train_batch(batch_of(update_shapes.warm_up(), pack_trees=packed))
    ctypes.CDLL(None).malloc_trim(0)
    _process.update(worker=worker, packed=packed, images=images, resting_gb=_memory_gb("VmRSS"))


def _choose_stock_engine() -> None:
    from verl.workers.engine import EngineRegistry
    from verl.workers.engine.fsdp.transformer_impl import FSDPEngine

    from verl_agentic.adapter.cpu.engine import CpuEngine

    @EngineRegistry.register(model_type="language_model", backend="fsdp2", device="cpu", vendor="stock")
    class StockEngine(CpuEngine):
        _build_fsdp_module = FSDPEngine._build_fsdp_module
        forward_backward_batch = FSDPEngine.forward_backward_batch

    os.environ["VERL_ENGINE_VENDOR"] = "stock"


def _batch(rows: Rows, **fields: Any) -> Any:
    from verl.utils import tensordict_utils as tu

    from verl_agentic.adapter.engine.vision import add_inputs

    batch = batch_of(rows, pack_trees=_process["packed"], **fields)
    if images := _process["images"]:
        tu.assign_non_tensor_data(batch, "vision", images.vision)
        tu.assign_non_tensor_stack(batch, "images", [images.urls] * len(rows))
        add_inputs(batch, images.vision.model_type)
    return batch


def _on_policy(rows: Rows) -> Rows:
    output = _process["worker"].infer_batch(_batch(rows, compute_loss=False))
    return [
        row | {"old_log_probs": log_probs[len(row["prompts"]) - 1 : -1].numpy()}
        for row, log_probs in zip(rows, output["log_probs"].unbind(), strict=True)
    ]


def _update(rows: Rows, budget: int) -> Cost:
    batch = _batch(rows, max_token_len_per_gpu=budget)
    start = time.perf_counter()
    metrics = _process["worker"].train_batch(batch)["metrics"]
    return Cost(time.perf_counter() - start, metrics["grad_norm"], _memory_gb("VmHWM"), _process["resting_gb"])


def _memory_gb(field: str) -> float:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[field].split()[0]) * 1024 / 1e9
