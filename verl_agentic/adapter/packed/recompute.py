"""Has the backward pass compute the outputs of norms and gated MLPs again, once each, rather than keep them.

This halves what a layer saves. Unlike gradient checkpointing, it repeats no matrix product and no attention.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks


def recomputing_forwards(model: nn.Module) -> Iterator[tuple[nn.Module, Callable[..., Tensor]]]:
    """A `forward` for each norm and each gated MLP. Call them within `without_recomputable`."""
    for module in model.modules():
        if type(module).__name__.endswith("Norm"):
            yield module, partial(_norm, module, module.forward)
        elif all(hasattr(module, part) for part in ("gate_proj", "up_proj", "down_proj", "act_fn")):
            yield module, partial(_gated_mlp, module)


def without_recomputable() -> saved_tensors_hooks:
    """In place of a recomputable output, or a view of one, autograd saves how to compute it again."""
    return saved_tensors_hooks(_save, lambda restore: restore())


def _norm(norm: nn.Module, forward: Callable[[Tensor], Tensor], hidden: Tensor) -> Tensor:
    return _recomputable(forward, [hidden], norm.parameters())


def _gated_mlp(mlp: Any, hidden: Tensor) -> Tensor:
    inputs = [mlp.gate_proj(hidden), mlp.up_proj(hidden)]
    return mlp.down_proj(_recomputable(lambda gate, up: mlp.act_fn(gate) * up, inputs, mlp.act_fn.parameters()))


def _recomputable(function: Callable[..., Tensor], inputs: list[Tensor], weights: Iterable[Tensor]) -> Tensor:
    if not torch.is_grad_enabled():
        return function(*inputs)
    replay = _Replay(function, [each.detach().requires_grad_(each.requires_grad) for each in inputs], list(weights))
    output = _Replayed.apply(replay, *inputs, *replay.weights)
    output.replay = replay
    return output


@dataclass
class _Replay:
    """A call that can be made again. Those who read its output share that second call with its own backward pass."""

    function: Callable[..., Tensor]
    inputs: list[Tensor]
    weights: list[Tensor]

    @cached_property
    def output(self) -> Tensor:
        with torch.enable_grad():
            return self.function(*self.inputs)


class _Replayed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, replay: _Replay, *_: Tensor) -> Tensor:
        ctx.replay = replay
        return replay.function(*replay.inputs)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        replay = ctx.replay
        del ctx.replay  # The graph outlives this step, and would keep every layer's tensors to the end.
        sources = [*replay.inputs, *replay.weights]
        grads = iter(torch.autograd.grad(replay.output, [each for each in sources if each.requires_grad], grad))
        return None, *(next(grads) if each.requires_grad else None for each in sources)


def _save(tensor: Tensor) -> Callable[[], Tensor]:
    replay = getattr(tensor if tensor._base is None else tensor._base, "replay", None)
    if replay is None:
        kept = tensor.detach()
        return lambda: kept
    view = tensor.size(), tensor.stride(), tensor.storage_offset()
    return lambda: replay.output.detach().as_strided(*view)
