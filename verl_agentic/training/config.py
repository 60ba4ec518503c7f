"""The part of a recipe that a training step reads."""

from dataclasses import dataclass

from pydantic import Field

from verl_agentic.plugin.base import Plugin
from verl_agentic.plugin.choices import Derived, chosen
from verl_agentic.rollout.config import RolloutConfig
from verl_agentic.runs.cost import Prices
from verl_agentic.training.advantage import Advantage
from verl_agentic.training.loss import Aggregation, Loss
from verl_agentic.training.searcher import Searcher
from verl_agentic.training.selector import Selector
from verl_agentic.training.shaper import Shaper


@dataclass(frozen=True)
class Schedule:
    """How a step's groups are cut into one model's updates."""

    mini_batches: int = 1
    epochs: int = 1
    shuffle: bool = False


@dataclass(frozen=True)
class TrainingOptions:
    """What a step takes from verl's part of the recipe: its sizes, and the terms that are added to any objective."""

    tasks_per_step: int = 1
    total_steps: int = 1
    policy: Schedule = Schedule()
    critic: Schedule = Schedule()
    critic_warmup: int = 0
    """The policy is trained from this step on."""
    aggregation: Aggregation = "token-mean"
    horizon: float = 1.0
    """The constant divisor of `seq-mean-token-sum-norm`."""
    entropy_coef: float = 0.0
    kl_loss_coef: float | None = None
    """None without a KL loss."""
    kl_in_reward: bool = False
    corrects_for_generator: bool = False
    """Whether tokens are weighted or rejected by how far the generator was from the policy."""
    trusts_generator: bool = False
    """Whether the generator's log-probabilities serve as the old ones: verl's `bypass_mode`."""
    records_routing: bool = False
    """Whether the pass for old log-probabilities records the experts that updates replay: verl's R2."""


class TrainingConfig(RolloutConfig):
    """What turns trees into updates. `Recipe` extends it."""

    selectors: list[Selector] = []
    """Which tasks are rolled out, and which groups are trained."""
    searcher: Searcher | None = None
    """What tries other prompts, settings or weights with a step's episodes, in place of the selectors and strategy."""
    shapers: list[Shaper] = []
    """Shapers for every environment, after its own rewards. A `method=` file puts its own here."""
    advantage: list[Advantage] = chosen("grpo")
    """An estimator, then any transforms."""
    loss: list[Loss] = chosen("ppo_clip")
    """One loss, or terms that are added by their `weight`. With `[]`, the engine computes no gradient."""
    max_failure_rate: float = Field(0.25, ge=0, le=1)
    """The run stops when the infrastructure fails a larger share of the latest episodes."""
    prices: Prices = Field(default_factory=Prices)
    """What tokens and calls cost, for the metric `cost_of_pass`."""
    skip_idle_work: bool = True
    """Whether to skip rows and passes that cannot change the gradient."""
    training: Derived[TrainingOptions] = TrainingOptions()

    @property
    def only_imitates(self) -> bool:
        return all(term.imitates for term in self.loss)

    def shared_plugins(self) -> list[Plugin]:
        pickers = [*self.selectors, *filter(None, [self.searcher])]
        return [*pickers, *super().shared_plugins(), *self.shapers, *self.advantage, *self.loss]
