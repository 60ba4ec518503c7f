"""A phase's place in its run. Each phase counts its steps from 1, and the run folder counts on through all of them."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class RunPhase:
    name: str
    index: int
    names: tuple[str, ...]
    """Those of all the run's phases."""
    supervised: bool = False
    start: int = 0
    """How many steps the run has trained when it begins."""
    steps: int = 0
    run_steps: int = 0
    """The steps of all phases. These three are known once the demonstrations have been read."""

    @property
    def end(self) -> int:
        return self.start + self.steps

    def first_model(self, checkpoints: Path) -> Path | None:
        """The Hugging Face folder that it starts from, which holds the weights that the phase before it left."""
        return checkpoints / f"after_{self.names[self.index - 1]}" if self.index else None

    def __str__(self) -> str:
        return f"Phase {self.index + 1} of {len(self.names)}, {self.name}"
