"""`SideModel`, the type of a plugin's parameter for a frozen model, and the routing of its calls."""

import asyncio
import json
import os
import sys
import threading
from collections.abc import Coroutine, Mapping, Sequence
from functools import cache
from importlib.metadata import entry_points
from typing import Any, TypeVar

import numpy as np

from verl_agentic.episode import Array, Message
from verl_agentic.side_models.host import Host, ModelConfig
from verl_agentic.side_models.replies import Action

T = TypeVar("T")


class SideModel(ModelConfig):
    """A Hugging Face model, or one on an OpenAI-compatible server. In a recipe, a string stands for `{path: ...}`.

    Making one loads nothing, and equal values share one loaded model. A call that fails raises `InfrastructureError`,
    and one that this model can never answer raises `InputError`.
    """

    async def chat(self, messages: Sequence[Message], *, max_tokens: int, temperature: float = 0, seed: int = 0) -> str:
        """Its reply without any reasoning, cut off after `max_tokens`. A served model that reasons gets more."""
        return await self._call("chat", _encodable(messages), max_tokens, temperature, seed)

    async def sample(
        self, messages: Sequence[Message], *, max_tokens: int, temperature: float = 1, seed: int = 0
    ) -> tuple[str, list[float]]:
        """Its reply, and the log-probability of each token that it sampled."""
        return await self._call("sample", _encodable(messages), max_tokens, temperature, seed)

    async def act(
        self,
        messages: Sequence[Message],
        *,
        max_tokens: int,
        temperature: float = 0,
        seed: int = 0,
        tools: Sequence[Mapping[str, Any]] = (),
        stop: Sequence[str] = (),
    ) -> Action | None:
        """Its next turn, for `FrozenActor`. None if it cannot be given these `tools`, which are OpenAI's schemas.

        A loaded model ends with the first of `stop`. A served one goes on, as servers leave that text out.
        """
        return await self._call("act", _encodable(messages), max_tokens, temperature, seed, _encodable(tools), stop)

    async def choose(self, messages: Sequence[Message], options: Sequence[str]) -> list[float]:
        """The probability that its reply begins with each option, given that it begins with one of them.

        If a served model reasons or gives no log-probabilities, the option that its final text names gets 1.
        """
        if isinstance(options, str) or not options or not all(options) or len(set(options)) < len(options):
            raise ValueError(f"the options must be a list of different, non-empty texts, unlike {options!r}")
        return await self._call("choose", _encodable(messages), list(options))

    async def logprobs(self, context_ids: Sequence[int], continuation_ids: Sequence[int]) -> list[float]:
        """The log-probability of each token of the continuation, at temperature 1. The ids are this model's own."""
        if len(continuation_ids) == 0:
            return []
        return await self._call("logprobs", _ints(context_ids), _ints(continuation_ids))

    async def top_logprobs(
        self, context_ids: Sequence[int], continuation_ids: Sequence[int], k: int
    ) -> tuple[list[list[int]], list[list[float]]]:
        """At each place of the continuation, the `k` likeliest ids, best first, and their log-probabilities."""
        if k < 1:
            raise ValueError(f"k must be at least 1, not {k}")
        if len(continuation_ids) == 0:
            return [], []
        return await self._call("top_logprobs", _ints(context_ids), _ints(continuation_ids), k)

    async def embed(self, texts: Sequence[str]) -> Array:
        """A unit vector for each text, as rows. A loaded model cuts off the end of a text that is too long for it."""
        if isinstance(texts, str):
            raise ValueError("embed takes a list of texts, not one text")
        if not texts:
            return np.zeros((0, 0), float)
        rows = np.asarray(await self._call("embed", _encodable(texts)), float)
        return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)

    async def entails(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        """For each (premise, hypothesis), the probability of entailment, by an NLI classifier or a chat model."""
        return await self._call("entails", _encodable(pairs)) if pairs else []

    async def score(self, messages: Sequence[Message]) -> float:
        """A reward model's score of a whole conversation: the last logit of a sequence classifier."""
        return await self._call("score", _encodable(messages))

    async def _call(self, method: str, *arguments: Any) -> Any:
        dispatcher = _dispatcher()
        call = dispatcher.call(self, method, arguments)
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call, dispatcher.loop))


async def server_address(model: SideModel) -> str:
    """The HOST:PORT of one of its servers, for code that writes its own requests."""
    return await model._call("address")


def _ints(ids: Sequence[int]) -> list[int]:
    return [int(token) for token in ids]


def _encodable(texts: Sequence[Any]) -> list[Any]:
    """A copy without lone surrogates, which the policy can spell in JSON and which no tokenizer or request can hold."""
    return json.loads(json.dumps(list(texts), ensure_ascii=False).encode(errors="replace"))


class _Dispatcher:
    """Routes a call to where its model is: a server, the run's pool or shared actor, or this process.

    Connections and batches belong to one event loop, and callers come from many. So every call runs on this one's loop.
    """

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.thread = threading.Thread(target=self.loop.run_forever, name="side models", daemon=True)
        self.thread.start()
        self._hosts: dict[SideModel, Host] = {}

    async def call(self, model: SideModel, method: str, arguments: tuple[Any, ...]) -> Any:
        if model.url is None and "ray" in sys.modules and (shared := _shared_hosts()).is_connected():
            return await shared.call(model, method, arguments)
        if model not in self._hosts:
            self._hosts[model] = _new_host(model)
        return await self._hosts[model].call(method, arguments)


_dispatchers: dict[int, _Dispatcher] = {}
_starting = threading.Lock()


def run_sync(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine from a plain function, such as a shaper or `after_step`, and returns its result."""
    dispatcher = _dispatcher()
    if threading.current_thread() is dispatcher.thread:
        coroutine.close()
        raise RuntimeError("run_sync was called inside a coroutine that run_sync runs. Use await there.")
    return asyncio.run_coroutine_threadsafe(coroutine, dispatcher.loop).result()


@cache
def _shared_hosts() -> Any:
    """The adapter's module for models in Ray actors. An entry point finds it in any process, even one of verl's."""
    return entry_points(group="verl_agentic.side_models")["ray"].load()


def _dispatcher() -> _Dispatcher:
    with _starting:
        if os.getpid() not in _dispatchers:  # A forked child has none of its parent's threads.
            _dispatchers[os.getpid()] = _Dispatcher()
        return _dispatchers[os.getpid()]


def _new_host(model: SideModel) -> Host:
    if model.url is not None:
        from verl_agentic.side_models.served import ServedModel

        return ServedModel(model)
    from verl_agentic.side_models.local import LocalModel

    return LocalModel(model)
