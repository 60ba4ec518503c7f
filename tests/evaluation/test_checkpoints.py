import json

import pytest
import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Replicate, Shard

from tests.kit.engines import cpu_worker
from verl_agentic import InputError
from verl_agentic.adapter.checkpoint import Checkpoint
from verl_agentic.runs.episodes import read_groups
from verl_agentic.runs.folder import RunFolder
from verl_agentic.runs.marker import Marker

WEIGHT = torch.arange(15.0).reshape(5, 3)


def save_shards(folder, mesh, placements):
    """Five rows don't divide evenly."""
    mesh = torch.tensor(mesh)
    for rank in range(mesh.numel()):
        devices = DeviceMesh("cpu", mesh, _init_backend=False, _rank=rank)
        local = WEIGHT.chunk(mesh.shape[-1])[rank % mesh.shape[-1]].clone()
        shard = DTensor.from_local(local, devices, placements, shape=WEIGHT.shape, stride=WEIGHT.stride())
        torch.save({"w": shard, "buffer": WEIGHT}, folder / f"model_world_size_{mesh.numel()}_rank_{rank}.pt")


@pytest.mark.parametrize(("mesh", "placements"), [([0, 1, 2], [Shard(0)]), ([[0, 1], [2, 3]], [Replicate(), Shard(0)])])
def test_the_ranks_shards_are_joined(tmp_path, mesh, placements):
    save_shards(tmp_path, mesh, placements)
    assert {name: value.tolist() for name, value in Checkpoint(tmp_path).weights()} == dict.fromkeys(
        ["w", "buffer"], WEIGHT.tolist()
    )


def test_a_broken_checkpoint_is_named(tmp_path):
    with pytest.raises(InputError, match="has no model_world_size"):
        Checkpoint(tmp_path)
    save_shards(tmp_path, [0, 1], [Shard(0)])
    (shard := tmp_path / "model_world_size_2_rank_1.pt").write_bytes(shard.read_bytes()[:100])
    with pytest.raises(InputError, match=r"rank_1\.pt is damaged"):
        Checkpoint(tmp_path)
    shard.unlink()
    with pytest.raises(InputError, match=r"rank_1\.pt is missing"):
        Checkpoint(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("lora_rank", [0, 4])
def test_eval_takes_the_weights_that_verl_saved_last(command, tmp_path, tiny_model_path, lora_rank):
    worker, run = cpu_worker(tiny_model_path, lora_rank=lora_rank), RunFolder(tmp_path / "run")
    with torch.no_grad():
        for parameter in filter(lambda each: each.requires_grad, worker.engine.module.parameters()):
            parameter.normal_(0, 0.2)
    worker.engine.save_checkpoint(str(run.checkpoint(7) / "actor"), global_step=7)
    run.commit_checkpoint(Marker(7), keep=None)

    def play(*arguments):
        keys = ["agentic.max_turn_tokens=4", f"agentic.run_dir={run.path}"]
        out = command("eval", *keys, "--json", "--out", tmp_path / "out.jsonl", *arguments)[1]
        return json.loads(out)["model"], next(read_groups(tmp_path / "out.jsonl")).episodes[0].turns[0]

    model, turn = play()
    assert model == f"the checkpoint {run.checkpoint(7)}"
    with torch.no_grad():
        logits = worker.engine.module(torch.tensor([[*turn.prompt.ids, *turn.action[0].ids]])).logits
    expected = logits[0, len(turn.prompt.ids) - 1 : -1].log_softmax(-1).max(-1).values
    assert turn.logprobs == pytest.approx(expected.numpy(), abs=1e-4)

    model, base_turn = play("--base")
    assert model == f"the recipe's model, {tiny_model_path}"
    assert base_turn.action[0].ids != turn.action[0].ids
    assert play("--checkpoint", tiny_model_path)[1].action[0].ids == base_turn.action[0].ids
