"""Our server and client on a running vLLM engine, which verl launches. The CPU generator is the reference."""

import asyncio
import os
from dataclasses import replace
from functools import cached_property
from types import SimpleNamespace
from unittest import mock

import pytest

from tests.contract.settings import ON_CPU, save_model
from verl_agentic.adapter.gpu_check import RECIPE
from verl_agentic.adapter.server_generator import ServerGenerator
from verl_agentic.recipe.load import load_recipe
from verl_agentic.rollout.generator import Sampling

PROMPT = list(range(20, 200))
JOB = SimpleNamespace(get_job_id=lambda: f"contract{os.getpid()}")


class Served:
    """verl's client and router and our server, with plain calls in place of Ray's."""

    def __init__(self, model, *overrides, reports_experts=False):
        from verl.workers.rollout.llm_server import LLMServerClient
        from verl.workers.rollout.replica import RolloutMode
        from verl.workers.rollout.router import GlobalRequestLoadBalancer

        from verl_agentic.adapter.vllm_server import VllmServer

        keys = [*ON_CPU, f"actor_rollout_ref.model.path={model}", "actor_rollout_ref.rollout.load_format=auto"]
        config = load_recipe(RECIPE, [*keys, *overrides]).config
        worker = config.actor_rollout_ref
        worker.rollout.enable_rollout_routing_replay = reports_experts  # A recipe would need Megatron for it.
        with (
            mock.patch("ray.get_runtime_context", return_value=JOB),
            mock.patch("ray.util.get_node_ip_address", return_value="127.0.0.1"),
        ):
            self.server = VllmServer(worker.rollout, worker.model, RolloutMode.STANDALONE, [], 0, 0, 1, 1, "0")
        self.loop = asyncio.new_event_loop()
        self.run = self.loop.run_until_complete
        self.run(self.server.launch_server())
        router = GlobalRequestLoadBalancer({"only": Handle(self.server)})
        self.generator = ServerGenerator(LLMServerClient(config, Handle(router)), seeded=True)
        self.model = model

    @cached_property
    def reference(self):
        from verl_agentic.cpu_inference import CpuGenerator

        return CpuGenerator.load(self.model, dtype="float32")

    def sample(self, sampling, prompt=PROMPT):
        return self.run(self.generator.generate(prompt, sampling, "route"))

    def expected(self, sampling):
        return self.run(self.reference.generate(PROMPT, sampling))


class Handle:
    """Calls an object as Ray calls an actor: at once, and on the actor's own event loop."""

    def __init__(self, target, loop=None):
        self._target, self._loop = target, loop

    def __getattr__(self, name):
        async def call(*args, **kwargs):
            result = getattr(self._target, name)(*args, **kwargs)
            return await result if asyncio.iscoroutine(result) else result

        def remote(*args, **kwargs):
            loop = self._loop or asyncio.get_running_loop()
            return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call(*args, **kwargs), loop))

        return SimpleNamespace(remote=remote)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def served(vllm_on_cpu, model):
    served = Served(model)
    yield served
    served.server.engine.shutdown()


def assert_same(sample, expected):
    assert (sample.ids, sample.finish) == (expected.ids, expected.finish)
    assert sample.logprobs == pytest.approx(expected.logprobs, abs=1e-4)
    assert sample.entropies == pytest.approx(expected.entropies, abs=1e-4)


def assert_follows_the_model(model, sample, sampling):
    """For drawn tokens, which differ between generators: the CPU generator's formulas on transformers' logits."""
    import torch
    from transformers import AutoModelForCausalLM

    from verl_agentic.cpu_inference.requests import Distribution

    with torch.no_grad():
        logits = AutoModelForCausalLM.from_pretrained(model)(torch.tensor([PROMPT + sample.ids])).logits[0]
    pairs = [(Distribution(logits[len(PROMPT) - 1 + n], sampling), token) for n, token in enumerate(sample.ids)]
    assert sample.logprobs == pytest.approx([float(each.logprobs[token]) for each, token in pairs], abs=1e-4)
    entropies = [each.entropy(sampling.entropy_top_k, token) for each, token in pairs]
    assert sample.entropies == pytest.approx(entropies, abs=1e-4)


