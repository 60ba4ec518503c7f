"""One random model in verl's FSDP2 worker, with verl's defaults, and the three ways in which it can update."""

import gc
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM
from verl.utils.device import get_device_name, get_torch_device
from verl.workers.config import PolicyLossConfig
from verl.workers.engine.fsdp import transformer_impl

from benchmarks.gpu_kit import kernels
from benchmarks.gpu_kit.cases import Model, Rows
from verl_agentic.adapter.gpu_check.worker import batch_of, local_worker, verl_ppo_loss
from verl_agentic.adapter.packed.engine import PackingMixin

SIDES = ("stock", "unpacked", "packed")
BUDGET = 16384
STRIDE = 31
"""Gradients are compared at every 31st number, as several whole ones would not fit."""


class Sides:
    """All share one worker, so they have the same weights, and the same memory to work in."""

    def __init__(self, model: Model) -> None:
        self.model, self.device = model, get_device_name()
        self.has_flash_attn = self.device == "cuda" and find_spec("flash_attn") is not None
        self._worker: Any = None

    def reference_gradient(self, rows: Rows) -> Tensor:
        """By plain autograd in float32, a row at a time, with nothing of verl's or ours."""
        module = self._random_module(self.model.config()).float().train()
        module.gradient_checkpointing_enable({"use_reentrant": False})
        get_torch_device().empty_cache()
        trained = sum(int(row["response_mask"].sum()) for row in rows)
        for row in rows:
            ids = torch.as_tensor(np.append(row["prompts"], row["responses"]), device=self.device)
            logits = module(ids[None], use_cache=False).logits[0, len(row["prompts"]) - 1 : -1]
            losses = nn.functional.cross_entropy(logits, ids[len(row["prompts"]) :], reduction="none")
            weights = torch.as_tensor(row["advantages"] * row["response_mask"] / trained).to(losses)
            (losses @ weights).backward()
        return _sampled_gradient(module)

    def gradient(self, side: str, rows: Rows) -> Tensor:
        with self._as(side, rows) as (worker, batch), worker.engine.train_mode():
            with mock.patch.object(worker.engine, "least_shrink", 0):
                _check_packed(side, worker.engine.forward_backward_batch(batch, worker.loss_fn)["metrics"])
            return _sampled_gradient(worker.engine.module)

    def update(self, side: str, rows: Rows) -> dict[str, float]:
        """Forward pass, loss, backward pass, clipping and the optimiser's step."""
        device = get_torch_device()
        with self._as(side, rows) as (worker, batch):
            device.synchronize()
            device.reset_peak_memory_stats()
            start = time.perf_counter()
            metrics = worker.train_batch(batch)["metrics"]
            device.synchronize()
            seconds = time.perf_counter() - start
        if len({tuple(row["prompts"]) for row in rows}) < len(rows):  # Unshared rows may be left to verl's pass.
            _check_packed(side, metrics)
        if not np.isfinite(metrics["grad_norm"]):
            raise ArithmeticError(f"the gradient's norm is {metrics['grad_norm']}")
        return {"seconds": seconds, "peak_gb": device.max_memory_allocated() / 1e9, "grad_norm": metrics["grad_norm"]}

    def release(self) -> None:
        """Frees the worker, whose state a pass that failed may have spoilt. The next call builds another."""
        self._worker = None
        gc.collect()
        get_torch_device().empty_cache()

    @contextmanager
    def _as(self, side: str, rows: Rows) -> Iterator[tuple[Any, Any]]:
        self._worker = self._worker or self._new_worker()
        budget = int(BUDGET * self.model.scale)
        with ExitStack() as stack:
            if side == "stock":
                verls = transformer_impl.FSDPEngine.forward_backward_batch
                stack.enter_context(mock.patch.object(PackingMixin, "forward_backward_batch", verls))
            if not self.has_flash_attn:
                fast = kernels.logprobs_from_logits
                stack.enter_context(mock.patch.object(transformer_impl, "logprobs_from_logits", fast))
            packs = side == "packed"
            yield self._worker, batch_of(rows, pack_trees=packs, use_remove_padding=True, max_token_len_per_gpu=budget)

    def _new_worker(self) -> Any:
        def load(config: Any, **_: Any) -> Any:
            return self._random_module(config)

        attention = "flash_attention_2" if self.has_flash_attn else kernels.ATTENTION
        # Writing and reading the weights would take a good part of the time limit.
        with tempfile.TemporaryDirectory() as folder, mock.patch.object(AutoModelForCausalLM, "from_pretrained", load):
            self.model.config().save_pretrained(folder)
            worker = local_worker(
                folder,
                dtype="bf16",
                lr=1e-7,
                engine={"model_dtype": self.model.weights, "use_no_sync_for_gradient_accumulation": False},
                optimizer={"optimizer": self.model.optimizer},
                load_tokenizer=False,
                use_remove_padding=True,
                enable_gradient_checkpointing=True,
                override_config={"attn_implementation": attention},
            )
        # The plain policy gradient costs what PPO's does, and no rounding can clip a token on one side alone.
        worker.set_loss_fn(verl_ppo_loss(policy_loss=PolicyLossConfig(loss_mode="gpg")))
        return worker

    def _random_module(self, config: Any) -> Any:
        """The same weights at every call, and such as bfloat16 holds exactly."""
        torch.manual_seed(0)
        with torch.device(self.device):
            module = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        return module.to(getattr(torch, self.model.weights))


def _sampled_gradient(module: Any) -> Tensor:
    grads = [parameter.grad for _, parameter in sorted(module.named_parameters())]
    return torch.cat([getattr(grad, "to_local", grad.detach)().flatten()[::STRIDE].float().cpu() for grad in grads])


def _check_packed(side: str, metrics: dict[str, Any]) -> None:
    if side == "packed" and "packed_tokens" not in metrics:
        raise RuntimeError("the engine fell back to rows")
