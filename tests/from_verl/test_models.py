"""verl's reward models and teachers: their keys become plugins, which give verl's numbers."""

import asyncio
import shlex
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.from_verl.conftest import REWARD, TOOLS, row
from tests.from_verl.test_setups import environment, refusal
from tests.from_verl.test_side_by_side import WEIGH, here, rows_of
from tests.kit.side_server import server  # noqa: F401
from tests.side_models.models import save_reward_model
from tests.training.test_every_method import gradients
from verl_agentic import LossBatch, SideModel
from verl_agentic.recipe.load import load_recipe

pytestmark = pytest.mark.slow

MODEL, ACTOR = "reward.reward_model", "actor_rollout_ref.actor"
SCORED = f"{MODEL}.enable=true {MODEL}.model_path=model"
POOL = f"backend=fsdp {MODEL}.enable_resource_pool=true {MODEL}.nnodes=1"
ASKING = "reward.custom_reward_function.path=pkg://tests.from_verl.asking_reward"
LOSS, TEACHERS = "distillation.distillation_loss", "distillation.teacher_models"
TEACHER = f"{TEACHERS}.teacher_model"
TAUGHT = f"{REWARD} distillation.enabled=true {TEACHER}.model_path=model"


def two_teachers(first="model", second="model"):
    return (
        f"{REWARD} distillation.enabled=true +{TEACHERS}.a={{key:parcels,model_path:{first},num_replicas:3}} "
        f"+{TEACHERS}.b={{key:letters/v1.2,model_path:{second},inference:{{tensor_model_parallel_size:1}}}}"
    )


@pytest.mark.parametrize(
    "keys",
    [
        f"{SCORED} {POOL} {MODEL}.rollout.name=vllm {MODEL}.rollout.tensor_model_parallel_size=4 "
        f"{MODEL}.rollout.max_model_len=99 +{MODEL}.rollout.engine_kwargs.vllm.block_size=32",
        "backend=fsdp reward_model.enable=true reward_model.model.path=model reward_model.enable_resource_pool=true "
        "reward_model.nnodes=1 reward_model.rollout.tensor_model_parallel_size=4 reward_model.rollout.max_model_len=99 "
        "reward_model.rollout.engine_kwargs={vllm:{block_size:32}}",
    ],
)
def test_a_reward_model_alone_scores_on_a_pool_of_its_size(script, keys):
    recipe = script.load(*keys.split())
    (verifier,) = environment(recipe).verifiers
    arguments = {"max_model_len": 99, "block_size": 32}
    assert verifier.model == SideModel(path=str(Path("model").absolute()), replicas=2, gpus=4, engine_kwargs=arguments)
    assert not (recipe.config.reward.reward_model.enable or recipe.config.reward.reward_model.enable_resource_pool)


@pytest.mark.parametrize(
    "keys",
    [
        f"{SCORED} {POOL}",
        f"{SCORED} {POOL} {ASKING}",
        f"{TAUGHT} {LOSS}.use_task_rewards=false {ACTOR}.clip_ratio_high=0.3",
        f"backend=fsdp {two_teachers()}",
    ],
)
def test_a_saved_recipe_loads_to_the_same(script, keys):
    recipe = script.load(*keys.split())
    script.write("saved.yaml", recipe.to_yaml())
    assert load_recipe("saved.yaml").values() == recipe.values() and not recipe.config.distillation.enabled


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (f"{SCORED} backend=fsdp", "it needs GPUs of its own"),
        (f"{SCORED} {POOL} {MODEL}.n_gpus_per_node=3", "3 GPU cannot be divided into servers of 2"),
        (f"{SCORED} {POOL} {MODEL}.rollout.name=sglang", "run on vLLM"),
        (f"{SCORED} {POOL} {MODEL}.rollout.data_parallel_size=2", "only tensor parallelism and replicas"),
        (f"{TAUGHT} backend=fsdp", "needs GPUs of its own"),
        (f"{TAUGHT} {LOSS}.use_task_rewards=false {ACTOR}.use_kl_loss=true", "verl drops it"),
    ],
)
def test_a_refusal_has_a_line_that_mends_it(script, keys, cause):
    message = refusal(script, *keys.split())
    assert cause in message and "problems:" not in message
    script.load(*keys.split(), *shlex.split(message.rpartition("Write ")[2]))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (f"{REWARD} {MODEL}.model_path=model", f"it needs {MODEL}.enable=true"),
        (f"{REWARD} {LOSS}.topk=4", "it needs distillation.enabled=true"),
        (f"{MODEL}.enable=true", f"Write {MODEL}.model_path="),
        (f"{SCORED} {MODEL}.rollout.quantization=fp8", "engine_kwargs.vllm"),
        (f"{SCORED} {POOL} {REWARD}", "cannot be called with"),
        (f"{SCORED} {ASKING}", "backend=cpu starts no server"),
        (f"{TAUGHT} {LOSS}.loss_mode=k1", "needs use_policy_gradient"),
        (two_teachers().replace("parcels", "boxes"), "has the data_source 'parcels', and there are teachers only for"),
        (f"{two_teachers()} {TEACHER}.model_path=model", "verl ignores it"),
    ],
)
def test_what_would_not_be_as_in_verl_is_refused(script, keys, cause):
    assert cause in refusal(script, *keys.split())


