from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

from pydantic import NonNegativeInt, PositiveInt

from verl_agentic import Context, Episode, Group, LiveEpisode, Selector, Setup, SideModel, State, Task, Tree, Turn
from verl_agentic_methods._shared.strategies import Wrapper, counted
from verl_agentic_methods._shared.tasks import column, last_user_message
from verl_agentic_methods._shared.teacher import ask
from verl_agentic_methods._shared.text import shortened
from verl_agentic_methods.guidance._shared import numbered, reference_actions

CACHE = "bepa_cache"

REQUEST = """Task: {task}

An expert solved it with these actions:
{trace}

Condense them into a short plan that another agent could follow."""


class BepaCache(Selector):
    """Keeps a success for each task, which replaces one episode of a group that failed throughout.

    The episode, labelled `injected`, is trained as if just sampled, and is left out of the step's metrics.
    """

    name = "bepa"
    paper = "arXiv 2601.05787"
    evidence = "abstract"

    success_threshold: float = 1.0
    """The least accuracy that succeeds."""
    refresh: bool = True
    """Whether a group's own success replaces the stored one, or becomes the first."""

    def gives(self) -> set[str]:
        return {CACHE}

    def check(self, setup: Setup) -> None:
        setup.require_groups()

    def keep(self, groups: list[Group], context: Context) -> list[Group]:
        kept = [self._rescued(group, context) for group in groups]
        injected = sum(new is not old for new, old in zip(kept, groups, strict=True))
        context.metrics["bepa/injected"] = context.metrics.get("bepa/injected", 0) + injected
        return kept

    def after_step(self, state: State, groups: Sequence[Group], context: Context) -> None:
        cache, seeded = state.setdefault("_cache", {}), state.setdefault("seeded", {})
        for group in groups:
            successes = [each for each in self._successes(group) if each.trained and not each.replayed]
            if successes and self.refresh:
                cache[group.task.id] = _for_cache(context.rng(self.name, group.task.id).choice(successes))
            elif seed := _seed(group):
                cache[group.task.id] = seed
            if group.task.id in cache or (group.counted and not self._successes(group)):
                seeded[group.task.id] = True
        context.metrics["bepa/cached"] = len(cache)

    def _successes(self, group: Group) -> list[Episode]:
        return [episode for episode in group.counted if episode.accuracy >= self.success_threshold]

    def _rescued(self, group: Group, context: Context) -> Group:
        entry = context.state(self).get("_cache", {}).get(group.task.id) or _seed(group)
        if not entry or len(group.counted) < 2 or self._successes(group):
            return group
        parents = {episode.parent.id for episode in group.episodes if episode.parent}
        out = next((episode for episode in group.counted if episode.id not in parents), group.counted[-1])
        own = [episode for episode in group.episodes if "bepa_plan" not in episode.labels]
        # A new group, so that the step's metrics still describe what the policy did.
        return replace(group, episodes=[deepcopy(entry) if episode is out else episode for episode in own])


class BepaSeeds(Wrapper):
    """The first time that a task with nothing in the cache fails throughout, the policy re-enacts an expert's plan."""

    name = "bepa"
    paper = BepaCache.paper
    evidence = "abstract"

    seed_attempts: NonNegativeInt = 4
    """Episodes with the plan in their prompt. The first success seeds the cache."""
    plan_column: str = "plan"
    """The task's column with the plan, as text."""
    trace_column: str = "reference_actions"
    """For a task without a plan, the column with the expert's actions."""
    planner: SideModel | None = None
    """Condenses those actions into a plan. Without it, they are the plan."""
    max_tokens: PositiveInt = 128
    """The most tokens of a plan that it writes."""
    success_threshold: float = 1.0
    """The least accuracy that succeeds, as for the selector."""

    def needs(self) -> set[str]:
        return {CACHE}

    def check(self, setup: Setup) -> None:
        super().check(setup)
        for other in setup.plugins:
            if isinstance(other, BepaCache) and other.success_threshold != self.success_threshold:
                raise ValueError(f"its success_threshold must equal the selector's, {other.success_threshold:g}")

    async def grow(self, tree: Tree, size: int) -> list[LiveEpisode]:
        grown = await self.grow_inner(tree, size)
        scores = [episode.accuracy for episode in counted(grown)]
        seeded = tree.task.id in tree.context.state(self).get("seeded", {})
        if seeded or not scores or max(scores) >= self.success_threshold or not self.seed_attempts:
            return grown
        if not (plan := await self._plan(tree.task)):
            return grown
        hint = f"Follow this plan:\n{plan}"
        planned = tree.hinted(hint, labels={"bepa_plan": hint})
        for live in await tree.finish(planned.start() for _ in range(self.seed_attempts)):
            if not live.failed and live.episode.accuracy >= self.success_threshold:
                live.episode.counted = live.episode.trained = False
                return [*grown, live]
        return grown

    async def _plan(self, task: Task) -> str:
        if plan := column(task, self.plan_column, None):
            return plan if isinstance(plan, str) else numbered(reference_actions(task, self.plan_column))
        trace = numbered(reference_actions(task, self.trace_column))
        if not trace or self.planner is None:
            return trace
        request = REQUEST.format(task=shortened(last_user_message(task.prompt), 2000), trace=shortened(trace, 6000))
        return await ask(self.planner, request, self.max_tokens) or trace


def _seed(group: Group) -> Episode | None:
    return next((_for_cache(episode) for episode in group.episodes if "bepa_plan" in episode.labels), None)


def _for_cache(episode: Episode) -> Episode:
    """The episode without the plan, and without its ties to the tree and the step that it came from."""
    labels = {**episode.labels, "injected": True}
    plan = labels.pop("bepa_plan", None)

    def plain(turn: Turn) -> Turn:
        context = turn.context
        if plan and context:
            context = [{**each, "content": each["content"].replace(f"\n\n{plan}", "")} for each in context]
        return replace(turn, prompt=turn.trained_prompt or turn.prompt, trained_prompt=None, context=context)

    own = replace(episode, id="injected", turns=[*map(plain, episode.turns)], parent=None, labels=labels, arrays={})
    return replace(own, counted=True, trained=True, train_from=0, replayed=True)
