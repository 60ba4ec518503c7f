"""The kernels of paged attention, in plain torch. The model, scheduler, cache, sampler and the rest are vLLM's own."""

import torch
from vllm import _custom_ops
from vllm.config import set_current_vllm_config
from vllm.model_executor.layers.fused_moe.cpu_fused_moe import CPUFusedMOE
from vllm.model_executor.models.utils import extract_layer_index
from vllm.v1.worker.cpu_worker import CPUWorker


def map_slots(query_starts, positions, block_table, slots, block_size):
    requests = torch.repeat_interleave(query_starts.diff().long())
    positions = positions[: len(requests)]
    slots[: len(requests)] = block_table[requests, positions // block_size] * block_size + positions % block_size


def store(key, value, key_cache, value_cache, slots, *_, **__):
    block_size = key_cache.shape[2]
    for cache, new in ((key_cache, key), (value_cache, value)):
        cache[slots // block_size, :, slots % block_size] = new[: len(slots)]


def attend(query, key_cache, value_cache, output, query_start_loc, seq_lens, scale, block_table, **_):
    for request, length in enumerate(seq_lens.tolist()):
        start, end = query_start_loc[request : request + 2].tolist()
        blocks = block_table[request, : -(-length // key_cache.shape[2])].long()
        keys, values = (cache[blocks].transpose(0, 1).flatten(1, 2)[:, :length] for cache in (key_cache, value_cache))
        visible = torch.arange(length) <= torch.arange(length - (end - start), length)[:, None]
        output[start:end] = torch.nn.functional.scaled_dot_product_attention(
            query[start:end].transpose(0, 1), keys, values, visible, scale=scale, enable_gqa=True
        ).transpose(0, 1)


class Worker(CPUWorker):
    def __init__(self, *args, **kwargs):
        torch.ops._C.init_cpu_memory_env = lambda nodes: None
        torch.ops._C.compute_slot_mapping_kernel_impl = map_slots
        _custom_ops.cpu_attn_get_scheduler_metadata = lambda **_: None
        _custom_ops.cpu_attn_reshape_and_cache = store
        _custom_ops.cpu_attention_with_kv_cache = attend
        super().__init__(*args, **kwargs)
        if self.model_config.enable_return_routed_experts:
            self._report_experts()

    def _report_experts(self):
        """On a GPU a layer's router does this. The CPU's kernel chooses the experts by itself."""
        forward = CPUFusedMOE.forward_torch

        def reporting(kernel, layer, hidden, weights, experts, *rest):
            if self.model_runner.routed_experts_initialized:
                self.model_runner.routed_experts_capturer.capture(extract_layer_index(layer.layer_name), experts)
            with set_current_vllm_config(self.vllm_config):  # It builds its activation anew in each call.
                return forward(kernel, layer, hidden, weights, experts, *rest)

        CPUFusedMOE.forward_torch = reporting
