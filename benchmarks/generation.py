"""Multi-turn generation: the CPU generator beside batched `transformers.generate`, which keeps its cache.

8 tasks x 8 episodes of 3 turns: a chat prompt of about 50 tokens, 12 sampled tokens a turn, and an observation of 12
tokens between turns. Both sides sample at temperature 1 with no end token, so their token counts are equal. Prompts
have one length, so the baseline pads nothing; it keeps one KV cache through all turns, so it reads each token of an
episode once. Every episode gets other observations, and our cache starts empty, as it does after an update.
"""

import asyncio
import copy
import random
from dataclasses import asdict, dataclass
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

from benchmarks.measure import MODEL, Figures, alternate, seconds
from verl_agentic.cpu_inference import CpuGenerator
from verl_agentic.rollout.generator import Sampling

INSTRUCTIONS = "To calculate, write <calc>2*3</calc>. End with <answer>6</answer>."


@dataclass(frozen=True)
class Shape:
    tasks: int = 8
    siblings: int = 8
    turns: int = 3
    action_tokens: int = 12
    observation_tokens: int = 12


@dataclass(frozen=True)
class Script:
    """All of an episode that the model does not write."""

    prompt: list[int]
    observations: list[list[int]]
    """One after each turn. The last is empty."""


def write_scripts(tokenizer: Any, shape: Shape) -> list[Script]:
    rng = random.Random(0)

    def observation() -> list[int]:
        digits = "".join(rng.choices("0123456789", k=shape.observation_tokens))
        return tokenizer.encode(f"<result>{digits}")[: shape.observation_tokens]

    scripts = []
    for _ in range(shape.tasks):
        question = f"What is {rng.randint(10, 99)} * {rng.randint(10, 99)} + {rng.randint(100, 999)}?"
        messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": question}]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
        scripts += [
            Script(prompt, [*(observation() for _ in range(shape.turns - 1)), []]) for _ in range(shape.siblings)
        ]
    return scripts


@torch.inference_mode()
def with_transformers(model: Any, scripts: list[Script], action_tokens: int) -> list[list[int]]:
    ids = torch.tensor([script.prompt for script in scripts])
    settings = {"max_new_tokens": action_tokens, "do_sample": True, "top_k": 0}
    cache = DynamicCache(config=model.config)
    for observations in zip(*(script.observations for script in scripts), strict=True):
        ids = model.generate(ids, attention_mask=torch.ones_like(ids), past_key_values=cache, **settings)
        ids = torch.cat([ids, torch.tensor(observations, dtype=torch.long)], dim=1)
    return ids.tolist()


async def with_ours(generator: CpuGenerator, scripts: list[Script], action_tokens: int) -> list[list[int]]:
    async def episode(seed: int, script: Script) -> list[int]:
        ids = script.prompt
        for observation in script.observations:
            sample = await generator.generate(ids, Sampling(action_tokens, seed=seed))
            ids = ids + sample.ids + observation
        return ids

    generator.release()
    return await asyncio.gather(*(episode(seed, script) for seed, script in enumerate(scripts)))


def run(repeats: int, shape: Shape | None = None, path: str = MODEL) -> Figures:
    shape = shape or Shape()
    dtype = torch.float32
    tokenizer = AutoTokenizer.from_pretrained(path)
    model = AutoModelForCausalLM.from_pretrained(path, dtype=dtype, attn_implementation="sdpa")
    model.generation_config.eos_token_id = None
    generator = CpuGenerator(copy.deepcopy(model), tokenizer)
    scripts = write_scripts(tokenizer, shape)
    episodes: list[list[int]] = []

    figures = alternate(
        lambda: seconds(lambda: episodes.extend(with_transformers(model, scripts, shape.action_tokens))),
        lambda: seconds(lambda: episodes.extend(asyncio.run(with_ours(generator, scripts, shape.action_tokens)))),
        repeats,
    )
    if len(lengths := {len(ids) for ids in episodes}) != 1:
        raise RuntimeError(f"The two sides did unequal work: episodes have {sorted(lengths)} tokens.")
    figures["shape"] = asdict(shape) | {"prompt_tokens": len(scripts[0].prompt)}
    figures["tokens_computed"] = generator.tokens_computed // repeats
    return {"generation": figures | {"dtype": str(dtype), "threads": torch.get_num_threads()}}
