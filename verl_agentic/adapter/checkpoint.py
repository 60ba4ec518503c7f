"""Reads verl's checkpoints without a process group, and exports one as a Hugging Face folder."""

import json
import logging
import pickle
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig, OmegaConf
from safetensors.torch import load_file
from torch import Tensor
from torch.distributed.tensor import DTensor, Shard
from transformers import AutoConfig, AutoTokenizer

from verl_agentic.cpu_inference.weights import NamedTensors, Weights
from verl_agentic.errors import InputError
from verl_agentic.recipe.models import model_file
from verl_agentic.recipe.named_model import FOLDER, model_folder
from verl_agentic.runs.marker import MARKER

_SHARD = re.compile(r"model_world_size_(\d+)_rank_\d+\.pt")
_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json")
_MERGER = "`verl-agentic export-model` reads Megatron's checkpoints, and `python -m verl.model_merger` FSDP1's"


class Checkpoint:
    """The weights that verl's FSDP2 engine saved in a `global_step_N` of RL or SFT, or in its `actor`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / "actor" if (folder / "actor").is_dir() else folder
        # It warns that the shards' process groups don't exist here, and nothing needs them.
        logging.getLogger("torch.distributed.device_mesh").setLevel(logging.ERROR)
        self._ranks = [_load_shard(file) for file in self._shard_files()]

    def weights(self) -> Iterator[tuple[str, Tensor]]:
        """The model's own weights. A checkpoint with `save_lora_only` has none."""
        return ((name, self._whole(name)) for name in self._ranks[0] if ".lora_" not in name)

    def adapter(self) -> list[tuple[str, Tensor]]:
        """The LoRA factors, under PEFT's names."""
        return [(name, self._whole(name)) for name in self._ranks[0] if ".lora_" in name]

    def adapter_config(self) -> dict[str, Any]:
        file = self._folder / "lora_train_meta.json"
        try:
            return json.loads(file.read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"{file}: the adapter's rank and alpha cannot be read: {error}") from None

    def _shard_files(self) -> list[Path]:
        sizes = {int(match[1]) for file in self._folder.glob("*.pt") if (match := _SHARD.fullmatch(file.name))}
        if not sizes:
            raise InputError(f"{self._folder} has no model_world_size_W_rank_R.pt of verl's FSDP2 engine. {_MERGER}.")
        if len(sizes) > 1:
            raise InputError(f"{self._folder} mixes the shards of runs with {sorted(sizes)} ranks")
        (size,) = sizes
        return [self._folder / f"model_world_size_{size}_rank_{rank}.pt" for rank in range(size)]

    def _whole(self, name: str) -> Tensor:
        return _join(name, [rank[name] for rank in self._ranks])


def _load_shard(file: Path) -> Mapping[str, Tensor]:
    try:
        return torch.load(file, map_location="cpu", mmap=True, weights_only=True)
    except FileNotFoundError:
        raise InputError(f"{file} is missing, so the checkpoint is incomplete") from None
    except (OSError, RuntimeError, pickle.UnpicklingError):
        raise InputError(f"{file} is damaged, or not a shard of verl's FSDP2 engine. {_MERGER}.") from None


def _join(name: str, parts: Sequence[Any]) -> Tensor:
    first = parts[0]
    if not isinstance(first, DTensor):
        return first
    match [placement for placement in first.placements if not placement.is_replicate()]:
        case []:
            return first._local_tensor
        case [Shard(dim=dim)]:
            # Where ranks also replicate, the first ones hold a whole copy.
            return torch.cat([part._local_tensor for part in parts], dim).narrow(dim, 0, first.shape[dim])
    raise InputError(f"'{name}' is sharded as {first.placements}, which cannot be read. {_MERGER}.")


def read_adapter(folder: Path) -> tuple[NamedTensors, dict[str, Any]]:
    """The factors and the config of an adapter that PEFT saved."""
    try:
        config = json.loads((folder / "adapter_config.json").read_bytes())
        return load_file(folder / "adapter_model.safetensors").items(), config
    except OSError as error:
        raise InputError(f"{folder}: not a PEFT adapter: {error}") from None