def test_the_reward_model_reads_the_text_that_verl_would_send(script, chat, tmp_path):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer
    from verl import DataProto
    from verl.experimental.reward_loop.reward_loop import RewardLoopWorker

    path = save_reward_model(tmp_path / "scorer")
    recipe = script.load(TOOLS, f"{MODEL}.enable=true", f"{MODEL}.model_path={path}")
    (episode,) = here(recipe, chat, [WEIGH, "42"]).episodes
    ((_, ids, _),), tokenizer = rows_of(episode), AutoTokenizer.from_pretrained(path)
    tensors = {"responses": torch.tensor([ids]), "attention_mask": torch.ones(1, len(ids), dtype=torch.long)}
    data = DataProto.from_dict(tensors, {"raw_prompt": np.array([row()["prompt"]])})
    worker = SimpleNamespace(input_tokenizer=chat.tokenizer, reward_model_tokenizer=tokenizer)
    text = asyncio.run(RewardLoopWorker._preprocess_reward_inputs(worker, data))
    expected = AutoModelForSequenceClassification.from_pretrained(path)(**tokenizer(text, return_tensors="pt"))
    assert "<tool_response>" in text and episode.reward == pytest.approx(expected.logits.item(), abs=1e-5)


def test_a_reward_function_is_given_its_models_address_and_tokenizer(script, chat, server, tiny_model_path):  # noqa: F811
    message = refusal(script, f"{MODEL}.enable=true", f"{MODEL}.model_path={tiny_model_path}", ASKING)
    (line,) = shlex.split(message.partition("write ")[2])
    recipe = script.load(line.replace("URL", server.url))
    (episode,) = here(recipe, chat, ["42"]).episodes
    assert episode.reward == len("hello") and server.requests[0]["messages"][0]["content"] == "42"


@pytest.mark.parametrize("mode", ["k3", "forward_kl_topk"])
def test_each_task_has_its_own_teacher_which_scores_only_sampled_tokens(script, chat, server, mode):  # noqa: F811
    recipe = script.load(*two_teachers().split(), TOOLS, f"{LOSS}.loss_mode={mode}", f"{LOSS}.topk=3")
    (signal,) = recipe.signals
    assert [(each.replicas, each.gpus) for each in signal.models.values()] == [(3, 2), (1, 1)]
    signal.models = {name: SideModel(path=name, url=server.url) for name in signal.models}
    (episode,) = here(recipe, chat, [WEIGH, "42"]).episodes
    ((prompt, ids, sampled),), (request,) = rows_of(episode), server.requests
    assert (request["model"], request["prompt"]) == ("parcels", prompt + ids) and not all(sampled)
    if mode == "k3":
        assert episode.array("teacher_logprobs").tolist() == (-1.0 - np.compress(sampled, ids)).tolist()
    else:
        assert episode.tables["candidate_ids"].tolist() == [[0, 1, 2]] * sum(sampled)
        assert episode.tables["teacher_top_logprobs"].tolist() == [[-1, -2, -3]] * sum(sampled)


