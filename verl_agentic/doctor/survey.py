"""The facts about one machine."""

import hashlib
import inspect
import os
import platform
from collections import defaultdict
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from verl_agentic.errors import InputError
from verl_agentic.plugin.base import Setup
from verl_agentic.plugin.registry import Registry

LIBRARIES = (
    *("verl-agentic", "verl", "torch", "transformers", "ray"),
    *("vllm", "flash-attn", "megatron-core", "megatron-bridge", "transformer-engine", "trl"),
)


@dataclass(frozen=True)
class Survey:
    versions: dict[str, str]
    """Of Python, and of those `LIBRARIES` that are installed."""
    gpus: list[str]
    """Those that torch can use."""
    has_gpu_driver: bool
    sandbox_error: str | None
    """Why no sandbox can start. It is tried only if there are `packages`."""
    packages: dict[str, str]
    """For each package that has plugins: its version, how many it has, and a digest of their files."""
    plugin_errors: list[str]


def survey() -> Survey:
    versions = {"python": platform.python_version()} | {name: found for name in LIBRARIES if (found := _version(name))}
    has_driver = any(Path("/dev").glob("nvidia[0-9]*")) or Path("/dev/kfd").exists()
    try:
        registry = Registry()
    except InputError as error:
        return Survey(versions, _gpus(), has_driver, None, {}, [str(error)])
    broken = [f"{module} failed to import: {cause}" for module, cause in registry.broken.items()]
    return Survey(versions, _gpus(), has_driver, _sandbox_error(registry), _packages(registry), broken)


def survey_node() -> Survey:
    """The survey as a Ray task. Ray hides the GPUs from a task that asks for none, so this shows them again."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        del os.environ["CUDA_VISIBLE_DEVICES"]
    return survey()


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _gpus() -> list[str]:
    import torch

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    devices = map(torch.cuda.get_device_properties, range(count))
    return [f"{device.name} ({device.total_memory / 2**30:.0f} GiB)" for device in devices]


def _sandbox_error(registry: Registry) -> str | None:
    try:
        registry.find("tool", "python")().check(Setup())
    except (ValueError, InputError) as error:
        return str(error)
    return None


def _packages(registry: Registry) -> dict[str, str]:
    """The digest is needed because an editable install keeps its version when its code changes."""
    plugins = defaultdict(list)
    for entry in registry:
        plugins[entry.package].append(entry.plugin)
    described = {}
    for package, own in plugins.items():
        files = dict.fromkeys(Path(inspect.getfile(plugin)) for plugin in own)
        digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:8]
        described[package] = f"{_version(package)}, {len(own)} plugins, code {digest}"
    return described
