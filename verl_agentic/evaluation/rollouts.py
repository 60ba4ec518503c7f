"""Loads the model that `eval` measures, and rolls tasks out with it as validation does, in this process."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import Progress

from verl_agentic.episode import Group, Task
from verl_agentic.errors import InfrastructureError, InputError
from verl_agentic.evaluation.endpoint import ChatEndpoint, TokenEndpoint
from verl_agentic.plugin.base import Context
from verl_agentic.recipe.named_model import joined, model_folder, trained
from verl_agentic.recipe.recipe import Recipe
from verl_agentic.recipe.translate import model_configs
from verl_agentic.rollout.barrier import LocalBarrier
from verl_agentic.rollout.chat import Chat
from verl_agentic.rollout.generator import POLICY, Generator
from verl_agentic.rollout.overrides import OVERRIDES, Overrides, overridden
from verl_agentic.rollout.runner import RolloutRunner, without_long_prompts
from verl_agentic.runs.marker import Marker, read_marker
from verl_agentic.side_models.client import OpenAiClient, RefusalError
from verl_agentic.training.step import finish_rewards

logger = logging.getLogger("verl_agentic")


@dataclass(frozen=True)
class Policy:
    """A model to sample from."""

    description: str
    generator: Generator
    context: Context = field(default_factory=Context)

    @property
    def overrides(self) -> Overrides:
        """What a searcher has found, which takes the place of the recipe's values."""
        return self.context.states.get(OVERRIDES, {})


async def roll_out(
    recipe: Recipe, chat: Chat, source: AbstractAsyncContextManager[Policy], tasks: Sequence[Task]
) -> tuple[Policy, list[Group]]:
    """Opens the policy, and grows a scored group for each task."""
    async with source as policy, RolloutRunner(recipe, chat) as runner:
        try:
            overridden(recipe, policy.overrides)
        except InputError as error:
            raise InputError(f"what the checkpoint's search found doesn't fit this recipe: {error}") from None
        lengths = [await runner.prompt_length(task) for task in tasks]
        tasks = without_long_prompts(tasks, lengths, recipe.config.data.max_prompt_length, "prompts", logger.warning)
        barrier, console = LocalBarrier(len(tasks)), Console(stderr=True)
        with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
            bar = progress.add_task("Tasks", total=len(tasks))

            async def grow(index: int, task: Task) -> Group:
                group = await runner.grow(policy.generator, task, index, policy.context, barrier)
                progress.advance(bar)
                return group

            groups = await asyncio.gather(*(grow(index, task) for index, task in enumerate(tasks)))
    finish_rewards(recipe, groups, policy.context)
    return policy, groups


def latest_checkpoint(recipe: Recipe) -> Path | None:
    recipe.folder.check_version()
    return recipe.folder.latest_checkpoint()


@asynccontextmanager
async def served_policy(
    recipe: Recipe, chat: Chat, url: str, model: str | None, api_key_env: str | None, api: str | None
) -> AsyncIterator[Policy]:
    """A server's model, by the `tokens` or the `chat` API."""
    try:
        client = OpenAiClient(url, model, api_key_env)
    except ValueError as error:
        raise InputError(f"--endpoint: {error}") from None
    for plugin in recipe.validation.strategy.walk():
        if plugin.entropy_top_k():
            raise InputError(f"--endpoint: the {plugin} of validation needs entropies, which a server doesn't give")
    for other in trained(recipe.models):
        served = f"'agentic.models.{other}.frozen={{path: NAME, url: URL}}'"
        raise InputError(f"--endpoint serves the policy alone. For the model '{other}', write {served}")
    client.open()
    async with aclosing(client):
        client.model = await _served_model(client)
        name, context = f"{client.model} at {client.url}", _context(recipe, None)
        if recipe.searcher:  # Its prompts suit any model, unlike the run's weights and the rest of its state.
            found = _context(recipe, latest_checkpoint(recipe)).states.get(OVERRIDES, {})
            context = replace(context, states={OVERRIDES: found})
        tokens = TokenEndpoint(client, chat)
        if api == "tokens" or (api is None and await tokens.shares_tokenizer()):
            yield Policy(f"{name}, by token ids", joined(recipe.models, {POLICY: tokens}), context)
        else:
            yield Policy(f"{name}, by chat", joined(recipe.models, {POLICY: ChatEndpoint(client, chat)}), context)
        if dropped := sorted(client.refused - {"max_tokens"}):
            logger.warning("The server refused %s, so it sampled with its own settings.", ", ".join(dropped))


