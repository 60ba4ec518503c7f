"""An entry of `agentic.phases`: what one phase of a run changes in the recipe."""

from collections import Counter
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, PositiveInt, model_validator

from verl_agentic.plugin.choices import Section

SECTIONS = ("actor_rollout_ref", "algorithm", "critic", "data", "trainer", "agentic")


class PhaseKeys(Section):
    """What it leaves unset is as in the rest of the recipe."""

    name: str = Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,63}$")
    """It stands in overrides, such as `agentic.phases.NAME.steps=20`, and in a folder's name."""
    demonstrations: str | list[str] | None = None
    """Conversations, episode files or run folders to imitate. They make the phase supervised."""
    min_reward: float | None = None
    """The least reward of an episode to imitate. By default it must be correct."""
    diverse: PositiveInt | None = None
    """Imitates only so many demonstrations, chosen for their variety by `embedder`."""
    embedder: str | None = None
    """The model that embeds demonstrations for `diverse`. By default all-MiniLM-L6-v2."""
    method: str | None = Field(None, min_length=1)
    """A method in place of the recipe's."""
    steps: PositiveInt | None = None
    """Its length. By default the recipe's, or one epoch if it is supervised."""
    epochs: PositiveInt | None = None
    """Its length in passes over its tasks or demonstrations."""
    actor_rollout_ref: dict[str, Any] = Field(default_factory=dict)
    algorithm: dict[str, Any] = Field(default_factory=dict)
    critic: dict[str, Any] = Field(default_factory=dict)
    data: dict[str, Any] = Field(default_factory=dict)
    trainer: dict[str, Any] = Field(default_factory=dict)
    agentic: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check(self) -> Self:
        lengths = [self.steps, self.epochs, self.trainer.get("total_training_steps"), self.trainer.get("total_epochs")]
        if sum(length is not None for length in lengths) > 1:
            raise ValueError("give its length once, as `steps` or as `epochs`, and set the other to null")
        if self.demonstrations is not None and self.method:
            raise ValueError("a phase has either `demonstrations` or a `method`. Make it two phases")
        if self.demonstrations is None and (self.min_reward is not None or self.diverse):
            raise ValueError("`min_reward` and `diverse` choose among `demonstrations`, and it has none")
        if self.embedder and not self.diverse:
            raise ValueError("`embedder` is read only with `diverse`")
        return self


def _named_once(phases: list[PhaseKeys]) -> list[PhaseKeys]:
    for name, count in Counter(phase.name.casefold() for phase in phases).items():
        if count > 1:
            raise ValueError(f"{count} phases are named '{name}'")
    return phases


Phases = Annotated[list[PhaseKeys], AfterValidator(_named_once)]
