"""The typed `Recipe`, which is all that a run needs, and the keys of its `agentic` section."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf
from pydantic import Field, NonNegativeInt

from verl_agentic.episode import Task
from verl_agentic.errors import InputError
from verl_agentic.plugin.choices import Derived, plugin_type
from verl_agentic.recipe.named_model import FOLDER, NamedModels, trained
from verl_agentic.recipe.nested import Nested
from verl_agentic.recipe.phase_keys import Phases
from verl_agentic.recipe.saved import saved_yaml
from verl_agentic.rollout.chat import Chat
from verl_agentic.rollout.config import EnvironmentKeys, ValidationConfig
from verl_agentic.runs.folder import RunFolder
from verl_agentic.runs.marker import step_of
from verl_agentic.runs.phases import RunPhase
from verl_agentic.training.config import TrainingConfig
from verl_agentic.vision.tokens import Vision


class Recipe(TrainingConfig):
    """A checked recipe, with its plugins built and its tasks read. `load_recipe` makes one."""

    run_dir: str = Field("runs/default", min_length=1)
    """The run folder, by default `runs/RECIPE`. A run resumes if this has a checkpoint."""
    models: NamedModels = {}
    """Models beside the policy, by name. Each plays some roles, and is trained on their turns or is frozen."""
    max_saved_trees: NonNegativeInt | None = None
    """How many of a training step's trees the run folder keeps. By default, all."""
    pack_trees: bool = False
    """Whether the engine computes shared tokens once. The CPU backend turns it on."""
    deterministic: bool = False
    """Makes a CPU run repeat bit for bit, also across a resume, at a cost in speed."""
    phases: Phases = Field([])
    """Supervised and RL phases that run in order. Each starts from the weights that the one before it left."""

    backend: Derived[str] = "cpu"
    config: Derived[DictConfig] = DictConfig({})
    """verl's whole config, resolved, with `agentic` as a run folder stores it. It may hold secrets."""
    concealed: Derived[Nested] = {}
    """The same as it may be stored or shown, with `${oc.env:NAME}` in place of each variable's value."""
    source: Derived[Nested] = {}
    """The `agentic` keys that it was built from."""
    files: Derived[Sequence[Path]] = ()
    """The YAML files that it was composed of."""
    train_tasks: Derived[Sequence[Task]] = ()
    val_tasks: Derived[Sequence[Task]] = ()
    phase_recipes: Derived[Sequence["Recipe"]] = ()
    """A recipe for each of its `phases`. Those are what is trained."""
    phase: Derived[RunPhase | None] = None
    """In one of those, its place in the run."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process builds its own plugins from `source`, as it must first load the recipe's Python files."""
        return _rebuild, ({name: value for name, value in self if name not in self.key_fields()},)

    def values(self) -> Nested:
        """The config as plain data."""
        values: Any = OmegaConf.to_container(self.config)
        return values

    def to_yaml(self) -> str:
        """A recipe file that loads to the same result, given the same environment variables."""
        return saved_yaml(self.concealed, self.backend)

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.run_dir, self.config.trainer.default_local_dir)

    def checkpoint_to_resume(self) -> Path | None:
        """The checkpoint that `trainer.resume_mode` picks. Raises InputError if the run would overwrite another."""
        trainer, latest = self.config.trainer, self.folder.latest_checkpoint()
        if self.phase:  # An earlier phase's checkpoint has another optimiser's state.
            return latest if latest and (step_of(latest) or 0) > self.phase.start else None
        if trainer.val_only and (latest or trainer.resume_mode == "resume_path" or not trainer.val_before_train):
            raise InputError("trainer.val_only works only at the start of a new run. Use `verl-agentic eval`.")
        if trainer.resume_mode == "auto":
            return latest
        if latest:
            raise InputError(
                f"trainer.resume_mode={trainer.resume_mode} would overwrite the run in {self.folder.path}. "
                "Choose another agentic.run_dir, or resume it with trainer.resume_mode=auto."
            )
        if trainer.resume_mode == "disable":
            return None
        path = Path(trainer.resume_from_path or "").absolute()
        if not (path / "actor").is_dir() or not path.name.startswith("global_step_"):
            raise InputError(f"trainer.resume_from_path: {path} is not a checkpoint, a folder such as global_step_10")
        for name in trained(self.models):
            if not (path / FOLDER / name / "actor").is_dir():
                raise InputError(f"trainer.resume_from_path: {path} has no weights of the model '{name}'")
        return path


def _rebuild(derived: dict[str, Any]) -> Recipe:
    return Recipe.from_keys(derived["source"]).model_copy(update=derived)


def load_chat(config: DictConfig) -> Chat:
    model = config.actor_rollout_ref.model
    path, options = model.tokenizer_path or model.path, config.data.apply_chat_template_kwargs
    chat = Chat.load(path, model.custom_chat_template, options, model.trust_remote_code)
    chat.vision = load_vision(config)
    return chat


def load_vision(config: DictConfig) -> Vision | None:
    data: Any = OmegaConf.to_container(config.data)
    return Vision.of(config.actor_rollout_ref.model.path, data.get("mm_processor_kwargs"))


KEYS = EnvironmentKeys.key_fields() | Recipe.key_fields()
"""The keys of `agentic`."""
PLUGIN_KINDS = {name: base.kind for name, field in KEYS.items() if (base := plugin_type(field))}
"""The keys that choose one plugin, or a list of them, with its kind."""


def default_keys() -> Nested:
    """The `agentic` section of an empty recipe."""
    defaults = {name: field.get_default(call_default_factory=True) for name, field in KEYS.items()}
    validation = {name: field.get_default() for name, field in ValidationConfig.key_fields().items()}
    return defaults | {name: defaults[name].model_dump() for name in ("columns", "prices")} | {"validation": validation}
