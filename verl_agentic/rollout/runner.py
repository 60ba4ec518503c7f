"""Grows trees, in a rollout worker or any other process that has a generator."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from verl_agentic.episode import Episode, Group, StopReason, Task
from verl_agentic.errors import InputError, TrainingError
from verl_agentic.plugin.base import Context, Need, Preview, overrides
from verl_agentic.rollout.barrier import Barrier, LocalBarrier
from verl_agentic.rollout.chat import Chat
from verl_agentic.rollout.config import EnvironmentConfig, Phase, RolloutConfig
from verl_agentic.rollout.faults import describe
from verl_agentic.rollout.generator import Generator, Sampling
from verl_agentic.rollout.guide import Guide
from verl_agentic.rollout.live import LiveEpisode, with_helpers
from verl_agentic.rollout.overrides import OVERRIDES, Overrides, overridden
from verl_agentic.rollout.scope import Scope, together
from verl_agentic.rollout.scoring import Scorer
from verl_agentic.rollout.task_tools import toolbox_for
from verl_agentic.rollout.tool_manager import Toolbox
from verl_agentic.rollout.transcript import TokenLimits
from verl_agentic.rollout.tree import Strategy, Tree
from verl_agentic.rollout.tree_context import TreeContext
from verl_agentic.rollout.turn_writer import EpisodeStart
from verl_agentic.rollout.verifier import Signal


class RolloutRunner:
    """Grows groups. Use it as an async context manager, which starts and stops the tools."""

    def __init__(self, recipe: RolloutConfig, chat: Chat) -> None:
        self._recipe, self._options, self._chat = recipe, recipe.rollout, chat
        self._toolboxes = {name: Toolbox(env.tools, env.tool_manager) for name, env in recipe.environments.items()}
        self._scorers = {name: Scorer(env.verifiers) for name, env in recipe.environments.items()}
        self._verifying = [plugin for plugin in recipe.all_plugins() if overrides(plugin, "verifiers_for")]
        self._forking = Need.FORKS in recipe.needs()
        self._entropy_top_k = max(plugin.entropy_top_k() for plugin in recipe.all_plugins())
        self._variant: tuple[Overrides, RolloutConfig] = {}, recipe

    async def __aenter__(self) -> "RolloutRunner":
        try:
            for toolbox in self._toolboxes.values():
                await toolbox.setup(self._chat)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        for toolbox in self._toolboxes.values():
            await toolbox.teardown()

    async def grow_all(self, generator: Generator, tasks: Sequence[Task], context: Context) -> list[Group]:
        barrier = LocalBarrier(len(tasks))
        return await together(self.grow(generator, task, index, context, barrier) for index, task in enumerate(tasks))

    async def grow(self, generator: Generator, task: Task, index: int, context: Context, barrier: Barrier) -> Group:
        """Grows one task's group. However that ends, nothing of the tree runs or is open afterwards."""
        strategy = self._overridden(context).validation.strategy if context.validating else self._recipe.strategy
        scope = Scope()
        try:
            try:
                shared = self._tree_context(generator, task, index, context, barrier, scope)
                tree = Tree(shared, self._guides(context))
                chosen = _checked(await strategy.grow(tree, self._phase(context).group_size), strategy)
            finally:
                await barrier.leave(index)
            await tree.finish(chosen)
        finally:
            await scope.close()
        failed = [live.episode for live in shared.episodes if live.failed]
        return Group(task, _episodes_of(chosen), shared.generated_tokens, failed)

    async def prompt_length(self, task: Task) -> int:
        """Tokens in the task's prompt, before any guidance or environment's opening."""
        environment, toolbox = self._recipe.environments[task.environment], self._toolbox(task)
        prompt = task.prompt or [{"role": "user", "content": ""}]  # Chat templates refuse an empty conversation.
        messages = EpisodeStart(prompt).messages(environment.system_prompt, toolbox)
        return len(self._chat.segment("prompt", self._chat.render(messages, toolbox.schemas), messages).ids)

    async def preview(self, generator: Generator, task: Task, context: Context) -> Preview:
        """Opens the task's environment, and scores an episode of no turns. It samples nothing."""
        scope, seen = Scope(), Preview()
        try:
            shared = replace(self._tree_context(generator, task, 0, context, LocalBarrier(1), scope), signals=())
            live = Tree(shared, ()).start()
            seen = Preview(await self.prompt_length(task), [spec.as_openai() for spec in live.specs.values()])
            first = (await live.environment.open()).reply or ""
            text = first if isinstance(first, str) else "\n\n".join(message["content"] for message in first)
            seen = replace(seen, observation=text)
            live.end()
            await live.score()
            return replace(seen, problem=live.episode.labels.get("failure"))
        except Exception as error:  # A model may have written the task.
            return replace(seen, problem=describe(error))
        finally:
            await scope.close()

    def _scorer(self, task: Task) -> Scorer:
        own = [verifier for plugin in self._verifying for verifier in plugin.verifiers_for(task)]
        return Scorer(own) if own else self._scorers[task.environment]

    def _overridden(self, context: Context) -> RolloutConfig:
        """The recipe with what a searcher is trying, or has found."""
        if (overrides := context.states.get(OVERRIDES, {})) != self._variant[0]:
            self._variant = overrides, overridden(self._recipe, overrides)
        return self._variant[1]

    def _toolbox(self, task: Task) -> Toolbox:
        return toolbox_for(task, self._toolboxes[task.environment], self._chat)

    def _phase(self, context: Context) -> Phase:
        return self._options.validation if context.validating else self._options.training

    def _tree_context(
        self, generator: Generator, task: Task, index: int, context: Context, barrier: Barrier, scope: Scope
    ) -> TreeContext:
        environment, toolbox = self._overridden(context).environments[task.environment], self._toolbox(task)
        options, phase, validation = self._options, self._phase(context), self._recipe.validation
        turn_tokens = environment.max_turn_tokens or options.max_response_tokens
        sampling = Sampling(
            turn_tokens,
            phase.temperature,
            phase.top_p,
            phase.top_k,
            stop=toolbox.stop_strings,
            end_ids=self._chat.end_ids,
            entropy_top_k=self._entropy_top_k,
        )
        return TreeContext(
            task=task,
            index=index,
            context=context,
            environment=environment,
            signals=self._signals(environment, context),
            chat=self._chat,
            sampling=sampling,
            limits=TokenLimits(options.max_response_tokens, options.max_context_tokens, turn_tokens),
            max_turns=(context.validating and validation.max_turns) or environment.max_turns,
            generator=generator,
            toolbox=toolbox,
            usual_specs=self._toolboxes[task.environment].specs,
            scorer=self._scorer(task),
            barrier=barrier,
            scope=scope,
            forking=self._forking,
            guards=environment.guards if validation.guards or not context.validating else (),
            verl_config=options.verl_config,
            route_by_root=options.route_by_root,
        )

    def _guides(self, context: Context) -> Sequence[Guide]:
        held_out = context.validating and not context.probing
        return () if held_out and not self._recipe.validation.guides else self._recipe.guides

    def _signals(self, environment: EnvironmentConfig, context: Context) -> Sequence[Signal]:
        """Without shapers, validation measures only what its verifiers and its strategy need."""
        if not context.validating or self._recipe.validation.shapers:
            return self._recipe.signals
        readers = [*environment.verifiers, self._recipe.validation.strategy]
        needs = {need for reader in readers for plugin in reader.walk() for need in plugin.needs()}
        needed: list[Signal] = []
        for signal in reversed(self._recipe.signals):  # A signal may need one that is listed before it.
            if signal.gives() & needs:
                needed.insert(0, signal)
                needs |= signal.needs()
        return needed


