"""What Megatron and verl's engine for it need changed to run on gloo, without CUDA or Transformer Engine."""

from contextlib import ExitStack, contextmanager, nullcontext
from itertools import pairwise
from unittest import mock

import torch
from megatron.core import parallel_state
from megatron.core.tensor_parallel import gather_from_sequence_parallel_region
from torch import nn
from torch.overrides import TorchFunctionMode


class _CudaIsCpu(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.Tensor.cuda:
            return args[0]
        kwargs = {name: value for name, value in (kwargs or {}).items() if name != "pin_memory"}
        return function(*args, **kwargs | ({"device": "cpu"} if kwargs.get("device") == "cuda" else {}))


def _all_to_all(*tensors, exchange=torch.distributed.all_to_all_single, **options):
    """Megatron turns the sizes into numbers only if they are on a GPU."""
    return exchange(*tensors, **{name: own.tolist() if torch.is_tensor(own) else own for name, own in options.items()})


@contextmanager
def without_cuda():
    """Megatron names the device outright, waits for its streams, and seeds a dropout that is off here."""
    replaced = {
        "torch.cuda.current_device": lambda: "cpu",
        "torch.distributed.all_to_all_single": _all_to_all,
        "torch.cuda.synchronize": lambda *_: None,
        "torch.cuda.Stream": mock.MagicMock(),
        "torch.cuda.stream": nullcontext,
        "torch.cuda.current_stream": mock.MagicMock(),
        "megatron.core.tensor_parallel.random.CudaRNGStatesTracker.fork": lambda *_: nullcontext(),
        "megatron.core.tensor_parallel.random._get_cuda_rng_state": lambda *_, **__: None,
        "megatron.core.tensor_parallel.random._set_cuda_rng_state": lambda *_, **__: None,
        "verl.workers.engine.megatron.transformer_impl.set_random_seed": lambda seed: None,
    }
    with _CudaIsCpu(), ExitStack() as stack:
        for name, replacement in replaced.items():
            stack.enter_context(mock.patch(name, replacement))
        # Without Transformer Engine, 0.16 leaves this undefined.
        stack.enter_context(mock.patch("megatron.core.transformer.moe.moe_utils.te_general_gemm", None, create=True))
        yield


class RmsNorm(nn.RMSNorm):
    """Megatron offers torch's only without sequence parallelism, for which the weight needs this mark."""

    def __init__(self, config, hidden_size, eps):
        super().__init__(hidden_size, eps)
        self.weight.sequence_parallel = config.sequence_parallel


class TEDotProductAttention(nn.Module):
    """Transformer Engine's causal attention, as a dense mask. Megatron's own takes no rows laid end to end."""

    def __init__(self, config, softmax_scale=None, **_):
        super().__init__()
        self.scale = softmax_scale

    def forward(self, query, key, value, mask, packed_seq_params=None, **_):
        """verl pads on the right, so causal attention needs no padding mask."""
        ranks, rank = parallel_state.get_context_parallel_world_size(), parallel_state.get_context_parallel_rank()
        edges = [0, len(query) * ranks]
        if packed_seq_params is not None:
            edges = packed_seq_params.cu_seqlens_q.tolist()
            query, key, value = query[:, None], key[:, None], value[:, None]
        places = [torch.cat([_held(*row, each, ranks) for row in pairwise(edges)]) for each in range(ranks)]
        queries, keys = places[rank][:, None], torch.cat(places)
        rows = [torch.bucketize(each, torch.tensor(edges), right=True) for each in (queries, keys)]
        group = parallel_state.get_context_parallel_group()
        key, value = (gather_from_sequence_parallel_region(each.contiguous(), group=group) for each in (key, value))
        output = nn.functional.scaled_dot_product_attention(
            *(each.permute(1, 2, 0, 3) for each in (query, key, value)),
            attn_mask=(keys <= queries) & (rows[0] == rows[1]),
            scale=self.scale,
            enable_gqa=True,
        )
        return output.permute(2, 0, 1, 3).flatten(2).contiguous()


def _held(start, stop, rank, ranks):
    """A context-parallel rank holds a piece from each end of a row."""
    places = torch.arange(start, stop)
    return places if ranks == 1 else places.view(2 * ranks, -1)[[rank, -1 - rank]].flatten()


class ValueHead(nn.Linear):
    """What the bridge puts in the place of a critic's output layer."""

    def __init__(self, config):
        super().__init__(config.hidden_size, 1, bias=False)
        self.weight.sequence_parallel = config.sequence_parallel

    def forward(self, hidden, **_):
        values = super().forward(hidden)
        if self.weight.sequence_parallel:
            values = gather_from_sequence_parallel_region(values, tensor_parallel_output_grad=False)
        return values, None