def export_model(
    settings: DictConfig,
    checkpoint: Path,
    out: Path,
    dtype: str | None = None,
    further: Mapping[str, DictConfig] = {},
) -> None:
    """`settings` are the recipe's `actor_rollout_ref.model`. The folder appears whole or not at all.

    Each of the `further` models, which are given with their own settings, becomes the folder `models/NAME` in it.
    """
    actor = checkpoint / "actor" if (checkpoint / "actor").is_dir() else checkpoint
    actors = {name: model_folder(checkpoint, name) / "actor" for name in further}
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{out.name}.", dir=out.parent) as scratch:
            _write_model(settings, actor, folder := Path(scratch, "model"), dtype)
            for name, own in further.items():
                _write_model(own, actors[name], folder / FOLDER / name, dtype)
            if (marker := actor.parent / MARKER).is_file():  # With it, `eval` gives plugins the state that they had.
                shutil.copy(marker, folder)
            folder.replace(out)
    except OSError as error:
        raise InputError(f"{checkpoint} could not be exported to {out}: {error}") from None


def _write_model(settings: DictConfig, actor: Path, folder: Path, dtype: str | None) -> None:
    folder.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        is_megatron = (actor / "model").is_dir()
        model = _from_megatron(settings, actor, Path(scratch)) if is_megatron else _from_fsdp(settings, actor)
        if dtype:
            model = model.to(getattr(torch, dtype))
        model.save_pretrained(folder)
    for file in folder.glob("*.safetensors"):  # They are written for their owner alone, whatever the umask.
        shutil.copymode(folder / "config.json", file)
    _save_tokenizer(settings, folder)


def _from_fsdp(settings: DictConfig, actor: Path) -> Any:
    saved = Checkpoint(actor)
    adapter = saved.adapter()
    model = _load_model(settings, settings.path, next(iter(adapter or saved.weights()))[1].dtype)
    weights = Weights(model)
    try:
        weights.load(saved.weights(), all_or_none=True)
        if adapter:
            weights.load_adapter(adapter, saved.adapter_config(), version=0)
    except InputError as error:
        raise InputError(f"{actor} doesn't fit {settings.path}: {error}") from None
    return model


def _from_megatron(settings: DictConfig, actor: Path, scratch: Path) -> Any:
    """verl saves Hugging Face weights or a PEFT adapter, unless `use_dist_checkpointing` makes it save shards."""
    folder = actor / "model" / "huggingface"
    if (adapter := folder / "adapter").is_dir():
        model = _load_model(settings, settings.path, "float32")
        Weights(model).load_adapter(*read_adapter(adapter), version=0)
        return model
    if not any(folder.glob("*.safetensors")):
        if not (actor / "model" / "dist_ckpt").is_dir():
            raise InputError(f"{actor} has no weights, in model/huggingface or in model/dist_ckpt")
        _run_merger(settings, actor, folder := scratch / "merged")
    return _load_model(settings, str(folder), "auto")


def _run_merger(settings: DictConfig, actor: Path, target: Path) -> None:
    config = AutoConfig.from_pretrained(settings.path, trust_remote_code=settings.trust_remote_code)
    flags = {"--tie-word-embedding": config.tie_word_embeddings, "--trust-remote-code": settings.trust_remote_code}
    command = [sys.executable, "-m", "verl.model_merger", "merge", "--backend=megatron", "--use_cpu_initialization"]
    command += [f"--local_dir={actor}", f"--target_dir={target}", *(flag for flag, on in flags.items() if on)]
    if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise InputError(f"verl's merger, which needs Megatron and a GPU, failed on {actor}: {cause}")


def _load_model(settings: DictConfig, path: str, dtype: Any) -> Any:
    """In the class that verl trains, which for a model with a vision tower includes that."""
    from verl.utils.model import get_hf_auto_model_class

    auto_class = get_hf_auto_model_class(AutoConfig.from_pretrained(path, trust_remote_code=settings.trust_remote_code))
    overrides: Any = OmegaConf.to_container(settings.override_config)
    overrides = overrides.get("model_config", overrides) | {"attn_implementation": None}
    model, report = auto_class.from_pretrained(
        path, dtype=dtype, trust_remote_code=settings.trust_remote_code, output_loading_info=True, **overrides
    )
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"{path} lacks {len(missing)} weights, such as {missing[0]}")
    return model


def _save_tokenizer(settings: DictConfig, folder: Path) -> None:
    path = settings.tokenizer_path or settings.path
    tokenizer = AutoTokenizer.from_pretrained(path, trust_remote_code=settings.trust_remote_code)
    tokenizer.chat_template = settings.custom_chat_template or tokenizer.chat_template
    tokenizer.save_pretrained(folder)
    # vLLM serves no model with a vision tower without them. Loading the processor to save it would need torchvision.
    for name in _PROCESSOR_FILES:
        if file := model_file(path, name):
            shutil.copyfile(file, folder / name)
