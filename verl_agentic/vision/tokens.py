"""The tokens, positions and pixel values that stand for images, by the model's own image processor."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from verl_agentic.errors import InputError, TrainingError
from verl_agentic.vision.images import open_image

if TYPE_CHECKING:
    from torch import Tensor

QWEN = ("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe")
"""These give a token a position in time, in height and in width."""
MODEL_TYPES = (*QWEN, "idefics3")
CANNOT_SEE = "only the models Qwen2-VL, Qwen2.5-VL, Qwen3-VL, Qwen3.5, SmolVLM and Idefics3 can see images"
KEY_STRIDE = 2**20
"""Above any vocabulary, and any image's number of tokens."""


class _Expansion(NamedTuple):
    """What takes the place of an image's one token in the template's text."""

    ids: list[int]
    grid: tuple[int, int] | None = None
    """The rows and columns of its tokens, for Qwen."""


@dataclass(frozen=True)
class Vision:
    """How a model takes images. It is small, and each process loads the image processor when it first needs it."""

    path: str
    model_type: str
    image_id: int
    reserved_ids: tuple[int, ...]
    """The tokens that the model fills in from pixels, so that it must never sample one."""
    options_json: str = "{}"
    """The image processor's settings, in place of its own."""

    @classmethod
    def of(cls, path: str, options: Mapping[str, Any] | None = None) -> Self | None:
        """None for a model that cannot see."""
        from transformers import AutoConfig, PretrainedConfig

        if PretrainedConfig.get_config_dict(path)[0].get("model_type") not in MODEL_TYPES:
            return None
        config = AutoConfig.from_pretrained(path)
        reserved = (config.image_token_id, *([config.video_token_id] if config.model_type in QWEN else []))
        return cls(path, config.model_type, config.image_token_id, reserved, json.dumps(dict(options or {})))

    @property
    def options(self) -> dict[str, Any]:
        return json.loads(self.options_json)

    @property
    def server_options(self) -> dict[str, Any]:
        """For a server's processor. Idefics3's doesn't work out a tile's tokens from its size."""
        tiles = {} if self.model_type in QWEN else {"image_seq_len": _idefics_processor(self).image_seq_len}
        return self.options | tiles

    def expand(self, ids: Sequence[int], images: Sequence[str]) -> list[int]:
        """The template's tokens, with all of each image's in the place of its one."""
        if (places := ids.count(self.image_id)) != len(images):
            raise InputError(f"the model's chat template shows {places} of these messages' {len(images)} images")
        expansions = (_expansion(self, image).ids for image in images)
        return [new for token in ids for new in (next(expansions) if token == self.image_id else [token])]

    def inputs(self, images: Sequence[str]) -> dict[str, Tensor]:
        """The model's arguments for these images. Those of several rows can be joined along the first axis."""
        import torch

        each = [_inputs(self, image) for image in images]
        return each[0] if len(each) == 1 else {name: torch.cat([own[name] for own in each]) for name in each[0]}

    def count(self, image: str) -> int:
        """How many of its tokens the vision tower fills in."""
        return _expansion(self, image).ids.count(self.image_id)


