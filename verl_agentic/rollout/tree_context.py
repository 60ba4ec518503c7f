"""What the episodes of one tree share. Plugins see only the part that `Tree` shows."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from verl_agentic.episode import Task
from verl_agentic.plugin.base import Context, derive_seed
from verl_agentic.rollout.barrier import Barrier
from verl_agentic.rollout.chat import Chat
from verl_agentic.rollout.generator import Generator, Sampling
from verl_agentic.rollout.guard import Guard
from verl_agentic.rollout.prompts import PromptRenderer
from verl_agentic.rollout.scope import Scope
from verl_agentic.rollout.scoring import Scorer
from verl_agentic.rollout.tool_manager import Toolbox, ToolSpecs
from verl_agentic.rollout.transcript import TokenLimits
from verl_agentic.rollout.verifier import Signal

if TYPE_CHECKING:
    from verl_agentic.rollout.config import EnvironmentConfig
    from verl_agentic.rollout.live import LiveEpisode


@dataclass(eq=False, kw_only=True)
class TreeContext:
    """One tree's task, plugins, generator and limits."""

    task: Task
    index: int
    context: Context
    environment: EnvironmentConfig
    signals: Sequence[Signal]
    chat: Chat
    sampling: Sampling
    limits: TokenLimits
    max_turns: int
    generator: Generator
    toolbox: Toolbox
    usual_specs: ToolSpecs
    """The recipe's tools. Those of `toolbox` are the task's, which may differ."""
    scorer: Scorer
    barrier: Barrier
    scope: Scope
    forking: bool
    """Whether any plugin of the run forks, so that tools must keep copies of their state."""
    guards: Sequence[Guard] = ()
    route_by_root: bool = False
    verl_config: Any = None
    episodes: list[LiveEpisode] = field(default_factory=list)
    routed_contexts: dict[bytes, bytes] = field(default_factory=dict)
    """Each distinct `Routing.context`, so that equal ones are kept once."""
    generated_tokens: int = 0
    roots: int = 0
    """How many episodes have been started, which numbers them."""
    exchanges: int = 0
    """How many times `Tree.exchange` has been called, which pairs each call with the other tasks'."""

    @cached_property
    def seed(self) -> int:
        step = None if self.context.validating else self.context.step
        return derive_seed(self.context.seed, step, self.task.id, self.index)

    @cached_property
    def rng(self) -> random.Random:
        return random.Random(self.seed)

    @cached_property
    def prompts(self) -> PromptRenderer:
        return PromptRenderer(self.chat)
