"""The part of a recipe that rollouts read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from verl_agentic.data import Columns
from verl_agentic.errors import InputError
from verl_agentic.plugin.base import Plugin
from verl_agentic.plugin.choices import Derived, Section, chosen
from verl_agentic.plugin.registry import Registry
from verl_agentic.rollout.environment import EnvironmentBuilder
from verl_agentic.rollout.guard import Guard
from verl_agentic.rollout.guide import Guide
from verl_agentic.rollout.live import Agent
from verl_agentic.rollout.tool import Tool
from verl_agentic.rollout.tool_manager import ToolManager
from verl_agentic.rollout.tree import Strategy
from verl_agentic.rollout.verifier import Reward, Signal, Verifier


@dataclass(frozen=True)
class Phase:
    """How training, or validation, samples."""

    group_size: int = 1
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = -1


@dataclass(frozen=True)
class RolloutOptions:
    """What rollouts take from verl's part of the recipe."""

    max_response_tokens: int = 512
    max_context_tokens: int = 1024
    training: Phase = field(default_factory=Phase)
    validation: Phase = field(default_factory=lambda: Phase(temperature=0.0))
    verl_config: Any = field(default=None, compare=False, repr=False)
    """All of it, for agent loops that were written for verl."""
    route_by_root: bool = False
    """Whether a tree's root episodes may go to different replicas, as there are too few trees to fill them all."""


class EnvironmentKeys(Section):
    """The keys that may differ between environments. At the top level of `agentic`, they apply to all."""

    system_prompt: str | None = None
    """The system message of every task that has none of its own."""
    columns: Columns = Field(default_factory=Columns)
    """Which columns of the task files hold what, if their names are unusual."""
    tools: list[Tool] = []
    """What the model can call."""
    tool_manager: ToolManager = chosen("template")
    """How calls are written, parsed and limited."""
    agent: Agent = chosen("react")
    """What the model sees each turn."""
    environment: EnvironmentBuilder = chosen("tools")
    """What answers a turn: the tools, or something around them."""
    guards: list[Guard] = []
    """What sees each call before the environment does, in this order."""
    rewards: list[Reward] = []
    """Verifiers, then shapers. The first verifier's score is the accuracy."""
    history: Literal["append", "rerender"] = "append"
    """`rerender` applies the chat template afresh each turn, and starts a new row where that changes the past."""
    max_turns: PositiveInt = 8
    """The most turns in an episode."""
    max_turn_tokens: PositiveInt | None = None
    """The most tokens sampled in one turn. `data.max_response_length` bounds a whole row."""


class EnvironmentConfig(EnvironmentKeys):
    """One of several environments. A key that it leaves out has its top-level value."""

    train_files: str | list[str] = []
    val_files: str | list[str] = []
    weight: PositiveFloat = 1.0
    """Its share of the training tasks."""

    @property
    def verifiers(self) -> list[Verifier]:
        return [reward for reward in self.rewards if isinstance(reward, Verifier)]

    @property
    def shapers(self) -> list[Any]:
        return [reward for reward in self.rewards if not isinstance(reward, Verifier)]

    @property
    def needs_prompts(self) -> bool:
        """False if the environment, one that it wraps, or a tool opens each episode."""
        builders = [plugin for plugin in self.environment.walk() if isinstance(plugin, EnvironmentBuilder)]
        return not any(each.opens_episodes for each in builders) and not any(tool.is_environment for tool in self.tools)

    @property
    def has_tools(self) -> bool:
        """Whether the recipe lists any, or its environment brings some."""
        builders = [plugin for plugin in self.environment.walk() if isinstance(plugin, EnvironmentBuilder)]
        return bool(self.tools) or any(each.brings_tools for each in builders)

    def own_plugins(self) -> list[Plugin]:
        return [*self.tools, self.tool_manager, self.agent, self.environment, *self.guards, *self.rewards]


class ValidationConfig(Section):
    """Held-out tasks are sampled with verl's `actor_rollout_ref.rollout.val_kwargs`, and with these."""

    prefix: ClassVar[str] = "agentic.validation"

    strategy: Strategy = chosen("flat")
    guards: bool = True
    """Whether the guards apply."""
    guides: bool = False
    """Whether the guides apply."""
    shapers: bool = False
    """Whether the shapers apply."""
    max_turns: PositiveInt | None = None
    """Replaces each environment's limit."""


class RolloutConfig(Section):
    """What grows and scores a tree. `Recipe` extends it."""

    seed: NonNegativeInt = 0
    """Seeds the order of tasks, sampling and the plugins."""
    plugins: list[str] = []
    """Python files whose plugin classes can be chosen by name."""
    environments: dict[str, EnvironmentConfig] = {}
    """Several environments by name, in place of `data.train_files` and `data.val_files`."""
    strategy: Strategy = chosen("flat")
    """How a task's tree grows."""
    guides: list[Guide] = []
    """What is added to an episode's start."""
    signals: list[Signal] = []
    """Numbers that need a model, for rewards and advantages to read."""
    validation: ValidationConfig = Field(default_factory=dict, validate_default=True)
    rollout: Derived[RolloutOptions] = RolloutOptions()

    @classmethod
    def from_keys(cls, keys: Mapping[str, Any], registry: Registry | None = None) -> Self:
        """From a recipe's `agentic` section. Each environment gets plugins of its own, and there is at least one."""
        registry = registry or Registry(keys.get("plugins", ()))
        shared = {name: value for name, value in keys.items() if name in EnvironmentKeys.key_fields()}
        environments = {}
        for name, own in (keys.get("environments") or {"default": {}}).items():
            prefixes = dict.fromkeys(own, f"agentic.environments.{name}")
            environments[name] = environment = EnvironmentConfig.read(shared | own, registry, prefixes)
            if environment.rewards != [*environment.verifiers, *environment.shapers]:
                key = f"{prefixes.get('rewards', 'agentic')}.rewards"
                raise InputError(f"{key}: list the verifiers before the shapers, in the order that they run")
        rest = {name: value for name, value in keys.items() if name not in shared}
        return cls.read(rest | {"environments": environments}, registry)

    def shared_plugins(self) -> list[Plugin]:
        """The plugins that serve every environment."""
        return [self.strategy, self.validation.strategy, *self.guides, *self.signals]

    def all_plugins(self) -> list[Plugin]:
        """Every plugin, wrapped ones included."""
        own = [plugin for environment in self.environments.values() for plugin in environment.own_plugins()]
        return [wrapped for plugin in [*own, *self.shared_plugins()] for wrapped in plugin.walk()]

    def needs(self) -> set[str]:
        return {need for plugin in self.all_plugins() for need in plugin.needs()}
