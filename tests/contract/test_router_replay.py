"""The experts that a running vLLM engine chose, or that a first pass recorded, are those that Megatron takes."""

import asyncio
import copy
from dataclasses import replace

import numpy as np
import pytest

from tests.contract.test_vllm import Served
from tests.end_to_end.runs import TOY
from tests.kit.mocks import Growing
from tests.kit.scripted import TASK, byte_chat, limits, recipe_of
from tests.kit.tiny import tiny_model, tiny_tokenizer
from verl_agentic import Agent, Context, Segment
from verl_agentic.recipe.load import load_recipe
from verl_agentic.rollout.runner import RolloutRunner
from verl_agentic.training.rows import rows_of

EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 16, "norm_topk_prob": True}
RECOMPUTED = {"recompute_granularity": "full", "recompute_method": "uniform", "recompute_num_layers": 1}
LAYOUTS = {
    "data and experts": {"expert_model_parallel_size": 2},
    "tensor, recomputed": {
        "tensor_model_parallel_size": 2,
        "expert_model_parallel_size": 2,
        "expert_tensor_parallel_size": 1,  # Split experts would gather unequal parts, which gloo cannot.
        "override_transformer_config": RECOMPUTED,
    },
    "pipeline": {"pipeline_model_parallel_size": 2},
}


class Talker(Agent):
    """Its second turn is written for it, and its last has a new context."""

    name = "talker"

    async def step(self, live):
        turns = len(live.episode.turns)
        if turns == 1:
            await live.write("Written.", trained=False)
        else:
            context = {0: await live.opening(), 3: [{"role": "user", "content": "Again."}]}.get(turns)
            await live.generate(context, max_tokens=24, cut_off_ends=False)
        if turns == 3:
            live.end()
        else:
            live.reply([{"role": "user", "content": "Go on."}])


async def with_forks(tree):
    roots = await tree.finish([tree.start(), tree.start()])
    return [*roots, *await tree.finish([roots[0].fork(tokens=5), roots[1].fork(turns=2)])]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its vocabulary is even, so that two ranks can split it."""
    folder, sizes = tmp_path_factory.mktemp("experts"), {"head_dim": 32, "max_position_embeddings": 2048}
    tokenizer = tiny_tokenizer()
    tiny_model("qwen3_moe", len(tokenizer) + len(tokenizer) % 2, **sizes, **EXPERTS).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def grown(vllm_on_cpu, model):
    """A tree whose first requests were aborted."""
    served = Served(model, reports_experts=True)
    server, recipe = served.server, recipe_of(limits(size=4), agent=Talker(), strategy=Growing(function=with_forks))
    states = server.engine.output_processor.request_states

    async def grow():
        async with RolloutRunner(recipe, byte_chat()) as runner:
            growing = asyncio.ensure_future(runner.grow_all(served.generator, [TASK], Context()))
            while not (growing.done() or any(state.detokenizer.num_output_tokens() > 1 for state in states.values())):
                await asyncio.sleep(0.001)
            await server.abort_all_requests()
            await server.resume_generation()
            return await growing

    try:
        return served.run(grow())
    finally:
        server.engine.shutdown()


def test_each_row_has_the_experts_that_the_model_chooses_for_its_tokens(grown, model):
    from transformers import AutoModelForCausalLM

    from tests.contract.replayed_steps import run_model

    rows, reference = rows_of(grown), AutoModelForCausalLM.from_pretrained(model)
    assert len(rows) == 8 and any(len(episode.turns[0].action) > 1 for episode in grown[0].episodes[:2])
    for row in rows:
        experts = np.concatenate([part.experts() for part in row.routing])
        assert experts.dtype == np.uint8
        np.testing.assert_array_equal(np.sort(experts), np.sort(run_model(reference, row)[1][:-1]))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("mode", ["R2", "R3"])
def test_megatron_keeps_the_experts_after_its_routers_have_changed(grown, model, mode, layout):
    from tests.contract.replayed_steps import errors_after_routers_change
    from tests.kit.worker_group import on_ranks

    groups = copy.deepcopy(grown)
    episodes = groups[0].episodes
    for episode, advantage in zip(episodes, [1.0, -2.0, 0.5, 3.0], strict=True):
        episode.advantages = advantage
    episodes[1].replayed = True
    episodes[2].turns[0] = replace(episodes[2].turns[0], trained_prompt=Segment("prompt", [5, 6, 7]))
    episodes[3].train_from = episodes[3].parent.tokens
    keys = [f"actor_rollout_ref.model.path={model}", f"actor_rollout_ref.actor.megatron.router_replay.mode={mode}"]
    recipe = load_recipe(TOY, ["backend=megatron", *keys])
    for result in on_ranks(2, errors_after_routers_change, model, recipe, groups, LAYOUTS[layout]):
        assert max(result["kept"]) < 1e-4 and min(result["changed"]) > 0.05 and result["idle"] == 0
        assert result["metrics"]["router_replay/rows"] == (1 if mode == "R2" else 5 / 8)
