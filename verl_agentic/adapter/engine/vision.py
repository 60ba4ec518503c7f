"""What verl's forward passes need for a model with a vision tower, on rows with images or without."""

from functools import partial
from typing import Any

import numpy as np
import torch
from tensordict import NonTensorData, NonTensorStack, TensorDict
from torch import nn
from verl.utils import tensordict_utils as tu

from verl_agentic.adapter.engine.batch import read_images, split_rows
from verl_agentic.vision.images import as_image
from verl_agentic.vision.tokens import QWEN, Vision

NEED_POSITION_AXES = ("glm4v", "qwen2_5_vl", "qwen2_vl")
"""Other models need them only in a batch with images."""
_TOWERS = (".visual", ".vision_model")


def add_inputs(data: TensorDict, model_type: str) -> None:
    """Adds verl's `multi_modal_inputs`, and each token's position in the text, and in time, height and width."""
    vision, rows = tu.get(data, "vision"), read_images(data)
    if vision:
        inputs: list[dict[str, torch.Tensor]] = [vision.inputs(own.urls) if own else {} for own in rows]
        data["multi_modal_inputs"] = NonTensorStack(*map(NonTensorData, inputs))
    if model_type in (QWEN if vision else ()) + NEED_POSITION_AXES:
        axes = []
        for ids, own in zip(split_rows(data["input_ids"]), rows, strict=True):
            counted = np.arange(len(ids))
            axes.append(torch.from_numpy(np.vstack([counted, own.positions(ids) if own else [counted] * 3])))
        data["position_ids"] = tu.nested_tensor_from_tensor_list(axes)


def blank_inputs(vision: Vision) -> dict[str, torch.Tensor]:
    """For a micro-batch without images. FSDP's ranks gather each layer together, so all must run the tower."""
    return vision.inputs([as_image(np.zeros((64, 64, 3), np.uint8))])


def towers(model: Any) -> list[nn.Module]:
    modules = model.named_modules() if isinstance(model, nn.Module) else ()  # Megatron's is a list.
    return [module for name, module in modules if name.endswith(_TOWERS)]


class TowerSchedule:
    """Runs the tower in every micro-batch of a batch that has images, on every rank, so that no rank waits for ever."""

    vision: Vision | None = None
    """The current batch's, if it has images."""

    def __init__(self, model: Any, model_type: str) -> None:
        for tower in towers(model) if model_type in NEED_POSITION_AXES else ():
            tower.forward = partial(self._run_if_needed, tower.forward)
        if model_type == "idefics3" and isinstance(model, nn.Module):
            base = next(module for module in model.modules() if hasattr(module, "inputs_merger"))
            base.register_forward_pre_hook(self._add_blank, with_kwargs=True)

    def _run_if_needed(self, forward: Any, pixels: torch.Tensor, **options: Any) -> Any:
        """verl runs these on a blank image itself, and takes the `mean` of what is no tensor in transformers 5."""
        if not self.vision:
            return pixels.new_zeros(1)
        output = forward(pixels, **options)
        output.mean = output.pooler_output.mean
        return output

    def _add_blank(self, base: nn.Module, arguments: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        if self.vision and options.get("pixel_values") is None:
            device = options["input_ids"].device
            options |= {name: value.to(device) for name, value in blank_inputs(self.vision).items()}
        return arguments, options