async def _served_model(client: OpenAiClient) -> str:
    """The one that `--model` names, or else the server's only one. Asking also shows at once if the server is down."""
    try:
        names = await client.list_models()
    except InfrastructureError as error:
        if client.model and isinstance(error, RefusalError):
            return client.model  # Not every server lists its models.
        raise InputError(f"--endpoint: {error}") from None
    if not client.model and len(names) != 1:
        raise InputError(f"--model: name the model to use. The server lists: {', '.join(names[:20]) or 'none'}")
    return client.model or names[0]


def local_policy(recipe: Recipe, checkpoint: Path | None) -> Policy:
    """The recipe's models on CPU generators, with the weights of verl's checkpoint or of a Hugging Face folder."""
    policy = _local_model(recipe, checkpoint)
    generators = {POLICY: policy.generator}
    for name, config in model_configs(recipe).items():
        folder = checkpoint and model_folder(checkpoint, name)
        generators[name] = _local_model(recipe.model_copy(update={"config": config}), folder).generator
    return replace(policy, generator=joined(recipe.models, generators))


def _local_model(recipe: Recipe, checkpoint: Path | None) -> Policy:
    from verl_agentic.adapter.checkpoint import Checkpoint, read_adapter

    model = recipe.config.actor_rollout_ref.model
    if checkpoint is None:
        generator = _load_generator(recipe, model.path)
        if model.lora_adapter_path:
            generator.load_adapter(*read_adapter(Path(model.lora_adapter_path)), version=0)
        return Policy(f"the recipe's model, {model.path}", generator, _context(recipe, None))
    if not checkpoint.is_dir():
        raise InputError(f"--checkpoint: no such folder: {checkpoint}")
    if (checkpoint / "config.json").exists():
        generator = _load_generator(recipe, str(checkpoint))
    else:
        saved, generator = Checkpoint(checkpoint), _load_generator(recipe, model.path)
        try:
            generator.load_weights(saved.weights(), version=0, all_or_none=True)
            if adapter := saved.adapter():
                generator.load_adapter(adapter, saved.adapter_config(), version=0)
        except InputError as error:
            raise InputError(f"{checkpoint} doesn't fit {model.path} (--base leaves it out): {error}") from None
    return Policy(f"the checkpoint {checkpoint}", generator, _context(recipe, checkpoint))


def _load_generator(recipe: Recipe, path: str) -> Any:
    from verl_agentic.cpu_inference import CpuGenerator

    model = recipe.config.actor_rollout_ref.model
    try:
        return CpuGenerator.load(
            path,
            tokenizer_path=model.tokenizer_path or model.path,
            dtype=recipe.config.actor_rollout_ref.rollout.dtype if recipe.backend == "cpu" else "auto",
            trust_remote_code=model.trust_remote_code,
            override_config={**model.override_config, "attn_implementation": "sdpa"},
            deterministic=recipe.deterministic,
        )
    except OSError as error:
        raise InputError(f"{path}: the model cannot be loaded: {error}") from None


def _context(recipe: Recipe, checkpoint: Path | None) -> Context:
    """Validation's, with the step and the plugins' state that the checkpoint was saved at."""
    if checkpoint and checkpoint.name == "actor":
        checkpoint = checkpoint.parent
    marker = read_marker(checkpoint) if checkpoint else Marker()
    return Context(marker.step, max(marker.step, 1), recipe.seed, validating=True, states=marker.states)
