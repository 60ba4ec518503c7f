"""Runs a plugin in real rollouts, with a random generator and stand-ins for the other kinds."""

import asyncio
import random
import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from typing import Any
from zlib import crc32

from verl_agentic.episode import Call, Episode, Group, Message, Result, Task, Turn
from verl_agentic.plugin.base import Context, Need, Plugin
from verl_agentic.plugin.registry import Registry
from verl_agentic.rollout.chat import Chat
from verl_agentic.rollout.config import Phase, RolloutOptions
from verl_agentic.rollout.environment import EnvironmentBuilder
from verl_agentic.rollout.generator import Sample, Sampling
from verl_agentic.rollout.guard import Guard
from verl_agentic.rollout.guide import Guide
from verl_agentic.rollout.live import Agent, LiveEpisode
from verl_agentic.rollout.tool import Tool
from verl_agentic.rollout.tool_manager import ToolManager, ToolSpecs
from verl_agentic.rollout.tree import Strategy, Tree
from verl_agentic.rollout.verifier import Signal, Verifier
from verl_agentic.training.config import TrainingConfig
from verl_agentic.training.run import LocalWorkers
from verl_agentic.vision.images import images_in

_registry = cache(Registry)
_GROUP_SIZE = 8
_PHRASES = ("", "5", "<answer>5</answer>", "<answer>", '{"name": "echo", "arguments": ', "</", "```\n", "é\x00😀", "\n")
_VALUE_OF_TYPE: dict[str, Any] = {
    "string": "2 + 3",
    "integer": 2,
    "number": 0.5,
    "boolean": True,
    "array": [],
    "object": {},
}


@dataclass(frozen=True)
class RolloutTrial:
    """A plugin under test, with the plugins that it needs beside it. Without tasks, it gets small sums."""

    plugin: Plugin
    after: Sequence[Plugin]
    tasks: Sequence[Task]
    chat: Chat

    def grow(
        self, runs: int = 1, max_turns: int = 4, tokens: int = 2048, forking: bool = False, greedy: bool = False
    ) -> list[list[Group]]:
        """Has one rollout worker grow the same tasks `runs` times, and returns each time's groups."""
        recipe = self.recipe(max_turns, _Forking(within_turns=not greedy) if forking else {"name": "flat"})
        recipe.rollout = RolloutOptions(tokens, 8192, Phase(_GROUP_SIZE, temperature=float(not greedy)))
        generator = RandomGenerator(self.chat, self._call_like_phrases(recipe.environments["default"].tool_manager))
        sums = [Task(str(n), [{"role": "user", "content": f"What is {n} + {5 - n}?"}], "5") for n in range(3)]
        with LocalWorkers(recipe, self.chat) as workers:
            return [workers.grow(generator, deepcopy(self.tasks) or sums, Context()) for _ in range(runs)]

    def recipe(self, max_turns: int, strategy: object) -> TrainingConfig:
        plugins = deepcopy([*self.after, self.plugin])

        def given(kind: Any, *stand_ins: Any) -> list[Any]:
            return [plugin for plugin in plugins if isinstance(plugin, kind)] or list(stand_ins)

        keys = {
            "max_turns": max_turns,
            "tools": given(Tool, _Echo()),
            "tool_manager": given(ToolManager, _Numbered())[-1],
            "agent": given(Agent, {"name": "react"})[-1],
            "environment": given(EnvironmentBuilder, {"name": "tools"})[-1],
            "guards": given(Guard),
            "rewards": given(Verifier, _Parity()),
            "strategy": given(Strategy, strategy)[-1],
        }
        return TrainingConfig.from_keys(keys | {"guides": given(Guide), "signals": given(Signal)}, _registry())

    def _call_like_phrases(self, manager: ToolManager) -> list[str]:
        """Text that the manager may take for a call, or for part of one, from its instructions or the chat template."""
        specs = {spec.name: spec for spec in asyncio.run(_Echo().setup())}
        if manager.uses_template:
            return [self.chat.render_call(Call("echo", {"text": "5"}))]
        instructions = manager.instructions(specs)
        openings = [f"{opening}\n" for opening in re.findall(r"\S*echo>?", instructions)]
        return [*instructions.splitlines(), *openings, *manager.stop_strings(specs)]


