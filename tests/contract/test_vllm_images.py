"""Images on a running vLLM engine, through verl's client and server. transformers is the reference."""

import pytest
import torch
from transformers import AutoModelForImageTextToText

from tests.contract.test_vllm import Served
from tests.kit.tiny_vision import reference_logprobs, save_vision_model, seeing_chat
from tests.vision.camera import grow
from verl_agentic.rollout.generator import Sampling
from verl_agentic.training.rows import rows_of


@pytest.mark.parametrize("family", ["idefics3", "qwen2_5_vl", "qwen3_vl"])
def test_a_sample_after_several_images_has_transformers_log_probabilities(vllm_on_cpu, tmp_path, family):
    path = save_vision_model(tmp_path, family, width=2)  # vLLM's CPU attention has no smaller heads.
    served, chat, model = Served(path), seeing_chat(path), AutoModelForImageTextToText.from_pretrained(path)
    reserved = chat.vision.reserved_ids
    # verl's server masks these tokens where it knows the processor. Only a random model gives them any weight.
    masked = reserved if served.server.model_config.processor else ()
    try:
        rows = rows_of(grow(path, served.reference, tasks=2))
        assert {len(row.images) for row in rows} == {3}
        for row in rows:
            prompt = row.ids.tolist()
            sample = served.sample(Sampling(6, banned_ids=reserved, images=chat.images(row.images)), prompt)
            with torch.no_grad():
                expected = reference_logprobs(model, path, prompt + sample.ids, row.images, masked)
            assert sample.logprobs == pytest.approx(expected[-6:].tolist(), abs=2e-4)
    finally:
        served.server.engine.shutdown()
