"""Keeps a pass's resident memory near what its tensors need.

glibc seldom fits an aligned block into the hole that one of the same size left, so a pass leaves holes between its
saved activations, up to half as large again. Their pages stay resident until they are handed back.
"""

import ctypes
from collections.abc import Callable

import psutil
from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer

SLACK = 128 * 2**20


def trim_between_layers(model: nn.Module) -> None:
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trimmer = _Trimmer(trim)
        for layer in model.modules():
            if isinstance(layer, GradientCheckpointingLayer):
                layer.register_forward_hook(trimmer.after_layer)


class _Trimmer:
    """Pages that were handed back are slow to get again, so this trims only when memory passes its earlier peak."""

    def __init__(self, trim: Callable[[int], int]) -> None:
        self.trim = trim
        self.needed = 0

    def after_layer(self, layer: nn.Module, inputs: object, output: object) -> None:
        self.check()
        if isinstance(output, Tensor) and output.requires_grad:
            output.register_hook(lambda grad: self.check())

    def check(self) -> None:
        process = psutil.Process()
        if process.memory_info().rss > self.needed + SLACK:
            self.trim(0)
            self.needed = max(self.needed, process.memory_info().rss)