@pytest.mark.parametrize("top_k", [0, 1, 50, 10**6])
def test_a_greedy_sample_equals_the_cpu_generators(served, top_k):
    sampling = Sampling(12, temperature=0.0, entropy_top_k=top_k)
    assert_same(served.sample(sampling), served.expected(sampling))


def test_each_reason_to_finish_is_told_apart_even_at_the_last_token(served):
    greedy = Sampling(40, temperature=0.0)
    ids, tokenizer = served.expected(greedy).ids, served.reference.tokenizer
    cut = next(n for n in range(3, 40) if tokenizer.decode(ids[n - 2 : n]).isascii() and ids[n - 1] not in ids[: n - 1])
    endings = {"stop": {"stop": ("never", tokenizer.decode(ids[cut - 2 : cut]))}, "end": {"end_ids": (ids[cut - 1],)}}
    for finish, ending in endings.items():
        for max_tokens, expected in ((40, finish), (cut, finish), (cut - 1, "length")):
            sampling = replace(greedy, max_tokens=max_tokens, **ending)
            sample = served.sample(sampling)
            assert sample.finish == expected
            assert_same(sample, served.expected(sampling))


def test_with_a_stop_string_the_top_k_tokens_are_not_decoded(served):
    sampling = Sampling(6, temperature=0.0, stop=("never",), entropy_top_k=5)
    with mock.patch("vllm.v1.engine.logprobs.convert_ids_list_to_tokens", side_effect=AssertionError):
        assert_same(served.sample(sampling), served.expected(sampling))


def test_bans_shape_draws_only_and_a_special_token_can_be_a_stop_string(served):
    special = served.reference.tokenizer.convert_tokens_to_ids("<|im_start|>")
    others = tuple(token for token in range(len(served.reference.tokenizer)) if token != special)
    sampling = Sampling(5, stop=("<|im_start|>" * 2,), banned_ids=others, entropy_top_k=5)
    sample = served.sample(sampling)
    assert sample.ids == [special] * 2
    assert_same(sample, served.expected(sampling))


def test_draws_follow_their_seeds_and_are_reported_before_filters(served, model):
    samplings = [Sampling(16, top_p=0.8, top_k=40, seed=seed, entropy_top_k=3 + seed) for seed in range(4)]

    async def together():
        return await asyncio.gather(*(served.generator.generate(PROMPT, each, "route") for each in samplings))

    samples = served.run(together())
    assert len({tuple(sample.ids) for sample in samples}) == 4
    for sample, sampling in zip(samples, samplings, strict=True):
        assert_follows_the_model(model, sample, sampling)
        assert served.sample(sampling).ids == sample.ids


@pytest.mark.parametrize("continuation", [[], [7], [7, 8, 9, 250]])
def test_scoring_equals_the_cpu_generators(served, continuation):
    scored, expected = (each.score(PROMPT, continuation, "route") for each in (served.generator, served.reference))
    assert served.run(scored) == pytest.approx(served.run(expected), abs=1e-4)


def test_an_abort_keeps_what_was_sampled_and_the_rest_has_the_new_version(served, model):
    server, sampling = served.server, Sampling(1500, entropy_top_k=5)

    async def interrupted():
        await server.set_global_steps(3)
        running = asyncio.ensure_future(served.generator.generate(PROMPT, sampling, "route"))
        while not any(state.detokenizer.num_output_tokens() > 3 for state in states.values()):
            await asyncio.sleep(0.001)
        await server.abort_all_requests(reject_request=True)
        first, rejected = await running, await served.generator.generate(PROMPT, sampling, "route")
        scoring = asyncio.ensure_future(served.generator.score(PROMPT, [7], "route"))
        await asyncio.sleep(0.3)
        assert not scoring.done()
        await server.set_global_steps(4)
        await server.resume_generation()
        return first, rejected, await scoring

    states = server.engine.output_processor.request_states
    first, rejected, scored = served.run(interrupted())
    assert (first.finish, first.version) == ("aborted", 3) and 3 < len(first.ids) < 1500
    assert_follows_the_model(model, first, sampling)
    assert (rejected.finish, rejected.ids, len(scored)) == ("aborted", [], 1)
    assert served.sample(Sampling(2), PROMPT + first.ids).version == 4


