"""A pool's client and the room that pools need, without Ray. tests/contract/test_pools.py runs them on vLLM."""

import asyncio
import threading

import pytest

from tests.kit.policy_server import FakeServer
from tests.kit.side_server import SideHandler
from tests.side_models.models import save_reward_model
from verl_agentic import InputError, SideModel, run_sync
from verl_agentic.adapter import node_checks
from verl_agentic.side_models.pooled import PooledModel

pytestmark = pytest.mark.slow
TALK = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]


def test_requests_go_round_a_replica_that_is_busy(server):
    stuck, release = threading.Event(), threading.Event()

    def hold(request):
        stuck.set()
        release.wait(10)

    async def calls(urls):
        pool, waiting = PooledModel(SideModel(path="served", replicas=2), urls), None
        while not stuck.is_set():
            waiting = asyncio.create_task(pool.call("logprobs", ([1], [2])))
            while not (waiting.done() or stuck.is_set()):
                await asyncio.sleep(0.01)
        scores = [await pool.call("logprobs", ([1], [3])) for _ in range(8)]
        release.set()
        return scores, await waiting

    with FakeServer() as busy:
        busy.RequestHandlerClass, busy.fault = SideHandler, hold
        assert run_sync(calls([server.url, busy.url])) == ([[-4]] * 8, [-3])
        assert len(busy.requests) == 1


def test_with_extra_body_it_chats_through_the_api(server):
    async def chat():
        model = SideModel(path="served", replicas=1, extra_body={"reasoning_effort": "low"})
        return await PooledModel(model, [server.url]).call("chat", (TALK[:1], 8, 0, 0))

    server.reply = lambda *_: "<think>Hmm.</think>Yes"
    assert run_sync(chat()) == "Yes" and server.requests[0]["reasoning_effort"] == "low"


def test_outside_a_run_it_is_loaded(tiny_model_path):
    pooled, loaded = SideModel(path=tiny_model_path, replicas=4, gpus=8), SideModel(path=tiny_model_path)
    assert run_sync(pooled.logprobs([3, 1], [4, 1])) == pytest.approx(
        run_sync(loaded.logprobs([3, 1], [4, 1])), abs=0.1
    )


def test_only_a_classifier_gives_a_score(tiny_model_path, tmp_path):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    path = save_reward_model(tmp_path)
    inputs = AutoTokenizer.from_pretrained(path).apply_chat_template(TALK, return_tensors="pt")
    expected = AutoModelForSequenceClassification.from_pretrained(path)(**inputs).logits.item()
    assert run_sync(SideModel(path=path).score(TALK)) == pytest.approx(expected, abs=1e-5)
    with pytest.raises(InputError, match="only a sequence classifier"):
        run_sync(SideModel(path=tiny_model_path).score(TALK))


@pytest.mark.parametrize(
    ("left", "replicas", "gpus", "layout", "fits"),
    [
        ([4, 8], 3, 4, (1, 4), True),
        ([4, 8], 2, 8, (1, 8), False),
        ([3, 3], 1, 4, (1, 4), False),
        ([0, 8, 8], 1, 16, (2, 8), True),
        ([4, 8, 8], 1, 12, (2, 6), True),
        ([4, 4, 8], 1, 16, (2, 8), False),
    ],
)
def test_a_replica_needs_its_gpus_on_as_few_nodes_as_can_be(monkeypatch, left, replicas, gpus, layout, fits):
    monkeypatch.setattr(node_checks, "nodes_with", lambda _: [{"Resources": {"GPU": 8.0}} for _ in left])
    model = SideModel(path="judge", replicas=replicas, gpus=gpus)
    assert node_checks.replica_layout(model) == layout
    if fits:
        return node_checks._check_room_for_pools([model], left)
    with pytest.raises(InputError, match=f"too few GPUs.* needs {replicas} x {gpus} for the side model judge"):
        node_checks._check_room_for_pools([model], left)
