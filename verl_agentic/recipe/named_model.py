"""An entry of `agentic.models`: a model beside the policy, and the roles that it plays."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from verl_agentic.errors import InputError
from verl_agentic.plugin.choices import Section
from verl_agentic.rollout.generator import POLICY, EitherGenerator, Generator, Generators
from verl_agentic.side_models.model import SideModel

FOLDER = "models"
"""The folder of a checkpoint, or of an exported model, that has one for each trained model but the policy."""


class Snapshots(Section):
    """The policy's earlier weights. One snapshot is drawn for each step, and a task's episodes share their opponent."""

    every: PositiveInt = 20
    """The steps between two snapshots. The first has the first weights."""
    keep: PositiveInt = 8
    """How many of the latest are drawn from."""
    current: float = Field(0.5, ge=0, le=1)
    """The share of tasks in which the current policy plays instead. Those turns are not trained either."""

    def pool(self, step: int) -> range:
        """The steps of those that can be drawn after this one."""
        return range(0, step + 1, self.every)[-self.keep :]


class NamedModel(Section):
    """It is trained unless it is `frozen` or `snapshots`. What it leaves unset is as for the policy."""

    roles: list[str] | None = Field(None, min_length=1)
    """The roles whose turns it plays. By default, the one with its name."""
    path: str | None = Field(None, min_length=1)
    """Its first weights: a folder or a name on the Hugging Face Hub, with the policy's vocabulary."""
    lr: NonNegativeFloat | None = None
    """Its learning rate."""
    lora_rank: NonNegativeInt | None = None
    """Above 0, only a LoRA adapter is trained."""
    shares_base: bool = False
    """Makes it a second LoRA adapter on the policy's base, in the policy's workers and on its GPUs."""
    n_gpus_per_node: PositiveInt | None = None
    """Its ranks on each of its nodes. They are its own, and so are their GPUs."""
    nnodes: PositiveInt | None = None
    """How many nodes it has ranks on."""
    frozen: SideModel | None = None
    """A side model, local or on a server, that plays the roles and is never trained."""
    snapshots: Snapshots | None = None
    """Has earlier weights of the policy play the roles, on as many GPUs again."""

    @model_validator(mode="before")
    @classmethod
    def _from_nothing(cls, value: Any) -> Any:
        return {} if value is None else value

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        given = [name for name, value in self if value is not None and value is not False and name != "roles"]
        for kind in filter(given.__contains__, ("frozen", "snapshots", "shares_base")):
            if others := [name for name in given if name != kind and (kind, name) != ("shares_base", "lr")]:
                raise ValueError(f"`{others[0]}` cannot go with `{kind}`, which settles what weights it has and where")
        return self


def _checked(models: dict[str, NamedModel]) -> dict[str, NamedModel]:
    """A name becomes part of keys, of folders and of Ray's names."""
    cast: dict[str, str] = {}
    for name, model in models.items():
        if name == POLICY:
            raise ValueError(f"'{POLICY}' is the model of actor_rollout_ref, which plays the roles that no other has")
        if name == "name" or not re.fullmatch(r"[a-z][a-z0-9_-]*", name):
            raise ValueError(f"'{name}' cannot name a model. Use small letters, digits, _ and -, and not 'name'")
        for role in model.roles or [name]:
            if cast.setdefault(role, name) != name:
                raise ValueError(f"both '{cast[role]}' and '{name}' would play the role '{role}'")
    return models


NamedModels = Annotated[dict[str, NamedModel], AfterValidator(_checked)]


def trained(models: Mapping[str, NamedModel]) -> dict[str, NamedModel]:
    return {name: model for name, model in models.items() if not (model.frozen or model.snapshots)}


def model_folder(checkpoint: Path, name: str) -> Path:
    """A trained model's part of a checkpoint, or of an exported model."""
    folder = (checkpoint.parent if checkpoint.name == "actor" else checkpoint) / FOLDER / name
    if not folder.is_dir():
        raise InputError(f"{checkpoint} has no weights of the model '{name}' of agentic.models: {folder} is missing")
    return folder


def model_of_role(models: Mapping[str, NamedModel]) -> dict[str, str]:
    return {role: name for name, model in models.items() for role in model.roles or [name]}


def joined(models: Mapping[str, NamedModel], generators: Mapping[str, Generator]) -> Generator:
    """What rollouts sample from. Where no snapshot is loaded, as in `eval`, the policy takes its place."""
    if not models:
        return generators[POLICY]
    policy, by_role, frozen, untrained = generators[POLICY], dict[str, Generator](), {}, set()
    for role, name in model_of_role(models).items():
        if side_model := models[name].frozen:
            frozen[role] = side_model
        elif snapshots := models[name].snapshots:
            by_role[role] = EitherGenerator(policy, generators.get(name, policy), snapshots.current)
            untrained.add(role)
        else:
            by_role[role] = generators[name]
    return Generators(policy, by_role, frozen, untrained)
