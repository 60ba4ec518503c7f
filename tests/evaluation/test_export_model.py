import json
import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.kit.engines import cpu_worker
from tests.kit.tiny import save_tiny_model
from verl_agentic.runs.episodes import read_groups
from verl_agentic.runs.folder import RunFolder
from verl_agentic.runs.marker import Marker

pytestmark = pytest.mark.slow

TOKENS = torch.arange(20)[None]


def disturb(model):
    with torch.no_grad():
        for parameter in filter(lambda each: each.requires_grad, model.parameters()):
            parameter.normal_(0, 0.2)
    return model


def assert_same_model(folder, model):
    assert (folder / "model.safetensors").stat().st_mode == (folder / "config.json").stat().st_mode
    with torch.no_grad():
        exported = AutoModelForCausalLM.from_pretrained(folder)(TOKENS).logits
        torch.testing.assert_close(exported, model(TOKENS).logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("architecture", "lora_rank"), [("llama", 0), ("llama", 4), ("qwen3_moe", 0)])
def test_transformers_loads_what_verls_fsdp_engine_saved(command, tmp_path, architecture, lora_rank):
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16} if "moe" in architecture else {}
    base = save_tiny_model(tmp_path / "base", architecture, max_position_embeddings=2048, **experts)
    worker, run, out = cpu_worker(base, lora_rank=lora_rank), RunFolder(tmp_path / "run"), tmp_path / "out"
    disturb(worker.engine.module)
    worker.engine.save_checkpoint(str(run.checkpoint(7) / "actor"), global_step=7)
    run.commit_checkpoint(Marker(7), keep=None)
    keys = [f"agentic.run_dir={run.path}", f"actor_rollout_ref.model.path={base}", "agentic.max_turn_tokens=4"]
    assert command("export-model", *keys, "--out", out)[0] == 0
    assert_same_model(out, worker.engine.module)
    assert AutoTokenizer.from_pretrained(out).chat_template == AutoTokenizer.from_pretrained(base).chat_template
    if lora_rank:
        for name, source in {"saved": run.checkpoint(7), "exported": out}.items():
            assert command("eval", *keys, "--checkpoint", source, "--out", tmp_path / f"{name}.jsonl")[0] == 0
        saved, exported = (next(read_groups(tmp_path / f"{name}.jsonl")) for name in ("saved", "exported"))
        assert saved.episodes[0].turns[0].logprobs == pytest.approx(exported.episodes[0].turns[0].logprobs, abs=1e-4)


def test_the_weights_or_the_adapter_in_megatrons_layout_are_exported(command, tmp_path, tiny_model_path):
    from peft import LoraConfig, get_peft_model

    folder = tmp_path / "global_step_1" / "actor" / "model" / "huggingface"
    (model := disturb(AutoModelForCausalLM.from_pretrained(tiny_model_path))).save_pretrained(folder)
    assert command("export-model", "--checkpoint", folder.parents[2], "--out", tmp_path / "whole")[0] == 0
    assert_same_model(tmp_path / "whole", model)
    command("export-model", "--checkpoint", folder.parents[2], "--out", tmp_path / "half", "--dtype=bfloat16")
    assert json.loads((tmp_path / "half" / "config.json").read_text())["dtype"] == "bfloat16"

    shutil.rmtree(folder)
    lora = LoraConfig(r=4, target_modules="all-linear")
    model = disturb(get_peft_model(AutoModelForCausalLM.from_pretrained(tiny_model_path), lora))
    model.save_pretrained(folder / "adapter")
    assert command("export-model", "--checkpoint", folder.parents[2], "--out", tmp_path / "merged")[0] == 0
    assert_same_model(tmp_path / "merged", model)


def test_a_checkpoint_of_a_model_with_fewer_layers_is_refused(command, tmp_path, tiny_model_path):
    weights = AutoModelForCausalLM.from_pretrained(tiny_model_path, num_hidden_layers=1).state_dict()
    torch.save(weights, tmp_path / "model_world_size_1_rank_0.pt")
    for name in ("export-model", "eval"):
        status, _, errors = command(name, "--checkpoint", tmp_path, "--out", tmp_path / "out")
        assert status == 2 and "weights are missing" in errors


def test_a_mistake_is_named_and_leaves_nothing(command, tmp_path):
    (checkpoint := tmp_path / "global_step_1" / "actor" / "model").mkdir(parents=True)
    for arguments, cause in [
        (["--out", tmp_path], "not an empty folder"),
        (["--out", tmp_path / "out"], "has no checkpoint"),
        (["--out", tmp_path / "out", "--checkpoint", checkpoint.parent], "has no weights"),
        (["--out", tmp_path / "out", "--checkpoint", tmp_path], "has no model_world_size"),
    ]:
        status, _, errors = command("export-model", *arguments)
        assert status == 2 and cause in errors
    assert [path.name for path in tmp_path.iterdir()] == ["global_step_1"]
