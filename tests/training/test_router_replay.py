"""Router replay: each token's experts reach its rank, and a row that no request routed is left to the routers."""

import asyncio
import json
import pickle
import random
import shutil
import zlib
from types import SimpleNamespace

import numpy as np
import pytest
from omegaconf import OmegaConf

from tests.end_to_end.runs import TOY
from tests.guards.helpers import ALLOW, RESAMPLE, Deciding
from tests.kit.episodes import random_groups
from tests.kit.mocks import ADD, ANSWER, Growing, adder
from tests.kit.scripted import ScriptedGenerator, grow_groups
from verl_agentic import Agent, Context, Segment
from verl_agentic.adapter.server_generator import ServerGenerator
from verl_agentic.errors import InputError, TrainingError
from verl_agentic.recipe.load import load_recipe
from verl_agentic.rollout.generator import Sample, Sampling
from verl_agentic.runs.episodes import read_groups, write_groups
from verl_agentic.training.rows import rows_of

MODE = "actor_rollout_ref.actor.megatron.router_replay.mode"
FROM_GENERATOR = "actor_rollout_ref.rollout.enable_rollout_routing_replay"
SHAPE = (2, 2)


def experts_of(ids):
    """Each token's depend on all the tokens up to it."""
    sums = [0]
    for token in ids:
        sums.append(zlib.crc32(str(int(token)).encode(), sums[-1]))
    return np.array(sums[1:], np.uint32).view(np.uint8).reshape(-1, *SHAPE)


class Routed(ScriptedGenerator):
    """New weights abort a third of its requests, and it samples past a stop string."""

    def __init__(self, chat=None):
        super().__init__(None, chat)
        self.said = {}

    async def generate(self, prompt, sampling, route=""):
        rng = random.Random(sampling.seed)
        whole = self.said.get(tuple(prompt)) or self.chat.encode(rng.choice([ADD, ADD, ANSWER]) + " and more")
        ids, finish = whole[: sampling.max_tokens], "stop"
        if rng.random() < 1 / 3:
            ids, finish = ids[: rng.randrange(1, 5)], "aborted"
            self.said[(*prompt, *ids)] = whole[len(ids) :]
        return Sample(ids, [-1.0] * len(ids), finish, experts=experts_of([*prompt, *ids])[sampling.routed : -1])


async def with_forks(tree):
    roots = await tree.finish([tree.start(), tree.start()])
    forks = [roots[0].fork(tokens=3), roots[1].fork(turns=len(roots[1].episode.turns) - 1)]
    return [*roots, *await tree.finish(forks)]


def grow(seed=0, **keys):
    keys = {"tools": [adder()], "strategy": Growing(function=with_forks), **keys}
    return grow_groups(Routed(), size=4, context=Context(seed=seed), **keys)


def assert_routed(rows):
    for row in rows:
        np.testing.assert_array_equal(
            np.concatenate([part.experts() for part in row.routing]), experts_of(row.ids)[:-1]
        )


@pytest.mark.parametrize("seed", range(6))
def test_rows_have_their_own_experts_through_turns_forks_and_aborts(seed):
    groups = pickle.loads(pickle.dumps(grow(seed)))
    first, second, fork, _ = rows = rows_of(groups)
    assert_routed(rows)
    assert first.routing[0].context is second.routing[0].context is fork.routing[0].context
    assert any(len(turn.action) > 1 for episode in groups[0].episodes for turn in episode.turns)


class Interrupted(Agent):
    name = "interrupted"

    trained: bool

    async def step(self, live):
        for context in (await live.opening(), [{"role": "user", "content": "Anew."}]):
            await live.generate(context)
            live.reply([{"role": "user", "content": "Go on."}])
            await live.write("Written.", trained=self.trained)
            live.reply([{"role": "user", "content": "Go on."}])
            await live.generate()
        live.end()


def test_the_next_request_routes_written_turns_and_rebuilt_contexts():
    rows = rows_of(grow(agent=Interrupted(trained=False), strategy={"name": "flat"}))
    assert len(rows) == 8
    assert_routed(rows)
    assert not any(row.routing for row in rows_of(grow(agent=Interrupted(trained=True), strategy={"name": "flat"})))