def test_a_tree_stays_on_one_replica_whose_prefix_cache_it_hits(served):
    from verl.workers.rollout.llm_server import LLMServerClient
    from verl.workers.rollout.router import GlobalRequestLoadBalancer

    seen = []

    def replica(name):
        async def generate(prompt_ids, **request):
            output = await served.server.generate(prompt_ids, **request)
            seen.append((prompt_ids[0], name, output.extra_fields["num_cached_tokens"]))
            return output

        return Handle(SimpleNamespace(generate=generate))

    async def grow(generator, tree):
        await generator.generate([tree, *PROMPT], Sampling(2), str(tree))
        await asyncio.gather(*(generator.generate([tree, *PROMPT, n], Sampling(2), str(tree)) for n in range(4)))

    async def both():
        router = GlobalRequestLoadBalancer({name: replica(name) for name in "ab"})
        generator = ServerGenerator(LLMServerClient(served.generator.client.config, Handle(router)))
        await asyncio.gather(grow(generator, 1), grow(generator, 2))

    served.run(both())
    assert {(tree, name) for tree, name, _ in seen} in ({(1, "a"), (2, "b")}, {(1, "b"), (2, "a")})
    assert sorted(cached >= 128 for *_, cached in seen) == [False] * 2 + [True] * 8


@pytest.fixture(scope="module")
def cooler(vllm_on_cpu, model):
    served = Served(model, "actor_rollout_ref.rollout.temperature=0.6")
    yield served
    served.server.engine.shutdown()


def test_another_temperature_is_applied_and_siblings_may_share_a_request_id(cooler, model):
    served = cooler
    served.generator.client.config.actor_rollout_ref.rollout.full_determinism = True  # The route is then the id.
    samplings = [Sampling(16, temperature=0.6, seed=seed, entropy_top_k=10) for seed in range(2)]

    async def together():
        return await asyncio.gather(*(served.generator.generate(PROMPT, each, "route") for each in samplings))

    for sample, sampling in zip(served.run(together()), samplings, strict=True):
        assert_follows_the_model(model, sample, sampling)


def test_after_verls_sleep_and_weight_sync_new_weights_sample_under_their_version(cooler, tmp_path, monkeypatch):
    from transformers import AutoModelForCausalLM
    from verl.workers.rollout.replica import RolloutMode
    from verl.workers.rollout.vllm_rollout import ServerAdapter

    server, trained = cooler.server, save_model(tmp_path, seed=1)
    monkeypatch.setattr(server, "rollout_mode", RolloutMode.HYBRID)
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("RAY_LOCAL_WORLD_SIZE", "1")
    with mock.patch("ray.get_runtime_context", return_value=JOB):
        adapter = ServerAdapter(server.config, server.model_config, None)

    async def sync():
        await adapter.release()
        await adapter.resume(["weights"])
        weights = AutoModelForCausalLM.from_pretrained(trained).state_dict().items()
        # The sender blocks its thread, which under Ray is not the server's.
        await asyncio.to_thread(asyncio.run, adapter.update_weights(iter(weights), global_steps=5))
        await adapter.resume(["kv_cache"])

    sampling = Sampling(8, temperature=0.6, entropy_top_k=10)
    cooler.sample(sampling)
    adapter.server_handle = Handle(server, cooler.loop)
    cooler.run(sync())
    sample = cooler.sample(sampling)
    assert sample.version == 5
    assert_follows_the_model(trained, sample, sampling)
