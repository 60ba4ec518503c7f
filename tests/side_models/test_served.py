import asyncio
import socket
import time

import numpy as np
import pytest
from pydantic import ValidationError

from tests.kit.policy_server import Handler
from verl_agentic import InfrastructureError, InputError, SideModel, run_sync

HI = [{"role": "user", "content": "Hi"}]


def test_chat_sends_its_settings_and_the_named_key(server, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", "made-up")
    model = SideModel(path="big", url=server.url, api_key_env="JUDGE_KEY")
    assert run_sync(model.chat(HI, max_tokens=5, seed=3)) == "hello"
    assert server.requests == [{"model": "big", "messages": HI, "max_tokens": 5, "temperature": 0, "seed": 3}]
    assert server.keys == {"Bearer made-up"}


def test_no_key_is_sent_unless_its_variable_is_named(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    server.fault = lambda request: (401, "who are you?")
    with pytest.raises(InfrastructureError, match=r"No key was sent.*api_key_env"):
        run_sync(server.model.chat(HI, max_tokens=1))
    assert server.keys == {None}


def test_nothing_in_the_environment_reaches_the_server(server, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "made-up")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: made-up\nauthorization: made-up\naccept: made-up")
    monkeypatch.setenv("http_proxy", server.url.removesuffix("/v1"))  # Through a proxy, the path would be a whole URL.
    monkeypatch.setenv("no_proxy", "")
    assert run_sync(server.model.chat(HI, max_tokens=1)) == "hello"
    assert "made-up" not in str(server.headers) and server.headers["Content-Type"] == "application/json"


class Recording(Handler):
    """Answers as a server or as its proxy, which is sent the whole URL."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append((self.path, time.monotonic()))
        self.send_response(429 if self.server.fault(self.path) else 200)
        self.send_header("Retry-After", "1")
        self.end_headers()
        self.wfile.write(b'{"choices": [{"message": {"content": "hello"}}]}')


@pytest.mark.parametrize(
    ("host", "exempt", "proxied"),
    [("judge.test", "", True), ("judge.test", "judge.test", False), ("node7", "", False)],
)
def test_a_proxy_gets_the_requests_for_the_internet(server, monkeypatch, host, exempt, proxied):
    resolve = socket.getaddrinfo  # Every name is the mock's, so nothing leaves this machine.
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest, **keys: resolve("127.0.0.1", *rest, **keys))
    monkeypatch.setenv("http_proxy", server.url.removesuffix("/v1"))
    monkeypatch.setenv("no_proxy", exempt)
    monkeypatch.delenv("NO_PROXY", raising=False)
    server.RequestHandlerClass, url = Recording, server.url.replace("127.0.0.1", host)
    assert run_sync(SideModel(path="big", url=url).chat(HI, max_tokens=1)) == "hello"
    assert server.requests[0][0] == f"{url if proxied else '/v1'}/chat/completions"


def test_it_waits_as_long_as_the_server_asks(server):
    server.RequestHandlerClass, server.fault = Recording, lambda path: len(server.requests) == 1
    assert run_sync(server.model.chat(HI, max_tokens=1)) == "hello"
    (_, refused), (_, repeated) = server.requests
    assert repeated - refused >= 1  # Its own first pause is half a second at most.


def test_a_key_that_the_server_repeats_is_not_shown(server, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", "made-up")
    server.fault = lambda request: (401, "made-up is no key")
    with pytest.raises(InfrastructureError, match=r"401: \*\*\* is no key"):
        run_sync(SideModel(path="big", url=server.url, api_key_env="JUDGE_KEY").chat(HI, max_tokens=1))


def test_a_named_variable_must_be_set(server, monkeypatch):
    monkeypatch.delenv("JUDGE_KEY", raising=False)
    with pytest.raises(InputError, match=r"JUDGE_KEY.*is not set"):
        run_sync(SideModel(path="big", url=server.url, api_key_env="JUDGE_KEY").chat(HI, max_tokens=1))
    assert not server.requests


def test_it_works_from_one_event_loop_after_another(server):
    server.reply = lambda *_: ("hello", [-1.0, -2.0])
    assert [asyncio.run(server.model.sample(HI, max_tokens=5)) for _ in range(2)] == [("hello", [-1.0, -2.0])] * 2


def test_choose_adds_up_the_first_tokens_of_each_option(server):
    server.reply = lambda *_: {"The": 0.4, "Yes": 0.2, " Y": 0.1, "No": 0.1, "Not": 0.1, " ": 0.1}
    assert run_sync(server.model.choose(HI, ["Yes", "No", "Maybe"])) == pytest.approx([0.75, 0.25, 0])
    assert run_sync(server.model.entails([("a", "b")])) == pytest.approx([0.75])


def test_scores_are_those_of_the_continuation(server):
    assert run_sync(server.model.logprobs([9, 8], np.array([5, 0]))) == [-6, -1]
    assert run_sync(server.model.top_logprobs([9], [5], 2)) == ([[0, 1]], [[-1, -2]])


def test_embeddings_keep_their_order_over_several_requests(server):
    rows = run_sync(server.model.embed(["abc"] * 70 + ["abcd"]))
    assert len(server.requests) == 2
    np.testing.assert_allclose(rows, [[0.6, 0.8]] * 70 + [[0.5**0.5] * 2])


def test_nothing_is_asked_for_nothing(server):
    model = server.model
    calls = model.embed([]), model.entails([]), model.logprobs([1], [])
    assert [len(run_sync(call)) for call in calls] == [0, 0, 0] and not server.requests


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model: model.sample(HI, max_tokens=1), "no `logprobs`"),
        (lambda model: model.logprobs([1], [2]), "no `prompt_logprobs`"),
    ],
)
def test_what_the_server_cannot_give_is_refused(server, call, cause):
    server.fault = lambda request: (200, '{"choices": [{"message": {"content": "Yes"}, "logprobs": null}]}')
    with pytest.raises(InputError, match=f"side model served at http.*{cause}"):
        run_sync(call(server.model))


@pytest.mark.parametrize("fault", [(500, "down"), (404, "no such model"), (200, "<html>"), (200, '{"choices": [{}]}')])
def test_a_failure_is_the_infrastructures(server, fault):
    server.fault = lambda request: fault
    with pytest.raises(InfrastructureError, match=r"side model served at .* failed"):
        run_sync(server.model.chat(HI, max_tokens=1))


def test_a_passing_failure_is_tried_again(server):
    server.fault = lambda request: (429, "slow down") if len(server.requests) == 1 else None
    assert run_sync(server.model.embed(["abc"])).shape == (1, 2)


def test_a_judge_that_names_no_option_has_failed(server):
    server.reply = lambda *_: {"Hmm": 0.9}
    with pytest.raises(InfrastructureError, match=r"not one of .*'Hmm'"):
        run_sync(server.model.choose(HI, ["Yes", "No"]))


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("http://127.0.0.1:1/v1", "a server is written"),
        ({"path": "m", "url": "127.0.0.1:1"}, "expected an address"),
        ({"path": "m", "url": "http://127.0.0.1:1", "gpus": 1}, "cannot go with url"),
        ({"path": "m", "api_key_env": "KEY"}, "needs url"),
        ({"url": "http://127.0.0.1:1"}, "path"),
        ({"path": "m", "gpus": 4}, "Add replicas: 1"),
        ({"path": "m", "engine_kwargs": {"max_model_len": 9}}, "Add replicas: 1"),
        ({"path": "m", "replicas": 1, "gpus": 0.5}, "whole GPUs"),
        ({"path": "m", "replicas": 1, "url": "http://127.0.0.1:1"}, "starts its own servers"),
        ({"path": "m", "replicas": 1, "engine_kwargs": {"tensor-parallel-size": 2}}, "lay the servers out"),
    ],
)
def test_a_malformed_value_is_refused(value, cause):
    with pytest.raises(ValidationError, match=cause):
        SideModel.model_validate(value)


def test_run_sync_cannot_wait_for_itself():
    async def nested():
        return run_sync(asyncio.sleep(0))

    with pytest.raises(RuntimeError, match="Use await"):
        run_sync(nested())


def test_a_lone_text_is_not_embedded_letter_by_letter(server):
    with pytest.raises(ValueError, match="a list of texts"):
        run_sync(server.model.embed("one text"))
