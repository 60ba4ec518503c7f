"""Two LoRA adapters that take turns in one of verl's real workers, without Ray."""

from types import SimpleNamespace

import pytest
import torch
from omegaconf import OmegaConf

from tests.kit.engines import cpu_worker

pytestmark = pytest.mark.slow


def train(engine, tokens):
    engine.module(torch.tensor([tokens])).logits.square().mean().backward()
    engine.optimizer_step()
    engine.optimizer_zero_grad()
    return torch.cat([parameter.detach().flatten() for parameter in engine.module.parameters()])


def test_each_adapter_trains_as_if_it_were_alone(tiny_model_path):
    from verl_agentic.adapter.engine.adapters import Adapters

    first, second, shared = (cpu_worker(tiny_model_path, lora_rank=4) for _ in range(3))
    optimizer = {
        "_target_": "verl.workers.config.FSDPOptimizerConfig",
        "lr": 0.5,
        "override_optimizer_config": {"fused": True},
    }
    config = OmegaConf.create(
        {"actor": {"optim": optimizer | {"total_training_steps": 9}}, "rollout": {"load_format": "dummy"}}
    )
    second.engine.optimizer.param_groups[0]["lr"] = 0.5
    adapters = Adapters(worker := SimpleNamespace(actor=shared, rollout="policy", base_sync_done=True))
    adapters.add("second", config, rollout="second")
    for _ in range(3):
        for name, alone, tokens in [("policy", first, [1, 2]), ("second", second, [3, 4, 5])]:
            adapters.use(name)
            assert (worker.rollout, worker.base_sync_done) == (name, name == "policy")
            assert shared.engine.checkpoint_manager.optimizer is shared.engine.optimizer
            assert train(shared.engine, tokens).equal(train(alone.engine, tokens))
    assert not train(first.engine, [1]).allclose(train(second.engine, [1]))
