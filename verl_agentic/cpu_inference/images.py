"""A request's images in the CPU generator. Each is encoded once for each version of the weights."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor

from verl_agentic.vision import tower
from verl_agentic.vision.tokens import KEY_STRIDE, Images, Vision

FEATURE_BYTES = 2**28


@dataclass(frozen=True)
class PromptImages:
    vision: Vision
    urls: dict[int, str]
    """By their numbers in the request's keys."""
    prompt_positions: np.ndarray

    def positions(self, start: int, stop: int) -> np.ndarray:
        """Sampled tokens count on from the prompt."""
        known = self.prompt_positions
        later = np.arange(max(start, known.shape[1]), stop) + known.max() + 1 - known.shape[1]
        return np.concatenate([known[:, start:stop], np.tile(later, (3, 1))], axis=1)


class ImageNumbers:
    """Gives equal images equal keys, so that the prefix cache shares their tokens, and no others'."""

    def __init__(self) -> None:
        self._numbers: LRUCache[bytes, int] = LRUCache(2**16)
        self._unused = count(1)

    def keyed(self, prompt: Sequence[int], images: Images) -> tuple[list[int], PromptImages]:
        numbers = {url: self._number(url) for url in images.urls}
        urls = {number: url for url, number in numbers.items()}
        return images.keys(prompt, numbers.__getitem__).tolist(), PromptImages(
            images.vision, urls, images.positions(prompt)
        )

    def _number(self, url: str) -> int:
        if (digest := hashlib.blake2b(url.encode(), digest_size=16).digest()) not in self._numbers:
            self._numbers[digest] = next(self._unused)
        return self._numbers[digest]


class FeatureCache:
    """The vision tower's outputs for the latest images."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._features: LRUCache[int, Tensor] = LRUCache(FEATURE_BYTES, lambda own: min(own.nbytes, FEATURE_BYTES))

    def clear(self) -> None:
        self._features.clear()

    def rows(self, keys: Tensor, requests: Sequence[PromptImages]) -> Tensor | None:
        """A row for each image token among these keys, which are those of these requests."""
        if not len(keys := keys[keys >= KEY_STRIDE]):
            return None
        owners = {number: images for images in requests for number in images.urls}
        numbers, lengths = (keys // KEY_STRIDE).unique_consecutive(return_counts=True)
        runs = zip(numbers.tolist(), (keys % KEY_STRIDE).split(lengths.tolist()), strict=True)
        return torch.cat([self._of(number, owners[number])[places] for number, places in runs])

    def _of(self, number: int, images: PromptImages) -> Tensor:
        if number not in self._features:
            self._features[number] = tower.encode(self._model, images.vision.inputs([images.urls[number]]))
        return self._features[number]
