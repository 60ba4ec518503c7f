"""Tokens and log-probabilities with images, from the CPU generator, against transformers'."""

import asyncio

import numpy as np
import pytest
import torch
from transformers import AutoModelForImageTextToText

from tests.kit.tiny_vision import picture, reference_inputs, reference_logprobs, seeing_chat
from tests.vision.camera import grow
from verl_agentic.cpu_inference import CpuGenerator
from verl_agentic.rollout.generator import Sampling
from verl_agentic.training.rows import rows_of
from verl_agentic.vision import tower

pytestmark = pytest.mark.slow


def test_a_prompts_tokens_are_the_processors(path):
    chat, images = seeing_chat(path), [picture(0), picture(1, 9, 40), picture(0)]
    messages = [
        {"role": "system", "content": "Look."},
        {"role": "user", "content": "\ufffcA\ufffc B", "images": images},
    ]
    segment = chat.segment("prompt", text := chat.render(messages), messages)
    assert "Look." in text
    assert segment.ids == reference_inputs(path, text, images)["input_ids"][0].tolist()
    assert chat.images(images).collapsed(segment.ids) == chat.encode_rendered(text)


@pytest.mark.parametrize("options", [{}, {"max_batched_tokens": 5, "cache_tokens": 150}, {"deterministic": True}])
@torch.no_grad()
def test_samples_have_transformers_log_probabilities(path, options):
    """With few tokens a pass, images are cut into chunks, and a small cache gives its slots to other tokens."""
    model = AutoModelForImageTextToText.from_pretrained(path)
    rows = rows_of(grow(path, CpuGenerator.load(path, **options)))
    assert sorted(len(row.images) for row in rows) == [2] * 3 + [3] * 6
    for row in rows:
        expected = reference_logprobs(model, path, row.ids, row.images)[row.prompt_length - 1 :].numpy()
        np.testing.assert_allclose(row.generator_logprobs[row.actions], expected[row.actions], atol=2e-4)


def test_an_image_is_encoded_once_for_each_version_of_the_weights(model_of, monkeypatch):
    path, encoded, encode = model_of("qwen3_vl"), [], tower.encode
    monkeypatch.setattr(tower, "encode", lambda *arguments: encoded.append(1) or encode(*arguments))
    generator = CpuGenerator.load(path)
    distinct = {image for row in rows_of(grow(path, generator)) for image in row.images}
    assert len(encoded) == len(distinct) == 4
    generator.load_weights([], version=1)
    grow(path, generator)
    assert len(encoded) == 8


def test_the_model_never_samples_an_images_token(model_of):
    path = model_of("qwen2_5_vl")
    generator, reserved = CpuGenerator.load(path), list(seeing_chat(path).vision.reserved_ids)
    head = torch.zeros_like(AutoModelForImageTextToText.from_pretrained(path).lm_head.weight)
    head[reserved] = 100 * torch.tensor([[1.0], [-1.0]]) * torch.randn(32)
    generator.load_weights([("lm_head.weight", head)], version=1)
    assert asyncio.run(generator.generate([1, 2], Sampling(1))).ids[0] in reserved
    for row in rows_of(grow(path, generator)):
        assert not np.isin(row.ids[row.prompt_length :][row.actions], reserved).any()