def _checked(grown: object, strategy: Strategy) -> list[LiveEpisode]:
    """What a strategy returned, as a list of distinct live episodes."""
    chosen = list(grown) if isinstance(grown, Iterable) else None
    if chosen is None or not all(isinstance(live, LiveEpisode) for live in chosen):
        got = f"a list of {type(chosen[0]).__name__}" if chosen else type(grown).__name__
        raise TrainingError(f"the {strategy} must return a list of LiveEpisode from `grow`, not {got}")
    if len(set(chosen)) < len(chosen):
        raise TrainingError(f"the {strategy} returned an episode twice. To repeat one, fork it.")
    return chosen


def _episodes_of(chosen: Sequence[LiveEpisode]) -> list[Episode]:
    """Those that did not fail, each followed by its helpers, which are trained only if it is."""
    episodes = []
    for live in chosen:
        if live.failed:
            continue
        trained = live.episode.trained
        for episode in with_helpers(live):
            # The row of an episode that had no room for one token may not fit the engine.
            had_no_room = not episode.action_tokens and episode.stop is StopReason.LENGTH
            episode.trained = episode.trained and trained and not had_no_room
            episodes.append(episode)
    return episodes


def without_long_prompts(
    tasks: Sequence[Task], lengths: Sequence[int], limit: int, what: str, warn: Callable[[str], None] | None
) -> list[Task]:
    """The tasks whose prompts fit. None is ever cut.

    Without `warn`, or if an environment would have no task left, a long prompt is an error.
    """
    measured = list(zip(tasks, lengths, strict=True))
    kept = [task for task, length in measured if length <= limit]
    if long := [f"{task.id} has {length}" for task, length in measured if length > limit]:
        message = (
            f"{len(long)} of {len(tasks)} {what} are longer than data.max_prompt_length={limit} ({', '.join(long[:3])})"
        )
        if warn is None or {task.environment for task in tasks} - {task.environment for task in kept}:
            raise InputError(message)
        warn(f"{message}. They are left out.")
    return kept