class _Echo(Tool):
    name = "echo"

    async def run(self, text: str) -> str:
        """Repeats the text."""
        return text


class _Parity(Verifier):
    name = "parity"

    async def verify(self, episode: Episode, task: Task) -> float:
        return episode.action_tokens % 2


class _Numbered(ToolManager):
    """`call 0` has arguments that fit the tool's schema, `call 1` has none, and `call 2` has wrong types."""

    name = "numbered"

    def instructions(self, specs: ToolSpecs) -> str:
        return "call 0\ncall 0\ncall 0\ncall 1\ncall 2"

    def parse(self, text: str, specs: ToolSpecs) -> list[Call]:
        calls = []
        for number in re.findall("call ([012])", text) if specs else ():
            spec = random.Random(text).choice(list(specs.values()))
            properties = spec.parameters.get("properties", {})
            fitting = {name: _VALUE_OF_TYPE.get(str(schema.get("type")), "2") for name, schema in properties.items()}
            mistyped = {name: [None] for name in properties}
            calls.append(Call(spec.name, {"0": fitting, "1": {}, "2": mistyped}[number]))
        return calls

    def reply(self, calls: Sequence[Call], results: Sequence[Result]) -> list[dict[str, Any]]:
        return [{"role": "user", "content": result.text} for result in results]


class _Forking(Strategy):
    """Forks each episode after its first turn, and with `within_turns` halfway through its tokens too."""

    name = "forking"

    within_turns: bool

    def needs(self) -> set[str]:
        return {Need.FORKS}

    async def grow(self, tree: Tree, size: int) -> list[LiveEpisode]:
        # The prefixes make the episodes differ even at temperature 0.
        started = (tree.start(prefix="" if self.within_turns else f"{index} ") for index in range(size))
        roots = [live for live in await tree.finish(started) if live.episode.action_tokens]
        forks = [live.fork(turns=1) for live in roots]
        for live in roots if self.within_turns else ():
            forks.append(live.fork(tokens=int(live.episode.positions[live.episode.action_tokens // 2])))
        return [*roots, *forks]


@dataclass(frozen=True)
class RandomGenerator:
    """A generator without a model. It writes nonsense: the same for the same seed, or at temperature 0 the same prompt.

    About half of what it writes is drawn from `phrases`. A third of its phrases break off in the middle.
    """

    chat: Chat
    phrases: Sequence[str]

    async def generate(self, prompt: Sequence[int], sampling: Sampling, route: str) -> Sample:
        rng = random.Random(sampling.seed if sampling.temperature else str(prompt))
        phrases = [rng.choice(rng.choice([self.phrases or _PHRASES, _PHRASES])) for _ in range(rng.randrange(5))]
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


class TrialChat(Chat):
    """Spells an image as its checksum, so that a plugin that shows images can be checked without a model that sees."""

    def render(self, messages: Sequence[Message], tools: Sequence[Mapping[str, Any]] = ()) -> str:
        return super().render(_spelt(messages), tools)

    def render_reply(self, messages: Sequence[Message], turn: Turn) -> str:
        return super().render_reply(_spelt(messages), turn)

    def images(self, urls: Sequence[str]) -> None:
        return None


def _spelt(messages: Sequence[Message]) -> list[Message]:
    sums = ("".join(f"[{crc32(image.encode())}]" for image in images_in([message])) for message in messages)
    return [
        own | {"content": own["content"] + text, "images": ()} if text else own
        for own, text in zip(messages, sums, strict=True)
    ]


@cache
def byte_chat() -> TrialChat:
    return TrialChat(byte_tokenizer())
