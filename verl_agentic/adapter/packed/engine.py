"""The mixin that gives one of verl's FSDP engines its packed passes."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
import torch.distributed as dist
from tensordict import TensorDict
from verl.utils import tensordict_utils as tu
from verl.utils.device import get_device_id, get_device_name
from verl.workers.engine.fsdp.transformer_impl import FSDPEngine
from verl.workers.engine.utils import detach_tree, postprocess_batch_func

from verl_agentic.adapter.engine.batch import (
    has_candidates,
    set_candidate_logprobs,
)
from verl_agentic.adapter.packed.attention import SegmentAttention
from verl_agentic.adapter.packed.batch import PackedBatch, read_candidates, read_rows
from verl_agentic.adapter.packed.fallback import fallback_reason, warn_once
from verl_agentic.adapter.packed.micro_batches import all_reduce, micro_batch, split, total
from verl_agentic.adapter.packed.model import TreeAttention, packed_forward, unwrap
from verl_agentic.vision.tokens import Images

LossFunction = Callable[..., tuple[torch.Tensor, dict[str, Any]]]


class PackingMixin(FSDPEngine):
    """Packs a batch whose non-tensor field `pack_trees` is true, and leaves any other to the stock engine."""

    tree_attention: Callable[[torch.Tensor], TreeAttention] = SegmentAttention
    saves_memory = True
    """Whether the backward pass computes norms and gate activations again, where gradient checkpointing is off."""
    least_shrink = 0.0
    """A batch is packed only if its rows have this many times the tokens that packing would compute."""

    def forward_backward_batch(
        self, data: TensorDict, loss_function: LossFunction | None, forward_only: bool = False
    ) -> dict[str, Any]:
        tu.assign_non_tensor(data, sp_size=self.ulysses_sequence_parallel_size)
        packs = tu.get(data, "pack_trees", False) and self._all_ranks_can_pack(data)
        parts = split(data, self.get_data_parallel_group(), self.least_shrink) if packs else None
        if parts is None:
            self._fit_budget_to_longest_row(data)
            return super().forward_backward_batch(data, loss_function, forward_only)

        trained_tokens = self._all_reduce(data["loss_mask"].sum().item(), dist.ReduceOp.SUM)
        tu.assign_non_tensor(data, batch_num_tokens=trained_tokens, dp_size=self.get_data_parallel_size())
        wants_output = forward_only or tu.get(data, "return_model_output", False)
        results = []
        for number, part in enumerate(parts, start=1):
            with self._gradient_sync_context(is_last_micro_batch=forward_only or number == len(parts)):
                result = self._packed_step(micro_batch(data, part), loss_function, forward_only)
            if not (part and wants_output):
                del result["model_output"]
            results.append(result)
        for result in results:  # Only now, as reading a number waits for the device.
            result["loss"] = result["loss"].item()
        results[0]["metrics"]["row_tokens"] = total(data["input_ids"].values().numel(), data)
        return postprocess_batch_func(results, parts, data)

    def _all_ranks_can_pack(self, data: TensorDict) -> bool:
        reason = fallback_reason(unwrap(self.module), data)
        if reason:
            warn_once(reason)
        return not self._all_reduce(int(reason is not None), dist.ReduceOp.MAX)

    def _fit_budget_to_longest_row(self, data: TensorDict) -> None:
        """verl's own pass refuses a row above the budget of tokens, where a packed pass gives it a micro-batch."""
        if tu.get(data, "use_dynamic_bsz", True):
            longest = self._all_reduce(int(data["input_ids"].offsets().diff().max()), dist.ReduceOp.MAX)
            needed = math.ceil(longest / self.ulysses_sequence_parallel_size)
            tu.assign_non_tensor(data, max_token_len_per_gpu=max(data["max_token_len_per_gpu"], needed))

    def _all_reduce(self, number: float, operation: Any) -> Any:
        return all_reduce(number, operation, self.get_data_parallel_group())

    def _packed_step(self, data: TensorDict, loss_function: LossFunction | None, forward_only: bool) -> dict[str, Any]:
        """The tree is laid out while `data` is still on the host, as reading it back would wait for the device."""
        rows, urls = read_rows(data)
        batch = PackedBatch(rows, torch.device(get_device_id()))
        images = Images(vision, tuple(urls)) if (vision := tu.get(data, "vision")) else None
        if has_candidates(data):
            batch.add_candidates(*read_candidates(data))
        data = data.to(get_device_id())
        offsets = data["input_ids"].offsets()
        attend = self.tree_attention(batch.subtree_ends)
        temperature, with_entropy = tu.get(data, "temperature", 1.0), tu.get(data, "calculate_entropy", False)
        with packed_forward(self.module, batch, attend, temperature, with_entropy, images, self.saves_memory):
            with torch.set_grad_enabled(not forward_only), ExitStack() as precision:
                if self._autocast_dtype != torch.float32:
                    precision.enter_context(torch.autocast(get_device_name(), self._autocast_dtype))
                scores = self.module(batch.tokens)
                output = {name: batch.unpack(values, offsets) for name, values in scores.items()}
                if has_candidates(data):
                    set_candidate_logprobs(data, scores["log_probs"][len(batch.slots) :])
                loss = torch.ones(())
                metrics: dict[str, Any] = {}
                if loss_function is not None:
                    loss, metrics = loss_function(
                        model_output=output, data=data, dp_group=self.get_data_parallel_group()
                    )
            if not forward_only:
                (loss if self.scaler is None else self.scaler.scale(loss)).backward()
        metrics = metrics | {"packed_tokens": total(len(batch.tokens), data)}
        return {"model_output": detach_tree(output), "loss": loss.detach(), "metrics": metrics}
