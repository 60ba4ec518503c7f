import json

import pytest

from tests.kit.tiny import tiny_tokenizer
from verl_agentic.recipe.models import pooled_models

PLUGINS = """
from verl_agentic import SideModel, Strategy

class Taught(Strategy):
    name = "taught"
    models: list[SideModel] = []
    def teachers(self): return self.models
    async def grow(self, tree, size): return []

class Outer(Strategy):
    name = "outer"
    inner: Strategy = Taught()
    async def grow(self, tree, size): return []
"""


def judged(model):
    return {"agentic": {"rewards": [{"name": "judge", "model": model}]}}


@pytest.mark.parametrize("model", ["model", {"path": "model", "dtype": "bfloat16"}])
def test_a_folder_is_found_beside_the_recipe(project, model):
    (judge,) = project.load(**judged(model)).environments["default"].verifiers
    assert judge.model.path == str(project.folder / "model")


def test_a_servers_name_for_its_model_is_not_looked_for(project):
    recipe = project.load(**judged({"path": "./big", "url": "http://127.0.0.1:1"}))
    assert recipe.environments["default"].verifiers[0].model.path == "./big"


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("./modle", "agentic.rewards.0.model: no such folder: ./modle"),
        (".", "is not a model's folder"),
        ("http://127.0.0.1:1/v1", "a server is written {path: ITS_MODEL, url: "),
        ({"path": "model", "gpus": 1}, "the `model` of the reward 'judge' asks for a GPU"),
        ({"path": "model", "ulr": "x"}, "agentic.rewards.0.model.ulr"),
    ],
)
def test_a_mistake_is_named(project, model, cause):
    assert cause in project.error(**judged(model))


def test_side_models_that_differ_only_in_their_requests_share_a_pool(project):
    pool = {"path": "model", "replicas": 2, "gpus": 2}
    models = [pool, pool | {"extra_body": {"top_k": 5}}, pool | {"replicas": 1}, "model"]
    keys = {"agentic": {"rewards": [{"name": "judge", "model": model} for model in models]}}
    assert [model.replicas for model in pooled_models(project.load("backend=fsdp", **keys))] == [2, 1]
    assert pooled_models(project.load(**keys)) == []


def test_a_pool_that_vllm_would_refuse_is_refused_first(project):
    project.write("large/config.json", '{"num_attention_heads": 14}')
    keys = judged({"path": "large", "replicas": 1, "gpus": 4})
    assert "14 attention heads, which 4 GPUs" in project.error("backend=fsdp", **keys)
    assert "which run on vLLM" in project.error("backend=fsdp", "actor_rollout_ref.rollout.name=sglang", **keys)


def test_a_name_that_the_hub_does_not_know_is_refused(project, monkeypatch):
    def no_such_model(model, name):
        raise FileNotFoundError

    monkeypatch.setattr("verl_agentic.recipe.paths.hub_file", no_such_model)
    assert "no model on the Hugging Face Hub" in project.error(**judged("nobody/nothing"))


def test_a_teacher_must_have_the_policys_tokens(project):
    tokenizer = json.loads(tiny_tokenizer().backend_tokenizer.to_str())
    project.write("model/tokenizer.json", json.dumps(tokenizer))
    project.write("teacher/config.json", "{}")
    keys = {
        "tools": [],
        "plugins": ["mine.py", project.write("taught.py", PLUGINS)],
        "strategy": {"name": "outer", "inner": {"models": ["teacher"]}},
    }
    tokenizer["added_tokens"].append({"id": 999, "content": "<more>"})
    project.write("teacher/tokenizer.json", json.dumps(tokenizer))
    assert project.load(agentic=keys).strategy.inner.models[0].path == str(project.folder / "teacher")
    tokenizer["model"]["vocab"] |= {"!": 1, '"': 0}
    project.write("teacher/tokenizer.json", json.dumps(tokenizer))
    assert "tokenizer differs: id 0 is '!' to the policy" in project.error(agentic=keys)
