"""Tiny random models that see, pictures for them, and transformers' own log-probabilities to compare with."""

import importlib
from pathlib import Path

import numpy as np
import torch
import transformers
from transformers import AutoConfig, AutoModelForImageTextToText
from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import Qwen2VLImageProcessorPil

from tests.kit.tiny import tiny_tokenizer
from verl_agentic import as_image, open_image
from verl_agentic.rollout.chat import Chat
from verl_agentic.vision.tokens import Vision

FAMILIES = ("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_5", "idefics3")

_TEXT = {"intermediate_size": 32, "num_hidden_layers": 2, "initializer_range": 0.2}
_TEXT |= {"num_attention_heads": 2, "num_key_value_heads": 2, "max_position_embeddings": 2048}
_ROPE = {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 1.0}
_LINEAR = {"layer_types": ["linear_attention", "full_attention"], "linear_num_key_heads": 2}
_LINEAR |= {"linear_num_value_heads": 4, "linear_key_head_dim": 4, "linear_value_head_dim": 8}
_TOWER = {"hidden_size": 32, "intermediate_size": 16, "patch_size": 4, "initializer_range": 0.2}
_QWEN_TOWER = _TOWER | {"depth": 2, "num_heads": 2}
_QWEN_TOKENS = ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>", "<|video_pad|>"]
_TILES = [f"<row_{row}_col_{column}>" for row in (1, 2) for column in (1, 2)]
_IDEFICS_TOKENS = ["<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>", *_TILES]
_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.content is string %}TEXT{% else %}"
    "{% for part in m.content %}{% if part.type == 'image' %}IMAGE{% else %}{{ part.text }}{% endif %}{% endfor %}"
    "{% endif %}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def picture(seed=0, width=24, height=16):
    return as_image(np.random.default_rng(seed).integers(0, 256, (height, width, 3), dtype=np.uint8))


def save_vision_model(folder, family, width=1):
    """As SmolVLM's first template did, that of `idefics3` takes only lists of parts."""
    tokenizer, is_qwen = tiny_tokenizer(), family != "idefics3"
    tokenizer.add_tokens(_QWEN_TOKENS if is_qwen else _IDEFICS_TOKENS, special_tokens=True)
    image, text = ("".join(_QWEN_TOKENS[:3]), "{{ m.content }}") if is_qwen else ("<image>", "")
    tokenizer.chat_template = _TEMPLATE.replace("IMAGE", image).replace("TEXT", text)
    id_of, text_config = tokenizer.convert_tokens_to_ids, _TEXT | {"vocab_size": len(tokenizer)}
    text_config |= {"hidden_size": 32 * width, "head_dim": 16 * width}
    if is_qwen:
        names = ("vision_start", "image", "vision_end", "video")
        settings = {f"{name}_token_id": id_of(token) for name, token in zip(names, _QWEN_TOKENS, strict=True)}
        text_config |= {"rope_parameters": _ROPE | {"mrope_section": [2 * width, 3 * width, 3 * width]}}
        text_config["rope_parameters"] |= {} if family.startswith("qwen2") else {"mrope_interleaved": True}
        text_config |= _LINEAR if family == "qwen3_5" else {}
        own = {
            "qwen2_vl": {"embed_dim": 32},
            "qwen2_5_vl": {"window_size": 16, "fullatt_block_indexes": [1]},
            "qwen3_vl": {"deepstack_visual_indexes": [0]},
        }
        tower = _QWEN_TOWER | {"out_hidden_size": 32 * width} | own.get(family, {})
        processor = Qwen2VLImageProcessorPil(patch_size=4, size={"shortest_edge": 64, "longest_edge": 1024})
    else:
        settings = {"image_token_id": id_of("<image>"), "scale_factor": 2, "pad_token_id": tokenizer.pad_token_id}
        text_config |= {"model_type": "llama", "pad_token_id": None}
        tower = _TOWER | {"num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 16}
        processor = Idefics3ImageProcessorPil(size={"longest_edge": 32}, max_image_size={"longest_edge": 16})
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, text_config=text_config, vision_config=tower, **settings)
    for part in (AutoModelForImageTextToText.from_config(config), tokenizer, processor):
        part.save_pretrained(folder)
    return str(folder)


def seeing_chat(path):
    chat = Chat.load(path)
    chat.vision = Vision.of(path)
    return chat


def reference_inputs(path, text, images):
    """What transformers' processor makes of a template's text. Qwen's is made without its video processor."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(path)
    if "Idefics3" in (Path(path) / "config.json").read_text():
        processor = transformers.Idefics3Processor(Idefics3ImageProcessorPil.from_pretrained(path), tokenizer, 4)
    else:

        class Processor(transformers.Qwen2_5_VLProcessor):
            def check_argument_for_proper_class(self, name, argument):
                pass

        processor = Processor(Qwen2VLImageProcessorPil.from_pretrained(path), tokenizer, None)
    shown = [list(map(open_image, images))] if images else None
    return processor(text=[text], images=shown, return_tensors="pt", add_special_tokens=False)


def reference_logprobs(model, path, ids, images, without=()):
    """Of each token after the first, by the model's own forward pass, which works out the positions itself."""
    ids, image_id = torch.tensor(np.asarray(ids)).long()[None], model.config.image_token_id
    token = "<image>" if model.config.model_type == "idefics3" else "<|image_pad|>"
    inputs = dict(reference_inputs(path, token * len(images), images)) if images else {}
    inputs = {name: value for name, value in inputs.items() if name.startswith(("pixel", "image"))}
    if "image_grid_thw" in inputs:
        inputs["mm_token_type_ids"] = (ids == image_id).int()
    logits = model(input_ids=ids, use_cache=False, **inputs).logits[0, :-1]
    logits = logits.index_fill(1, torch.tensor(without, dtype=torch.long), -torch.inf)
    return logits.log_softmax(-1).gather(1, ids[0, 1:, None])[:, 0]


def undo_verls_patches_afterwards(monkeypatch):
    """verl's engine replaces methods in transformers' classes."""
    for name in ("qwen2_vl", "qwen2_5_vl", "glm4v", "qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"):
        module = importlib.import_module(f"transformers.models.{name}.modeling_{name}")
        for owner in (each for each in vars(module).values() if getattr(each, "__module__", "") == module.__name__):
            for method in {"forward", "fast_pos_embed_interpolate"} & set(vars(owner)):
                monkeypatch.setattr(owner, method, vars(owner)[method])