@pytest.mark.parametrize(
    "settings",
    [
        "distillation_loss_coef=0.3",
        "loss_mode=abs use_task_rewards=false distillation_loss_coef=0.3 loss_max_clamp=1.0",
        "loss_mode=k1 use_policy_gradient=true clip_ratio_low=0.1 clip_ratio_high=0.4",
        "loss_mode=forward_kl_topk topk=3 log_prob_min_clamp=-2.5",
        "loss_mode=forward_kl_topk topk=3 use_policy_gradient=true use_task_rewards=false",
    ],
)
def test_the_objective_and_its_gradient_are_verls(script, settings):
    from tensordict import TensorDict
    from verl.trainer.distillation import distillation_ppo_loss
    from verl.utils import tensordict_utils as tu
    from verl.workers.config import ActorConfig, DistillationConfig, DistillationLossConfig

    from verl_agentic.recipe.compose import compose

    keys = [f"{LOSS}.{each}" for each in settings.split()]
    recipe, rng = script.load(*TAUGHT.split(), *keys), torch.Generator().manual_seed(0)
    rows, length, vocabulary = 3, 6, 7  # Each row has a prompt of one token.
    logits = torch.randn(rows, length + 1, vocabulary, generator=rng).requires_grad_()
    teacher = (2 * torch.randn(logits.shape, generator=rng)).log_softmax(-1)
    ids, top = torch.randint(vocabulary, (rows, length + 1, 1), generator=rng), teacher.topk(3)
    logprobs, mask = logits.log_softmax(-1).gather(2, ids)[..., 0], torch.rand(rows, length, generator=rng) < 0.8
    old = logprobs[:, :-1].detach() + 0.7 * torch.randn(rows, length, generator=rng)
    shared = {"advantages": torch.randn(rows, length, generator=rng)}
    shared["rollout_is_weights"] = 2 * torch.rand(rows, length, generator=rng)

    arrays = {"logprobs": logprobs, "teacher_logprobs": teacher.gather(2, ids)[..., 0]}
    arrays |= {"teacher_top_logprobs": top.values, "candidate_logprobs": logits.log_softmax(-1).gather(2, top.indices)}
    arrays = {name: array[:, :-1] for name, array in arrays.items()} | shared | {"mask": mask, "old_logprobs": old}
    batch = LossBatch.whole(arrays)
    ours = sum(term.weight * term.compute(batch) for term in recipe.loss)

    def nested(array):
        return torch.nested.as_nested_tensor(list(array), layout=torch.jagged)

    given = compose("demo", keys, [], False, None)[LOSS]
    config = DistillationConfig(distillation_loss=DistillationLossConfig(**{k: given[k] for k in given if k[0] != "_"}))
    actor, is_top = ActorConfig(strategy="fsdp2", rollout_n=1, use_dynamic_bsz=True), "topk" in settings
    data = shared | {"response_mask": mask, "old_log_probs": old, "teacher_ids": nested(top.indices)}
    data |= {"prompts": nested(ids[:, :1, 0]), "responses": nested(ids[:, 1:, 0])}
    data = TensorDict(data | {"teacher_logprobs": nested(top.values if is_top else teacher.gather(2, ids))}, [rows])
    tu.assign_non_tensor(data, dp_size=1, batch_num_tokens=int(mask.sum()), global_batch_size=rows)
    outputs = (
        distillation_ppo_loss(actor, config, data=data, student_logits=logits.flatten(0, 1)[None]) if is_top else {}
    )
    outputs = {name: nested(array.view(rows, -1)) for name, array in (outputs | {"log_probs": logprobs}).items()}
    theirs, _ = distillation_ppo_loss(actor, config, outputs, data)

    assert ours.item() == pytest.approx(theirs.item(), abs=1e-6)
    found, expected = (torch.autograd.grad(loss, logits, retain_graph=True)[0] for loss in (ours, theirs))
    assert expected.any() and torch.allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("mode", ["k3", "forward_kl_topk"])
def test_the_teacher_alone_gives_the_step_a_gradient(tiny_model_path, mode):
    keys = ["distillation.enabled=true", f"{TEACHER}.model_path={tiny_model_path}", f"{LOSS}.use_task_rewards=false"]
    assert all(update.any() for update in gradients(tiny_model_path, (*keys, f"{LOSS}.loss_mode={mode}")))
