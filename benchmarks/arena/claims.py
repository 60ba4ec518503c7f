"""A method's claim, read from its file, and the two sides that it sets against each other."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, Self

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, field_validator, model_validator

from benchmarks.arena.families import FAMILIES
from verl_agentic import InputError, Plugin, Shaper
from verl_agentic.plugin.registry import Registry, import_file
from verl_agentic.recipe.files import BUNDLED, RecipeFiles, read_layer

UNTRAINED = "untrained"
CONTROLS = {file.stem: file for file in sorted(Path(__file__).with_name("controls").glob("*.yaml"))}
"""Claims that must not hold."""
DEFAULT_CLAIM = {"says": "It learns more than GRPO from as many tokens.", "tasks": "maze"}
_LISTED = ("selector", "guide", "guard", "tool", "signal", "shaper", "reward")
"""The kinds whose recipe key is their plural."""

Measure = Literal["accuracy", "reliability", "pass_rate", "calls", "turns"]


class Claim(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    says: str
    """What the paper claims, in a sentence."""
    untestable: str | None = None
    """Why the arena cannot test that."""
    tasks: str | None = None
    baseline: str = "grpo"
    """A method, or `untrained` for the same recipe before any step."""
    measure: Measure = "accuracy"
    direction: Literal["higher", "lower"] = "higher"
    overrides: tuple[str, ...] = ()
    """What the method needs on these tasks, such as a scripted teacher."""
    baseline_overrides: tuple[str, ...] = ()
    """The same for the baseline. One that is the method itself, with a part switched off, gets `overrides` first."""

    @field_validator("tasks")
    @classmethod
    def _is_a_family(cls, name: str | None) -> str | None:
        if name is not None and name not in FAMILIES:
            raise ValueError(f"the families are {', '.join(FAMILIES)}")
        return name

    @model_validator(mode="after")
    def _has_tasks(self) -> Self:
        if (self.tasks is None) == (self.untestable is None):
            raise ValueError("give either `tasks` or `untestable`")
        return self


@dataclass(frozen=True)
class Side:
    """A recipe to train, or with `trains` off only to test."""

    tasks: str
    method: Path
    overrides: tuple[str, ...] = ()
    trains: bool = True
    stream: int = 0
    """Sides of one stream draw the same random numbers for a seed."""


@dataclass(frozen=True)
class Entrant:
    name: str
    file: Path
    claim: Claim

    def sides(self) -> tuple[Side, Side]:
        """The method's and the baseline's."""
        claim = self.claim
        assert claim.tasks is not None
        own = Side(claim.tasks, self.file, claim.overrides)
        if claim.baseline == UNTRAINED:
            return own, Side(claim.tasks, self.file, claim.overrides, trains=False)
        if claim.baseline == self.name:
            # With nothing switched off, the same random numbers would give the same run.
            stream = int(not claim.baseline_overrides)
            return own, Side(claim.tasks, self.file, claim.overrides + claim.baseline_overrides, stream=stream)
        return own, Side(claim.tasks, method_file(claim.baseline), claim.baseline_overrides)


def methods() -> dict[str, Path]:
    """The bundled ones, and those of installed packages."""
    return dict(sorted(_files().names("method").items()))


def method_file(name: str) -> Path:
    return CONTROLS.get(name) or _files().choice("method", name, BUNDLED)


def states_claim(file: Path) -> bool:
    return read_layer(file).claim is not None


def entrant(file: Path) -> Entrant:
    """From a method's YAML file."""
    if (claim := read_layer(file).claim) is None:
        raise InputError(f"{file} states no claim. Add one, such as `claim: {{says: It learns faster., tasks: maze}}`")
    try:
        return Entrant(file.stem, file.resolve(), Claim.model_validate(claim))
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, ('claim', *item['loc'])))}: {item['msg']}" for item in error.errors())
        raise InputError(f"{file}: {'; '.join(problems)}") from None


def outside_entrant(file: Path, scratch: Path) -> Entrant:
    """From a method's YAML file, or from a Python file whose plugins together are the method."""
    if file.suffix != ".py":
        return entrant(file)
    file = file.resolve()
    keys: dict[str, Any] = {"plugins": [str(file)]}
    for plugin in (entry.plugin for entry in Registry([file]) if entry.package == str(file)):
        keys.setdefault(_key(plugin), []).append({"name": plugin.name})
    if len(keys) == 1:
        raise InputError(f"{file} has no plugin: a class with a `name`, derived from a kind such as Advantage")
    for key in keys.keys() & {"strategy", "agent", "environment", "tool_manager"}:
        if len(keys[key]) > 1:
            raise InputError(f"{file} has more than one {key}. Give a method's YAML file that chooses among them")
        (keys[key],) = keys[key]
    method = {"claim": getattr(import_file(file), "CLAIM", DEFAULT_CLAIM), "agentic": keys}
    (written := scratch / f"{file.stem}.yaml").write_text(yaml.safe_dump(method))
    return entrant(written)


def _key(plugin: type[Plugin]) -> str:
    kind = "shaper" if issubclass(plugin, Shaper) else plugin.kind
    return f"{kind}s" if kind in _LISTED else kind


@cache
def _files() -> RecipeFiles:
    return RecipeFiles([BUNDLED, *Registry().recipe_folders])
