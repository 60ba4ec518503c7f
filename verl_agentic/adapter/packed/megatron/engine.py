"""verl's Megatron engines with tree-packed passes. Import this module and set VERL_ENGINE_VENDOR=agentic."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch.distributed as dist
from megatron.core.pipeline_parallel import get_forward_backward_func
from tensordict import TensorDict
from torch import Tensor, nn
from verl.utils import tensordict_utils as tu
from verl.utils.device import get_device_id
from verl.utils.megatron.tensor_parallel import vocab_parallel_entropy, vocab_parallel_entropy_with_chunking
from verl.utils.megatron_utils import unwrap_model
from verl.workers.engine import EngineRegistry
from verl.workers.engine.megatron import MegatronEngineWithLMHead, MegatronEngineWithValueHead
from verl.workers.engine.utils import postprocess_batch_func

from verl_agentic.adapter.engine import VENDOR
from verl_agentic.adapter.engine.batch import (
    has_candidates,
    set_candidate_logprobs,
)
from verl_agentic.adapter.engine.megatron_logits import logprobs_at
from verl_agentic.adapter.packed.batch import PackedBatch, read_candidates, read_rows
from verl_agentic.adapter.packed.cuda import LEAST_SHRINK, FlexTreeAttention
from verl_agentic.adapter.packed.engine import LossFunction
from verl_agentic.adapter.packed.fallback import warn_once
from verl_agentic.adapter.packed.megatron.fallback import fallback_reason
from verl_agentic.adapter.packed.megatron.model import taking_trees, tree_inputs
from verl_agentic.adapter.packed.micro_batches import all_reduce, micro_batch, split, total
from verl_agentic.adapter.packed.model import TreeAttention


@EngineRegistry.register(model_type="language_model", backend="megatron", device="cuda", vendor=VENDOR)
class PackingEngine(MegatronEngineWithLMHead):
    """Packs a batch whose non-tensor field `pack_trees` is true, and leaves any other to the stock engine."""

    tree_attention: Callable[[Tensor], TreeAttention] = FlexTreeAttention
    least_shrink = LEAST_SHRINK

    def forward_backward_batch(
        self, data: TensorDict, loss_function: LossFunction | None, forward_only: bool = False
    ) -> dict[str, Any]:
        packs = tu.get(data, "pack_trees", False) and self._all_ranks_can_pack(data)
        # Interleaved stages take micro-batches in groups.
        multiple = self.tf_config.microbatch_group_size_per_vp_stage if len(self.module) > 1 else 1
        parts = split(data, self.get_data_parallel_group(), self.least_shrink, multiple) if packs else None
        if parts is None:
            return super().forward_backward_batch(data, loss_function, forward_only)

        ranks = self.get_data_parallel_size()
        trained_tokens = all_reduce(int(data["loss_mask"].sum()), dist.ReduceOp.SUM, self.get_data_parallel_group())
        tu.assign_non_tensor(data, batch_num_tokens=trained_tokens, dp_size=ranks, num_micro_batch=len(parts))
        with taking_trees(unwrap_model(self.module)):
            results = get_forward_backward_func()(
                forward_step_func=partial(self._packed_step, data, loss_function, forward_only),
                data_iterator=[iter(parts) for _ in self.module],
                model=self.module,
                num_microbatches=len(parts),
                seq_length=1,  # Stages tell each other their shapes.
                micro_batch_size=1,
                forward_only=forward_only,
            )
        if not results:  # Only a pipeline's last stage has any.
            return {}
        results[0]["metrics"]["row_tokens"] = total(data["input_ids"].values().numel(), data)
        return postprocess_batch_func(results, parts, data)

    def _all_ranks_can_pack(self, data: TensorDict) -> bool:
        if reason := fallback_reason(unwrap_model(self.module), self.engine_config, data):
            warn_once(reason)
        return not all_reduce(int(reason is not None), dist.ReduceOp.MAX, dist.group.WORLD)

    def _packed_step(
        self,
        data: TensorDict,
        loss_function: LossFunction | None,
        forward_only: bool,
        parts: Iterator[list[int]],
        model: nn.Module,
    ) -> tuple[Tensor, Callable[[Tensor], tuple[Tensor, dict[str, Any]]]]:
        """A stage's output for the next micro-batch, and the function that the last stage makes a loss with."""
        part = next(parts)
        rows = micro_batch(data, part).to(get_device_id())
        batch = PackedBatch(read_rows(rows)[0], rows["input_ids"].device)

        def loss_of(output: Tensor) -> tuple[Tensor, dict[str, Any]]:
            scores = self._scores(output, batch, rows)
            loss, result = self.postprocess_micro_batch_func(scores, rows, forward_only, loss_function)
            result["metrics"] = result["metrics"] | {"packed_tokens": total(len(batch.tokens), data)}
            if not part:
                del result["model_output"]
            return loss, result

        multiple = self.tf_config.tensor_model_parallel_size if self.tf_config.sequence_parallel else 1
        return model(**tree_inputs(batch, self.tree_attention, multiple)), loss_of

    def _scores(self, output: Tensor, batch: PackedBatch, rows: TensorDict) -> Any:
        """What verl's `forward_step` gives, from the output layer's (1, scored tokens, this rank's vocabulary)."""
        logits, scores = output.div_(max(tu.get(rows, "temperature", 1.0), 1e-8)), {}
        if has_candidates(rows):
            batch.add_candidates(*read_candidates(rows))
        if tu.get(rows, "calculate_entropy", False):
            scores["entropy"] = self._entropy(logits)[0, batch.sources]
            logits = logits.clone()  # The entropy's backward pass reads them.
        scores["log_probs"] = logprobs_at(logits[0], batch.sources, batch.targets)
        if has_candidates(rows):
            set_candidate_logprobs(rows, scores["log_probs"][len(batch.slots) :])
        return {name: batch.unpack(values, rows["input_ids"].offsets()) for name, values in scores.items()}

    def _entropy(self, logits: Tensor) -> Tensor:
        if self.engine_config.entropy_from_logits_with_chunking and not logits.requires_grad:
            return vocab_parallel_entropy_with_chunking(logits, self.engine_config.entropy_from_logits_chunk_size)
        return vocab_parallel_entropy(logits)


@EngineRegistry.register(model_type="value_model", backend="megatron", device="cuda", vendor=VENDOR)
class PackingValueEngine(PackingEngine, MegatronEngineWithValueHead):
    def _scores(self, output: Tensor, batch: PackedBatch, rows: TensorDict) -> Tensor:
        return batch.unpack(output[0, batch.sources, 0], rows["input_ids"].offsets())
