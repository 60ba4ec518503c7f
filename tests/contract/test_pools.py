"""Side models on pools of verl's vLLM servers, through Ray and on CPU. Each scene is a process with its own Ray."""

import asyncio
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests.contract.settings import ON_CPU, save_model
from tests.from_verl.asking_reward import compute_score
from tests.kit.tiny import tiny_tokenizer
from tests.side_models.models import save_reward_model
from verl_agentic import InputError, SideModel, run_sync
from verl_agentic.adapter.gpu_check import RECIPE, findings
from verl_agentic.adapter.gpu_check.runs import Check
from verl_agentic.adapter.launch.supervisor import end_session
from verl_agentic.errors import TrainingError
from verl_agentic.runs.folder import RunFolder
from verl_agentic.side_models.host import PromptTooLongError
from verl_agentic.side_models.model import server_address

TALK = [{"role": "user", "content": "Is 7 prime? <|im_end|>"}, {"role": "assistant", "content": "Yes."}]
ENGINE = {
    "kv_cache_memory_bytes": 50_000_000,
    "enforce_eager": True,
    "max_num_seqs": 32,
    "gpu_memory_utilization": 0.05,
}
ALONE = {"distributed_executor_backend": "uni"}


def pooled(path, gpus=1, replicas=1, **engine):
    engine = ENGINE | (ALONE if gpus == 1 else {}) | engine
    return SideModel(path=path, replicas=replicas, gpus=gpus, dtype="float32", engine_kwargs=engine)


def override(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{name}:{override(own)}" for name, own in value.items()) + "}"
    return json.dumps(value)


def recipe_with(folder, *models):
    from verl_agentic.recipe.load import load_recipe

    judges = [override({"name": "judge", "model": model.model_dump(exclude_defaults=True)}) for model in models]
    keys = [f"actor_rollout_ref.model.path={folder}/model", f"agentic.run_dir={folder}/run"]
    return load_recipe(RECIPE, [*ON_CPU, *keys, f"agentic.rewards=[{','.join(judges)}]"])


def start_ray(recipe, gpus, nodes=1):
    from verl_agentic.adapter.cluster import connect

    config = recipe.config.copy()
    config.trainer.nnodes, config.ray_kwargs.ray_init = nodes, {"num_gpus": gpus, "num_cpus": 3 * gpus + 1}
    connect("cpu", config, pack_trees=False)  # Only for verl's platform, and for Ray's numbers of devices.


def assert_answers_as_if_loaded(model):
    from verl_agentic.side_models.local import LocalModel

    loaded, question = LocalModel(SideModel(path=model.path)), TALK[:1]

    def both(method, *arguments):
        return run_sync(model._call(method, *arguments)), run_sync(loaded.call(method, arguments))

    for options in (["A", "B", "C"], ["Yes", "No", "1", "10"]):
        np.testing.assert_allclose(*both("choose", question, options), rtol=1e-3)
    np.testing.assert_allclose(*both("logprobs", [3, 1, 4], [1, 5, 9]), atol=1e-4)
    np.testing.assert_allclose(*both("top_logprobs", [3, 1, 4], [1, 5, 9], 64), atol=1e-4)
    np.testing.assert_allclose(*both("entails", [["It rains.", "It is wet."]]), rtol=1e-3)
    (text, logprobs), expected = both("sample", question, 24, 0, 0)
    assert text == expected[0] and logprobs == pytest.approx(expected[1], abs=1e-4)
    stop = next(character for character in text[1:] if character.isascii())
    action, expected = both("act", question, 24, 0, 0, [], [stop])
    assert action == expected and action.text.endswith(stop) and not action.cut_off


def assert_all_has_ended():
    import ray

    def left():
        engines = [each for each in psutil.Process().children(recursive=True) if "VLLM" in each.name().upper()]
        held = ray.cluster_resources()["GPU"] - ray.available_resources().get("GPU", 0)
        return [
            *ray.util.list_named_actors(),
            *(each for each in engines if each.status() != "zombie"),
            *[held][: held > 0],
        ]

    deadline = time.monotonic() + 30
    while left() and time.monotonic() < deadline:
        time.sleep(0.2)
    assert not left(), left()


