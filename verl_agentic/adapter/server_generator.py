"""Sampling and scoring through verl's own inference servers."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from verl_agentic.errors import InfrastructureError, TrainingError
from verl_agentic.rollout.generator import Sample, Sampling
from verl_agentic.vision.images import open_image
from verl_agentic.vision.tokens import Images

_BANNED = -100.0
"""The lowest bias that the servers take."""
_ABORTED = ("abort", "aborted")
_PAUSE = 0.1
"""Seconds before asking again, as a server that is leaving the pool aborts every request at once."""


def prepare_servers() -> None:
    """Makes the trainer in this process start our subclass of verl's vLLM server, and servers that admit every call."""
    from verl.workers.rollout import replica

    def load() -> type:
        from verl_agentic.adapter.vllm_server import VllmReplica

        return VllmReplica

    replica.RolloutReplicaRegistry.register("vllm", load)
    # A request that waits for new weights holds one of its Ray actor's 1,000 slots. With all taken, the call that
    # would resume them never starts. Every kind of replica adds this to its limit, also those outside the registry.
    replica.CONTROL_METHOD_CONCURRENCY = 10**6


@dataclass(frozen=True)
class ServerGenerator:
    """A `Generator` over verl's `LLMServerClient`, which keeps all requests with one route on one replica."""

    client: Any
    seeded: bool = False
    """Whether requests carry their seeds. vLLM then draws for them one by one, at every token."""

    async def generate(self, prompt: Sequence[int], sampling: Sampling, route: str) -> Sample:
        rollout = self.client.config.actor_rollout_ref.rollout
        is_sglang = rollout.name == "sglang"
        parameters = sglang_parameters(sampling) if is_sglang else vllm_parameters(sampling)
        if self.seeded and not is_sglang:
            parameters["seed"] = sampling.seed
        output = await self._request(prompt, parameters, route, sampling.images)
        extra, replays = output.extra_fields, rollout.get("enable_rollout_routing_replay") and output.token_ids
        return Sample(
            list(output.token_ids),
            list(output.log_probs or []),
            _finish(output, sampling),
            extra.get("entropies", []),
            extra.get("global_steps") or 0,
            _experts(output, len(prompt) - sampling.routed) if replays else None,
        )

    async def score(self, prompt: Sequence[int], continuation: Sequence[int], route: str) -> list[float]:
        if not len(prompt):
            raise ValueError("The prompt is empty, so nothing predicts the first token.")
        if not len(continuation):
            return []
        while True:  # New weights may abort the request.
            parameters = {"max_tokens": 1, "temperature": 0.0, "prompt_logprobs": 0, "detokenize": False}
            output = await self._request([*prompt, *continuation], parameters, route)
            if output.stop_reason not in _ABORTED:
                # verl lists each token's log-probability at the position before it, and pads the last.
                return [logprob for (logprob,) in output.extra_fields["prompt_logprobs"][len(prompt) - 1 : -1]]

    async def _request(
        self, prompt: Sequence[int], parameters: dict[str, Any], route: str, images: Images | None = None
    ) -> Any:
        seen: dict[str, Any] = {"prompt_ids": list(prompt)}
        if images:
            seen = {
                "prompt_ids": images.collapsed(prompt),
                "image_data": await asyncio.to_thread(lambda: [open_image(url) for url in images.urls]),
                "mm_processor_kwargs": images.vision.server_options or None,
            }
        output = await self.client.generate(route, sampling_params=parameters, **seen)
        if output.stop_reason not in ("completed", "stop", "length", *_ABORTED):
            raise InfrastructureError(f"the inference server ended a request with '{output.stop_reason}'")
        if not output.token_ids:
            await asyncio.sleep(_PAUSE)
        return output


def vllm_parameters(sampling: Sampling) -> dict[str, Any]:
    """Fields of vLLM's `SamplingParams`, and `entropy_top_k`, which our server takes out."""
    parameters = _common_parameters(sampling) | {
        "logit_bias": dict.fromkeys(sampling.banned_ids, _BANNED) or None,
        "ignore_eos": True,  # The recipe's tokenizer decides what ends a turn, not the served model's.
        "stop": list(sampling.stop),
        "detokenize": bool(sampling.stop),
        "skip_special_tokens": False,
        "spaces_between_special_tokens": False,
    }
    if sampling.routed:
        parameters["routed_experts_prompt_start"] = sampling.routed
    return parameters | ({"entropy_top_k": sampling.entropy_top_k} if sampling.entropy_top_k else {})


def sglang_parameters(sampling: Sampling) -> dict[str, Any]:
    """verl starts SGLang without a tokenizer, so it samples past a stop string, and the transcript drops the rest."""
    return _common_parameters(sampling) | {"logit_bias": dict.fromkeys(map(str, sampling.banned_ids), _BANNED) or None}


def _common_parameters(sampling: Sampling) -> dict[str, Any]:
    return {
        "max_tokens": sampling.max_tokens,
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "top_k": sampling.top_k,
        "logprobs": True,
        "stop_token_ids": list(sampling.end_ids),
    }


def _experts(output: Any, prompt_tokens: int) -> np.ndarray:
    """The last sampled token has not been through the model, so it has none."""
    wanted = prompt_tokens + len(output.token_ids) - 1
    if (given := 0 if output.routed_experts is None else len(output.routed_experts)) != wanted:
        raise TrainingError(f"router replay needs the experts of {wanted} tokens, but the server gave those of {given}")
    return np.asarray(output.routed_experts)


def _finish(output: Any, sampling: Sampling) -> Any:
    ids, reason = output.token_ids, output.extra_fields.get("finish_reason", output.stop_reason)
    if reason in _ABORTED:
        return "aborted"
    if ids and ids[-1] in sampling.end_ids:
        return "end"
    if reason == "completed":  # verl's own vLLM server says so for a stop and a spent budget alike.
        return "length" if len(ids) >= sampling.max_tokens else "stop"
    return reason
