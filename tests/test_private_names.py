"""Every private name of verl and Ray that the adapter overrides, calls or replaces."""

import ast
import importlib
from operator import attrgetter
from pathlib import Path

import pytest

from verl_agentic import adapter
from verl_agentic.recipe.verl_config import verl_folder

PRIVATE_NAMES = {
    "verl.trainer.ppo.v1.trainer_base": [
        "PPOTrainer._build_replay_buffer",
        "PPOTrainer._init_dataloader",
        "PPOTrainer._init_resource_pool_mgr",
        "PPOTrainer._init_tokenizer",
        "PPOTrainer._load_checkpoint",
        "PPOTrainer._maybe_log_val_generations",
        "PPOTrainer._save_checkpoint",
        "PPOTrainer._start_profiling",
        "PPOTrainer._stop_profiling",
    ],
    "verl.workers.rollout.replica": ["CONTROL_METHOD_CONCURRENCY"],
    "verl.experimental.agent_loop.agent_loop": ["_agent_loop_registry"],
    "verl.workers.rollout.base": ["_ROLLOUT_REGISTRY"],
    "verl.workers.engine.fsdp.transformer_impl": [
        "FSDPEngine._build_fsdp_module",
        "FSDPEngine._build_lr_scheduler",
        "FSDPEngine._build_module",
        "FSDPEngine._build_optimizer",
        "FSDPEngine._gradient_sync_context",
        "FSDPEngine._merged_lora_per_tensor_param",
    ],
    "verl.models.transformers.monkey_patch": ["is_trl_available"],
    "ray._private.node": ["Node.start_api_server", "Node.start_monitor"],
    "ray._private.parameter": ["RayParams"],
    "ray._private.utils": ["get_dashboard_dependency_error"],
}
PRIVATE_ATTRIBUTES = {
    "verl.workers.engine.fsdp.transformer_impl:FSDPEngine": ["_autocast_dtype"],
    "verl.workers.rollout.replica:RolloutReplica": ["_server_address", "_server_handle"],
}


@pytest.mark.slow
def test_they_are_where_the_adapter_expects_them():
    moved = []
    for module, names in PRIVATE_NAMES.items():
        for name in names:
            try:
                attrgetter(name)(importlib.import_module(module))
            except (ImportError, AttributeError):
                moved.append(f"{module}.{name}")
    for owner, names in PRIVATE_ATTRIBUTES.items():
        module, _, class_name = owner.partition(":")
        set_by_constructor = getattr(importlib.import_module(module), class_name).__init__.__code__.co_names
        moved += [f"{owner}.{name}" for name in names if name not in set_by_constructor]
    assert moved == [], "the adapter must follow these, which have moved"


def private_names_in(file):
    """Those that it calls, reads, sets or defines as methods, and those of them that it makes itself."""
    nodes = list(ast.walk(ast.parse(file.read_bytes())))
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    members = [member for node in nodes if isinstance(node, ast.ClassDef) and node.bases for member in node.body]
    methods = {member.name for member in members if isinstance(member, ast.FunctionDef | ast.AsyncFunctionDef)}
    on_self = [node for node in attributes if ast.unparse(node.value) == "self"]
    defined = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    own = {node.attr for node in on_self if isinstance(node.ctx, ast.Store)} | defined & {node.attr for node in on_self}
    own |= {node.target.id for node in nodes if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name)}
    used = methods | {node.attr for node in attributes}
    return {name for name in used if name.startswith("_") and not name.endswith("__")}, own


@pytest.mark.slow
def test_the_adapter_uses_no_other():
    found = [private_names_in(file) for file in Path(adapter.__file__).parent.rglob("*.py")]
    used, own = (set().union(*each) for each in zip(*found, strict=True))
    tables = (PRIVATE_NAMES, PRIVATE_ATTRIBUTES)
    listed = {name.rpartition(".")[2] for table in tables for names in table.values() for name in names}
    source = "\n".join(file.read_text() for file in verl_folder().rglob("*.py"))
    verls = {name for name in used - own - listed if f"def {name}(" in source or f"\n{name}" in source}
    assert verls == set(), "list these private names of verl above"
