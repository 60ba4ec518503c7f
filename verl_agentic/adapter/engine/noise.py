"""Adds seeded noise to a model's trained weights, for evolution strategies."""

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, distribute_tensor

from verl_agentic.plugin.base import derive_seed
from verl_agentic.training.searcher import Noise


class NoisyWeights:
    """Each change starts from a copy in the host's memory, as adding noise and taking it out again would drift."""

    def __init__(self) -> None:
        self._kept: dict[str, Tensor] = {}

    @torch.no_grad()
    def shift(self, module: torch.nn.Module, noise: Noise, keep: bool) -> None:
        """Sets the weights to the kept ones plus the noise. With `keep`, the result is what later calls start from."""
        for name, weight in module.named_parameters():
            if not weight.requires_grad:
                continue
            shard = weight.to_local() if isinstance(weight, DTensor) else weight
            if name not in self._kept:
                self._kept[name] = shard.to("cpu", copy=True)
            shard.copy_(self._kept[name].to(shard.device) + _own_part(weight, name, noise, shard.device))
        if keep:
            self._kept.clear()


def _own_part(weight: Tensor, name: str, noise: Noise, device: torch.device) -> Tensor:
    """Every rank draws the whole tensor's noise, so that a seed means the same however the model is sharded."""
    total = torch.zeros(weight.shape, dtype=torch.float32, device=device)
    for seed, factor in noise:
        generator = torch.Generator(device).manual_seed(derive_seed(seed, name))
        total.add_(torch.randn(weight.shape, generator=generator, dtype=torch.float32, device=device), alpha=factor)
    if isinstance(weight, DTensor):
        return distribute_tensor(total, weight.device_mesh, weight.placements, src_data_rank=None).to_local().to(device)
    return total