def replicas(folder):
    recipe = recipe_with(folder, model := pooled(f"{folder}/model", replicas=2, max_model_len=700))
    start_ray(recipe, gpus=3)
    from verl_agentic.adapter.pools import serving

    with serving(recipe) as wait:
        wait()
        assert_answers_as_if_loaded(model)
        addresses = {run_sync(server_address(model)) for _ in range(40)}
        assert len(addresses) == 2
        assert asyncio.run(compute_score("", "Hi.", "", {}, addresses.pop(), tiny_tokenizer())) > 0
        assert run_sync(model.model_copy(update={"extra_body": {"top_k": 1}}).chat(TALK[:1], max_tokens=4))
        samples = [run_sync(model.sample(TALK[:1], max_tokens=8, seed=seed))[0] for seed in (1, 1, 1, 2)]
        assert len(set(samples[:3])) == 1 and samples[0] != samples[3]
        action = run_sync(model.act([{"role": "user", "content": "a" * 650}], max_tokens=1000))
        assert action.cut_off and sum(action.usage) == 700
        for call in (lambda talk: model.chat(talk, max_tokens=4), lambda talk: model.choose(talk, ["A", "B"])):
            with pytest.raises(PromptTooLongError):
                run_sync(call([{"role": "user", "content": "a" * 800}]))
        for call in (model.score(TALK), model.embed(["a"])):
            with pytest.raises(InputError):
                run_sync(call)
    assert_all_has_ended()


def tensor_parallel_across_nodes(folder):
    start_ray(recipe := recipe_with(folder, model := pooled(f"{folder}/model", gpus=2)), gpus=1, nodes=3)
    from verl_agentic.adapter.pools import serving

    with serving(recipe) as wait:
        wait()
        assert_answers_as_if_loaded(model)
    assert_all_has_ended()


def a_reward_model_after_failures(folder):
    """It starts only if each failure has given its GPUs back."""
    start_ray(recipe := recipe_with(folder, pooled(f"{folder}/model", no_such_argument=1)), gpus=2)
    import ray

    from verl_agentic.adapter import pools
    from verl_agentic.adapter.launch.one_run import train
    from verl_agentic.side_models.local import LocalModel

    with pytest.raises(InputError, match=r"too few GPUs.* have \[1\] left"):
        train(recipe_with(folder, pooled(f"{folder}/model", gpus=2)), print)
    other_job, pools.RESERVING_SECONDS = ray.util.placement_group([{"GPU": 1}]), 3
    assert other_job.wait(30)
    with pytest.raises(InputError, match="Another job may hold them"):
        train(recipe, print)
    ray.util.remove_placement_group(other_job)
    pools.RESERVING_SECONDS = 60
    with (
        pytest.raises(TrainingError, match="vLLM could not serve the side model") as error,
        pools.serving(recipe) as wait,
    ):
        wait()
    print(error.value)
    model = pooled(save_reward_model(folder / "scorer", head_dim=32, hidden_size=128, max_position_embeddings=512))
    with pools.serving(recipe_with(folder, model)):  # A call waits for the servers.
        expected = run_sync(LocalModel(SideModel(path=model.path)).call("score", (TALK,)))
        assert run_sync(model.score(TALK)) == pytest.approx(expected, abs=1e-4)
        with pytest.raises(PromptTooLongError):
            run_sync(model.score([{"role": "user", "content": "a" * 800}]))
        with pytest.raises(InputError):
            run_sync(model.chat(TALK[:1], max_tokens=4))
    assert_all_has_ended()


def training(folder):
    """`gpu-check`'s run, with a pool beside the policy's own server."""
    from verl_agentic.recipe.load import load_recipe

    run = (check := Check("fsdp", f"{folder}/model", folder, gpus=2)).pool()
    settings = f"dtype: float32, engine_kwargs: {override(ENGINE | ALONE)}, replicas:"
    recipe = load_recipe(RECIPE, [*(key.replace("replicas:", settings) for key in check.keys("run", run)), *ON_CPU])
    start_ray(recipe, gpus=2)
    from verl_agentic.adapter.launch.one_run import train

    train(recipe, print)
    findings.TOLERANCE = 1e-5
    print(*(finding(RunFolder(folder / "run")) for finding in run.findings), sep="\n")


SCENES = {
    each.__name__: each for each in (replicas, tensor_parallel_across_nodes, a_reward_model_after_failures, training)
}


@pytest.mark.parametrize("scene", SCENES)
def test_it_holds(vllm_on_cpu, tmp_path, scene):
    save_model(tmp_path / "model")
    process = subprocess.Popen([sys.executable, "-u", "-m", __name__, scene, tmp_path], start_new_session=True)
    try:
        assert process.wait(900) == 0
    finally:
        end_session(process.pid)


if __name__ == "__main__":
    SCENES[sys.argv[1]](Path(sys.argv[2]))
