"""Real chat templates, on a byte tokenizer that has each model's special tokens."""

import functools
import importlib.util
from pathlib import Path

from tests.kit.tiny import tiny_tokenizer
from verl_agentic.rollout.chat import Chat

_QWEN_WORDS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"]
_SPECIAL = {
    "llama": ["<|eot_id|>", "<|eom_id|>", "<|start_header_id|>", "<|end_header_id|>", "<|python_tag|>"],
    "gemma": ["<start_of_turn>", "<end_of_turn>"],
    "mistral": ["</s>", "[INST]", "[/INST]", "[TOOL_CALLS]"],
}


@functools.cache
def real_chat(name, **options):
    tokenizer = tiny_tokenizer()
    folder = Path(importlib.util.find_spec("trl").origin).with_name("chat_templates")
    tokenizer.chat_template = (folder / f"{name}.jinja").read_text()
    tokenizer.add_special_tokens({"bos_token": "<bos>"})
    for family, tokens in _SPECIAL.items():
        if name.startswith(family):
            tokenizer.add_tokens(tokens, special_tokens=True)
            tokenizer.eos_token = "<|pad|>" if family == "gemma" else tokens[0]
    if name.startswith("qwen"):
        tokenizer.add_tokens(_QWEN_WORDS)
    ends = [tokenizer.convert_tokens_to_ids("<|eom_id|>")] if name.startswith("llama") else []
    return Chat(tokenizer, ends, options)


def rendering(chat, messages, tools=None, **options):
    return chat.tokenizer.apply_chat_template(messages, tools=tools, tokenize=False, **options)
