"""A generator without a model. It writes nonsense, the same for the same seed."""

import random
from collections.abc import Sequence
from functools import cache
from typing import Any

from verl_agentic.rollout.chat import Chat
from verl_agentic.rollout.generator import Sample, Sampling

_PHRASES = ("", "5", "<answer>5</answer>", "<answer>", '{"name": "echo", "arguments": ', "</", "```\n", "é\x00😀", "\n")


class Babbler:
    def __init__(self, phrases: Sequence[str]) -> None:
        """About half of what it writes is drawn from `phrases`. A third of its phrases break off in the middle."""
        self.chat = byte_chat()
        self._phrases = phrases or _PHRASES

    async def generate(self, prompt: Sequence[int], sampling: Sampling, route: str) -> Sample:
        rng = random.Random(sampling.seed)
        phrases = [rng.choice(rng.choice([self._phrases, _PHRASES])) for _ in range(rng.randrange(5))]
        text = "".join(phrase[: rng.choice([None, None, len(phrase) // 2])] for phrase in phrases)
        allowed = [token for token in self.chat.encode(text) if token not in sampling.banned_ids]
        ids = [*allowed, sampling.end_ids[0]][: sampling.max_tokens]
        entropies = [rng.random() for _ in ids] if sampling.entropy_top_k else []
        return Sample(ids, [-rng.random() for _ in ids], "end" if len(ids) > len(allowed) else "length", entropies)

    async def score(self, prompt: Sequence[int], continuation: Sequence[int], route: str) -> list[float]:
        return [-random.Random(len(prompt) + token).random() for token in continuation]


def byte_tokenizer() -> Any:
    """One token a byte, with ChatML's special tokens and template."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({character: index for index, character in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|im_end|>", pad_token="<|pad|>")
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|im_start|>"]})
    tokenizer.chat_template = (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    return tokenizer


@cache
def byte_chat() -> Chat:
    return Chat(byte_tokenizer())
