"""`agentic.models`: what is refused before Ray starts, and the config that each model gets."""

import json

import pytest

from tests.recipe.test_claim import take, train
from verl_agentic import InputError
from verl_agentic.adapter.cluster import pools
from verl_agentic.recipe.load import load_recipe
from verl_agentic.recipe.summary import summarize
from verl_agentic.recipe.translate import model_configs, share_gpu_memory
from verl_agentic.recipe.verl_keys import first_replica

TEAM = ("agentic.agent={name: magrpo, roles: {first: '', second: '', third: ''}}",)
SECOND = "agentic.models.second"
LORA = "actor_rollout_ref.model.lora_rank=8"


def tokenizer(*tokens):
    return json.dumps({"model": {"vocab": {token: index for index, token in enumerate(tokens)}}, "added_tokens": []})


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["agentic.models.secnd={}"], "names the role 'secnd' in its `role_names`. Did you mean 'second'?"),
        ([f"{SECOND}.rate=1"], f"{SECOND}.rate: no such key"),
        ([f"{SECOND}.lr=-1"], f"{SECOND}.lr: Input should be greater than or equal to 0"),
        ([f"{SECOND}=model"], f"{SECOND}: Input should be a valid dictionary"),
        ([f"{SECOND}.path=./nowhere"], f"{SECOND}.path: no such folder"),
        (["agentic.models.policy.lr=1"], "'policy' is the model of actor_rollout_ref"),
        (["agentic.models.Second={}"], "'Second' cannot name a model"),
        (["agentic.models={a: {roles: [second]}, second: {}}"], "both 'a' and 'second' would play the role 'second'"),
        (["agentic.models.all.roles=[first,second,third]"], "the policy would play no role"),
        ([f"{SECOND}={{frozen: model, lr: 0.1}}"], "`lr` cannot go with `frozen`"),
        ([f"{SECOND}={{shares_base: true, path: model}}"], "`path` cannot go with `shares_base`"),
        ([f"{SECOND}.shares_base=true"], "the policy must be an adapter too"),
        ([f"{SECOND}.shares_base=true", "backend=megatron"], "only the FSDP2 engine"),
        ([f"{SECOND}.shares_base=true", LORA, "algorithm.adv_estimator=valued"], "critic needs workers for each"),
        ([f"{SECOND}.snapshots={{}}", "trainer.v1.trainer_mode=colocate_async"], "an opponent would change"),
        ([f"{SECOND}.frozen={{path: model, gpus: 1}}"], "it asks for a GPU"),
        ([f"{SECOND}={{}}", "agentic.shapers=[{name: bonus, wants: [scoring]}]"], "so it needs one model"),
        ([f"{SECOND}={{}}", "backend=fsdp", "actor_rollout_ref.rollout.name=sglang"], "need actor_rollout_ref.rollout"),
        (
            [f"{SECOND}.n_gpus_per_node=3", "backend=fsdp", "actor_rollout_ref.rollout.tensor_model_parallel_size=2"],
            "it has 3 GPU, and needs a multiple of 2",
        ),
    ],
)
def test_what_cannot_work_is_refused(project, overrides, cause):
    assert cause in project.error(*TEAM, *overrides)


def test_a_trained_model_needs_the_policys_vocabulary_and_context_and_a_frozen_one_does_not(project):
    project.write("model/chat_template.jinja", "")
    project.write("model/tokenizer.json", tokenizer("a", "b"))
    project.write("other/config.json", "{}")
    project.write("other/tokenizer.json", tokenizer("a", "b", "c"))
    assert "id 2 is None to the policy and 'c' to it" in project.error(*TEAM, f"{SECOND}.path=other")
    recipe = project.load(*TEAM, f"{SECOND}.frozen=other")
    assert recipe.models["second"].frozen.path == str(project.folder / "other") and not model_configs(recipe)
    assert pools(recipe.config) == [(1, 1)]
    project.write("other/tokenizer.json", tokenizer("a", "b"))
    project.write("other/config.json", '{"max_position_embeddings": 99}')
    assert "its context is 99" in project.error(*TEAM, f"{SECOND}.path=other")


@pytest.mark.parametrize("backend", ["cpu", "fsdp", "megatron"])
def test_a_model_has_the_policys_config_but_for_its_own_keys(project, backend):
    project.write("other/config.json", "{}")
    own = {"path": "other", "lr": 0.5, "lora_rank": 8, "n_gpus_per_node": 2, "nnodes": 3}
    keys = {"models": {"second": own, "third": None}}
    recipe = project.load(*TEAM, f"backend={backend}", "trainer.n_gpus_per_node=4", agentic=keys)
    policy, other = recipe.config.actor_rollout_ref, str(project.folder / "other")
    second, third = model_configs(recipe).values()
    worker = second.actor_rollout_ref
    assert (worker.model.path, second.critic.model.path, worker.model.tokenizer_path) == (
        other,
        other,
        policy.model.path,
    )
    assert (worker.model.lora.rank, worker.model.lora_rank) == ((8, 0) if backend == "megatron" else (0, 8))
    assert (worker.actor.optim.lr, second.trainer.nnodes, worker.rollout.n_gpus_per_node) == (0.5, 3, 2)
    assert (third.actor_rollout_ref.model, third.actor_rollout_ref.actor) == (policy.model, policy.actor)
    assert [first_replica(each.actor_rollout_ref.rollout) for each in (recipe.config, second, third)] == [0, 4, 10]
    assert pools(recipe.config) == [(1, 4), (3, 2), (1, 4)]
    assert f"{other}, as second" in summarize(recipe)


def test_an_adapter_takes_no_gpu_but_a_share_of_the_servers_memory_and_snapshots_load_only_weights(project):
    keys = {"models": {"second": {"shares_base": True}, "third": {"snapshots": {}}}}
    settings = [
        "backend=fsdp",
        "actor_rollout_ref.rollout.gpu_memory_utilization=0.6",
        "algorithm.use_kl_in_reward=true",
    ]
    recipe = project.load(*TEAM, LORA, *settings, "trainer.n_gpus_per_node=2", agentic=keys)
    assert pools(recipe.config) == [(1, 2), (1, 2)] and list(model_configs(recipe)) == ["second"]
    share_gpu_memory(recipe, recipe.config, others := model_configs(recipe, snapshots=True))
    shares = [config.actor_rollout_ref.rollout.gpu_memory_utilization for config in (recipe.config, *others.values())]
    assert shares == [0.3, 0.3, 0.6] and not others["third"].algorithm.use_kl_in_reward
    assert others["third"].actor_rollout_ref.actor.checkpoint.load_contents == ["model"]


def test_a_run_resumes_only_with_the_models_that_it_had(project):
    folder = train(take(project.load(*TEAM, f"{SECOND}={{}}")))
    take(load_recipe(str(folder.path)))
    for overrides in ([], [f"{SECOND}={{}}", "agentic.models.third={}"]):
        with pytest.raises(InputError, match=r"agentic\.models\.(second|third)\.roles"):
            take(project.load(*TEAM, *overrides))
    (folder.checkpoint(1) / "actor").mkdir()
    resume = [
        "agentic.run_dir=new",
        "trainer.resume_mode=resume_path",
        f"trainer.resume_from_path={folder.checkpoint(1)}",
    ]
    with pytest.raises(InputError, match="has no weights of the model 'second'"):
        project.load(*TEAM, f"{SECOND}={{}}", *resume).checkpoint_to_resume()