@dataclass(frozen=True)
class Images:
    """The images that a sequence's tokens stand for, in order."""

    vision: Vision
    urls: tuple[str, ...]

    def keys(self, ids: Sequence[int] | np.ndarray, number: Callable[[str], int]) -> np.ndarray:
        """The ids, but with each image token told apart by its image's number, from 1, and by its place in it.

        Sequences that start with the same keys start with the same computation, which their ids don't tell.
        """
        keys = np.array(ids, dtype=np.int64)
        for url, places in self._places(ids):
            keys[places] = number(url) * KEY_STRIDE + np.arange(len(places))
        return keys

    def positions(self, ids: Sequence[int] | np.ndarray) -> np.ndarray:
        """Each token's position in time, height and width. The text after an image counts on from its longer side."""
        positions = np.tile(np.arange(len(ids)), (3, 1))
        for url, places in self._places(ids):
            if grid := _expansion(self.vision, url).grid:
                positions[:, places] = positions[0, places[0]] + np.indices((1, *grid)).reshape(3, -1)
                positions[:, places[-1] + 1 :] -= len(places) - max(grid)
        return positions

    def collapsed(self, ids: Sequence[int]) -> list[int]:
        """The reverse of `Vision.expand`, for a server that expands them itself."""
        short = list(ids)
        for url, places in reversed([*self._places(ids)]):
            own = _expansion(self.vision, url).ids
            start = places[0] - own.index(self.vision.image_id)
            short[start : start + len(own)] = [self.vision.image_id]
        return short

    def _places(self, ids: Sequence[int] | np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        places = np.flatnonzero(np.asarray(ids) == self.vision.image_id)
        ends = np.cumsum([0, *map(self.vision.count, self.urls)])
        if ends[-1] != len(places):
            raise TrainingError(f"a sequence has {len(places)} image tokens, and its images take {ends[-1]}")
        return zip(self.urls, np.split(places, ends[1:]), strict=False)


def keys_of(rows: Sequence[np.ndarray], images: Sequence[Images | None]) -> tuple[list[np.ndarray], list[str]]:
    """Each row's `Images.keys`, and the distinct images in the order of their numbers."""
    urls = list(dict.fromkeys(url for own in images if own for url in own.urls))
    numbers = {url: number for number, url in enumerate(urls, 1)}
    return [own.keys(ids, numbers.__getitem__) if own else ids for ids, own in zip(rows, images, strict=True)], urls


@lru_cache(16)
def _inputs(vision: Vision, image: str) -> dict[str, Tensor]:
    import torch

    with torch.inference_mode(False):  # What a generator leaves in the cache may be trained on.
        inputs = _image_processor(vision)([open_image(image)], return_tensors="pt")
    if vision.model_type in QWEN:
        return dict(inputs)
    # Each tile is an example of its own, so that images with unlike numbers of tiles can be joined.
    return {name: inputs[name].transpose(0, 1) for name in ("pixel_values", "pixel_attention_mask")}


@lru_cache(256)
def _expansion(vision: Vision, image: str) -> _Expansion:
    return _expansion_of_size(vision, open_image(image).size)


@lru_cache(4096)
def _expansion_of_size(vision: Vision, size: tuple[int, int]) -> _Expansion:
    from PIL import Image

    blank = Image.new("RGB", size)
    if vision.model_type not in QWEN:
        tiler = _idefics_processor(vision)
        return _Expansion(tiler(text=tiler.image_token, images=[blank], add_special_tokens=False)["input_ids"][0])
    processor = _image_processor(vision)
    rows, columns = (int(side) // processor.merge_size for side in processor([blank])["image_grid_thw"][0][1:])
    return _Expansion([vision.image_id] * rows * columns, (rows, columns))


@cache
def _image_processor(vision: Vision) -> Any:
    """The kind that needs no torchvision."""
    from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil
    from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import Qwen2VLImageProcessorPil

    kind: Any = Qwen2VLImageProcessorPil if vision.model_type in QWEN else Idefics3ImageProcessorPil
    options = {name: value for name, value in vision.options.items() if name != "image_seq_len"}
    if unknown := sorted(options.keys() - kind.valid_kwargs.__annotations__.keys()):
        raise InputError(f"data.mm_processor_kwargs: the model's image processor has no setting '{unknown[0]}'")
    try:
        return kind.from_pretrained(vision.path, **options)
    except OSError:
        raise InputError(f"{vision.path} lacks its image processor's file, preprocessor_config.json") from None


@cache
def _idefics_processor(vision: Vision) -> Any:
    from transformers import AutoConfig, AutoTokenizer, Idefics3Processor

    config, images = AutoConfig.from_pretrained(vision.path), _image_processor(vision)
    edge, cell = images.max_image_size["longest_edge"], config.vision_config.patch_size * config.scale_factor
    if edge % cell:
        raise InputError(f"data.mm_processor_kwargs: max_image_size must be a multiple of {cell}, not {edge}")
    return Idefics3Processor(images, AutoTokenizer.from_pretrained(vision.path), image_seq_len=(edge // cell) ** 2)