def test_a_turn_that_a_guard_rejected_keeps_the_experts_of_the_turns_before_it():
    guard = Deciding(decide=lambda call, history: RESAMPLE if history.attempts else ALLOW)
    groups = grow(guards=[guard], strategy={"name": "flat"})
    assert any(not episode.counted for episode in groups[0].episodes)
    assert_routed(rows_of(groups))


def replayed(episode):
    episode.replayed = True


def other_prompt(episode):
    episode.turns[0].trained_prompt = Segment("prompt", [9] * len(episode.turns[0].prompt.ids))


def longer_prompt(episode):
    episode.turns[0].prompt = Segment("prompt", [9, *episode.turns[0].prompt.ids])


def predicted_ending(episode):
    episode.turns[-1].observation, episode.turns[-1].predicted_positions = Segment("observation", [1, 2]), (1,)


@pytest.mark.parametrize("change", [replayed, other_prompt, longer_prompt, predicted_ending])
def test_a_row_that_no_request_routed_whole_has_no_experts(change):
    groups = grow()
    change(groups[0].episodes[1])
    assert [bool(row.routing) for row in rows_of(groups)] == [True, False, True, True]
    assert bool(rows_of(groups, as_sampled=True)[1].routing) == (change is other_prompt)


def test_no_episode_file_keeps_them(tmp_path):
    write_groups(path := tmp_path / "trees.jsonl", grow(), 1)
    assert "routing" not in path.read_text() and not any(row.routing for row in rows_of(read_groups(path)))


@pytest.mark.parametrize("given", [None, 3, 4, 6])
def test_a_server_is_asked_only_for_new_tokens_and_must_route_them_all(given):
    async def generate(route, prompt_ids, sampling_params):
        assert sampling_params["routed_experts_prompt_start"] == 2
        output = {"token_ids": [1, 2], "log_probs": [0.0, 0.0], "stop_reason": "completed", "extra_fields": {}}
        return SimpleNamespace(**output, routed_experts=given and np.zeros((given, *SHAPE)))

    config = OmegaConf.from_dotlist(["actor_rollout_ref.rollout.name=vllm", f"{FROM_GENERATOR}=true"])
    asking = ServerGenerator(SimpleNamespace(config=config, generate=generate)).generate(
        [1] * 5, Sampling(2, routed=2), ""
    )
    if given == 4:
        assert asyncio.run(asking).experts.shape == (4, *SHAPE)
    else:
        with pytest.raises(TrainingError, match=f"experts of 4 tokens, but the server gave those of {given or 0}"):
            asyncio.run(asking)


