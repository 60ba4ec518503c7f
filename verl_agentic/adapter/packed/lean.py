"""Halves what a layer keeps for the backward pass, by making norms and gate activations again instead of saving them.

Unlike gradient checkpointing, this repeats no matrix product and no attention.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks
from torch.utils.checkpoint import checkpoint


def lean_forwards(model: nn.Module) -> Iterator[tuple[nn.Module, Callable[..., Tensor]]]:
    """A replacement for the `forward` of each norm and each gated MLP. Run them inside `saving_lean`."""
    for module in model.modules():
        if type(module).__name__.endswith("Norm"):
            yield module, partial(_remakeable, module.forward)
        elif all(hasattr(module, part) for part in ("gate_proj", "up_proj", "down_proj", "act_fn")):
            yield module, partial(_gated_mlp, module)


def saving_lean() -> saved_tensors_hooks:
    """Where autograd would save an output of those replacements, or a view of one, it saves how to make it again."""
    return saved_tensors_hooks(_save, lambda restore: restore())


def _gated_mlp(mlp: Any, hidden: Tensor) -> Tensor:
    gated = _remakeable(lambda gate, up: mlp.act_fn(gate) * up, mlp.gate_proj(hidden), mlp.up_proj(hidden))
    return mlp.down_proj(gated)


def _remakeable(function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    output = checkpoint(function, *inputs, use_reentrant=False, preserve_rng_state=False)
    output.remake = partial(function, *inputs)
    return output


def _save(tensor: Tensor) -> Callable[[], Tensor]:
    remake = getattr(tensor if tensor._base is None else tensor._base, "remake", None)
    if remake is None:
        kept = tensor.detach()
        return lambda: kept
    view = tensor.size(), tensor.stride(), tensor.storage_offset()
    return lambda: remake().as_strided(*view)
