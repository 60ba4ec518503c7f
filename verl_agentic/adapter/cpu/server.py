"""The CPU generator as a Ray actor. Nothing here imports verl, so it loads while verl is still being imported."""

import random
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from zlib import crc32

import ray

from verl_agentic.recipe.verl_keys import first_replica
from verl_agentic.rollout.generator import Sample, Sampling


def server_name(rank: int, rollout: Any) -> str:
    return f"agentic_generator_{first_replica(rollout) + rank}"


def start_server(
    rank: int, model: Mapping[str, Any], rollout: Mapping[str, Any], deterministic: bool = False, **placement: Any
) -> Any:
    """The actor of that rank's generator. It is started only if there is none."""
    overrides = {key: value for key, value in model["override_config"].items() if key != "attn_implementation"}
    options = {
        "path": model["path"],
        "tokenizer_path": model["tokenizer_path"],
        "trust_remote_code": model["trust_remote_code"],
        "override_config": overrides,
        "dtype": rollout["dtype"],
        "max_num_seqs": rollout["max_num_seqs"],
        "max_batched_tokens": rollout["max_num_batched_tokens"],
        "prefix_cache": rollout["enable_prefix_caching"],
        "deterministic": deterministic,
    }
    actor = ray.remote(num_cpus=0, max_concurrency=10**6, **placement)(CpuServer)
    name = server_name(rank, rollout)
    return actor.options(name=name, get_if_exists=True).remote(options, rollout["response_length"])


class CpuServer:
    """One replica of the generator. Our trainer calls `sample`, `score` and `load`, and verl the other methods."""

    def __init__(self, options: dict[str, Any], response_length: int) -> None:
        self._options, self._response_length = options, response_length

    @cached_property
    def _generator(self) -> Any:
        """Loaded by the first call, whose error reaches the caller. A constructor's would only kill the actor."""
        from verl_agentic.cpu_inference import CpuGenerator

        return CpuGenerator.load(**self._options)

    async def sample(self, prompt: Sequence[int], sampling: Sampling) -> Sample:
        return await self._generator.generate(prompt, sampling)

    async def score(self, prompt: Sequence[int], continuation: Sequence[int]) -> list[float]:
        return await self._generator.score(prompt, continuation)

    async def load(self, arrays: dict[str, Any], peft_config: dict[str, Any] | None, version: int) -> None:
        import torch

        with warnings.catch_warnings(action="ignore"):  # Ray's arrays are read-only, and they are only read.
            tensors = [(name, torch.from_numpy(array)) for name, array in arrays.items()]
        if peft_config:
            self._generator.load_adapter(tensors, peft_config, version)
        else:
            self._generator.load_weights(tensors, version)

    # What verl calls on any server.

    async def generate(self, prompt_ids: list[int], sampling_params: dict[str, Any], **_: Any) -> Any:
        from verl.workers.rollout.replica import TokenOutput

        given = sampling_params
        sampling = Sampling(
            max_tokens=given.get("max_tokens", self._response_length),
            temperature=given.get("temperature", 1.0),
            top_p=given.get("top_p", 1.0),
            top_k=given.get("top_k", -1),
            seed=given.get("seed", random.getrandbits(31)),
            stop=tuple(given.get("stop", ())),
            end_ids=(self._generator.tokenizer.eos_token_id, *given.get("stop_token_ids", ())),
            banned_ids=tuple(given.get("logit_bias") or ()),
        )
        sample = await self._generator.generate(prompt_ids, sampling)
        return TokenOutput(
            token_ids=sample.ids,
            log_probs=sample.logprobs,
            stop_reason="aborted" if sample.finish == "aborted" else "completed",
            extra_fields={"global_steps": sample.version},
        )

    async def sleep(self) -> None:
        self._generator.release()

    async def wake_up(self) -> None:
        self._generator.resume()

    release_kv_cache = sleep

    async def resume_kv_cache(self) -> None:
        """The cache grows back on demand."""

    async def abort_all_requests(self, reject_request: bool = False) -> None:
        await self._generator.abort()

    async def resume_generation(self) -> None:
        self._generator.resume()


@dataclass(frozen=True)
class CpuServers:
    """A `Generator` over the replicas, which keeps each tree on one of them."""

    handles: Sequence[Any]

    async def generate(self, prompt: Sequence[int], sampling: Sampling, route: str) -> Sample:
        return await self._replica(route).sample.remote(prompt, sampling)

    async def score(self, prompt: Sequence[int], continuation: Sequence[int], route: str) -> list[float]:
        return await self._replica(route).score.remote(prompt, continuation)

    def _replica(self, route: str) -> Any:
        return self.handles[crc32(route.encode()) % len(self.handles)]


class NoRouter:
    """Stands in for verl's router, which `CpuServers` doesn't ask, and which would import all of verl to start."""

    def __init__(self, servers: object, settings: object) -> None:
        pass