@pytest.fixture
def recipe(tiny_model_path, tmp_path):
    config = shutil.copytree(tiny_model_path, tmp_path / "model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"num_experts_per_tok": 2}))
    return lambda *keys: load_recipe(TOY, ["backend=megatron", f"actor_rollout_ref.model.path={config.parent}", *keys])


class Ranks:
    """Two, which keep the batches that they get. A pass that is given no experts records some, as in R2."""

    def __init__(self):
        self.passes, self.updates = [], []

    def shares(self, batch):
        return [pickle.loads(pickle.dumps(share)).get() for share in batch.chunk(2)]

    def forward(self, batch):
        import torch
        from verl.protocol import BatchData
        from verl.utils import tensordict_utils as tu

        from verl_agentic.adapter.engine.outputs import for_driver

        def answer(data):
            ids = data["input_ids"]
            output = dict.fromkeys(["log_probs", "entropy"], -torch.ones_like(ids).float())
            if "routed_experts" not in data.keys():  # noqa: SIM118
                experts = [torch.tensor(experts_of(row)).short() for row in ids.unbind()]
                output["routed_experts"] = torch.nested.as_nested_tensor(experts, layout=torch.jagged)
            return for_driver(tu.get_tensordict(output), data)

        self.passes.append(self.shares(batch))
        return BatchData(list(map(answer, self.passes[-1]))).concat()

    def update(self, batch):
        from verl.utils import tensordict_utils as tu

        self.updates.append(self.shares(batch))
        return tu.get_tensordict({}, {"metrics": {}})

    def train(self, groups, recipe):
        from tests.kit.engines import train_on
        from verl_agentic.adapter.engine.verl_engine import WorkerMethods

        for index, episode in enumerate(episode for group in groups for episode in group.episodes):
            episode.reward = float(index)
        methods = WorkerMethods(2, lambda loss: None, self.forward, self.update, self.forward, reference_is_base=True)
        return train_on(groups, recipe, methods)


def replays(shares):
    """How many rows verl's R3 would replay. Each must have its own experts."""
    names = ("input_ids", "routed_experts", "response_mask")
    rows = [row for data in shares for row in zip(*(data[name].unbind() for name in names), strict=True)]
    for ids, experts, mask in rows:
        assert experts.shape == (len(ids), *SHAPE)
        assert not mask.any() or np.array_equal(experts[:-1], experts_of(ids)[:-1])
    return sum(bool(mask.any()) for *_, mask in rows)


@pytest.mark.slow
def test_r3_replays_the_routed_rows_in_the_policys_passes_and_trains_all(recipe):
    groups, ranks = grow(), Ranks()
    other_prompt(groups[0].episodes[0])
    replayed(groups[0].episodes[1])
    metrics = ranks.train(groups, recipe(f"{MODE}=R3", "actor_rollout_ref.actor.use_kl_loss=true"))
    (old, reference), (update,) = ranks.passes, ranks.updates
    assert (replays(old), replays(reference), replays(update)) == (3, 0, 2)
    assert metrics["actor/router_replay/rows"] == 0.5
    trained = sum(int(data["agentic/mask"].values().sum()) for data in update)
    assert trained == sum(row.trained.sum() for row in rows_of(groups))


@pytest.mark.slow
@pytest.mark.parametrize("changed", [False, True])
def test_r2_records_in_a_pass_that_is_never_skipped_and_again_for_another_prompt(recipe, changed):
    groups, ranks = random_groups(tasks=1), Ranks()
    if changed:
        other_prompt(groups[0].episodes[0])
    assert ranks.train(groups, recipe(f"{MODE}=R2"))["actor/entropy"] == -1
    assert [sum(map(len, shares)) for shares in ranks.passes] == ([4, 2] if changed else [4])
    assert replays(*ranks.updates) == 4


@pytest.mark.slow
def test_r2_forgets_a_steps_experts(recipe):
    from verl_agentic.adapter.engine.verl_engine import VerlEngine, WorkerMethods

    ranks, rows = Ranks(), rows_of(random_groups(tasks=1))
    engine = VerlEngine(recipe(f"{MODE}=R2"), WorkerMethods(2, lambda loss: None, ranks.forward, ranks.update))
    for _ in range(2):
        engine.logprobs(rows)
        engine.logprobs(rows)
        engine.sync_generator()
    assert ["routed_experts" in data.keys() for data, _ in ranks.passes] == [False, True] * 2  # noqa: SIM118


def test_r3_has_the_generator_report_its_experts(recipe):
    assert recipe(f"{MODE}=R3").config.actor_rollout_ref.rollout.enable_rollout_routing_replay


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ([f"{FROM_GENERATOR}=true"], "nothing would replay them"),
        ([f"{FROM_GENERATOR}=true", "backend=fsdp"], "nothing would replay them"),
        ([f"{MODE}=R1"], "disabled, R2 or R3"),
        ([f"{MODE}=R2", f"{FROM_GENERATOR}=true"], "only R3 replays"),
        ([f"{MODE}=R2", "algorithm.rollout_correction.bypass_mode=true"], "records the experts"),
        ([f"{MODE}=R2", "actor_rollout_ref.model.use_remove_padding=false"], "without padding"),
        ([f"{MODE}=R2", "actor_rollout_ref.model.override_config={num_experts_per_tok:0}"], "no mixture of experts"),
        ([f"{MODE}=R3", f"{FROM_GENERATOR}=false"], "must report its experts"),
        ([f"{MODE}=R3", "actor_rollout_ref.rollout.name=sglang"], "no other server"),
        ([f"{MODE}=R3", "agentic.models.judge={}"], "trains 'judge' too"),
    ],
)
def test_what_cannot_be_replayed_is_refused(recipe, keys, cause):
    with pytest.raises(InputError, match=cause):
        recipe(*keys)
