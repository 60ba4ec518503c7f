"""verl's vLLM server, which here also reports top-k entropies and why a request ended. verl does all the rest."""

import argparse
import os
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import ray
from verl.workers.rollout.replica import TokenOutput
from verl.workers.rollout.vllm_rollout.vllm_async_server import vLLMHttpServer, vLLMReplica

from verl_agentic.adapter.top_logprobs import entropies, sampled_only
from verl_agentic.recipe.verl_keys import first_replica


@dataclass
class _Request:
    top_k: int
    extra_fields: dict[str, Any] = field(default_factory=dict)
    """What verl would drop of vLLM's output."""


_request: ContextVar[_Request] = ContextVar("request")


class VllmServer(vLLMHttpServer):
    """Intercepts verl's calls to vLLM, as verl asks for the sampled token alone and drops the rest of the output."""

    async def launch_server(self, *args: Any, **kwargs: Any) -> None:
        os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
        await super().launch_server(*args, **kwargs)

    async def run_server(self, args: argparse.Namespace) -> None:
        args.max_logprobs = self._vocabulary = len(self.model_config.tokenizer)
        await super().run_server(args)
        self.engine.generate = partial(_intercept, self.engine.generate)
        outputs = self.engine.output_processor
        outputs.add_request = partial(_add_request, outputs.add_request, outputs.request_states)

    async def generate(
        self, prompt_ids: list[int], sampling_params: dict[str, Any], request_id: str, **options: Any
    ) -> TokenOutput:
        parameters = dict(sampling_params)
        request = _Request(min(parameters.pop("entropy_top_k", 0), self._vocabulary))
        _request.set(request)
        result = await super().generate(prompt_ids, parameters, request_id, **options)
        result.extra_fields |= request.extra_fields
        return result


class VllmReplica(vLLMReplica):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.server_class = ray.remote(VllmServer)

    async def launch_servers(self) -> None:
        """Its rank has picked its workers by now. From here on it names actors and sockets, which all models share."""
        self.replica_rank += first_replica(self.config)
        await super().launch_servers()


async def _intercept(generate: Callable[..., Any], prompt: Any, sampling_params: Any, *args: Any, **kwargs: Any) -> Any:
    request = _request.get(_Request(0))  # A request over HTTP has none.
    if request.top_k:
        sampling_params.logprobs, sampling_params.flat_logprobs = request.top_k, True
    async for output in generate(prompt, sampling_params, *args, **kwargs):
        if output.finished and output.outputs:
            (completion,) = output.outputs
            request.extra_fields["finish_reason"] = completion.finish_reason
            if request.top_k:
                request.extra_fields["entropies"] = entropies(completion.logprobs)
                completion.logprobs = sampled_only(completion.logprobs)
        yield output


def _add_request(add: Callable[..., None], states: dict[str, Any], request: Any, *args: Any, **kwargs: Any) -> None:
    """Stop strings need the sampled text, and with it vLLM would decode each of the top k tokens too."""
    add(request, *args, **kwargs)
    if _request.get(_Request(0)).top_k:
        states[request.request_id].logprobs_processor.tokenizer = None
