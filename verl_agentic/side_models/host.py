"""A side model's config, and the base class of the hosts that answer its calls: loaded here, or on servers."""

import asyncio
import re
from abc import ABC, abstractmethod
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveInt, model_validator

from verl_agentic.episode import Message
from verl_agentic.errors import InfrastructureError, InputError
from verl_agentic.side_models.client import base_url

ENTAILMENT_QUESTION = (
    "Premise: {premise}\nHypothesis: {hypothesis}\n\nDoes the hypothesis follow from the premise? Answer Yes or No."
)
_LAYOUT = re.compile(r"(tensor|pipeline|data)_parallel_size|nnodes")


class PromptTooLongError(InfrastructureError):
    """The messages don't fit in a side model's context. A plugin that shows it the policy's text should show less."""


class ModelConfig(BaseModel):
    """Where a side model is, and how it is loaded: the fields of a `SideModel`."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)

    path: str = Field(min_length=1)
    """A folder or a name on the Hugging Face Hub. With `url`, the server's name for the model."""
    url: str | None = None
    """An OpenAI-compatible server, such as http://127.0.0.1:8000/v1."""
    api_key_env: str | None = Field(None, min_length=1)
    """The environment variable that holds the server's key, such as OPENAI_API_KEY. Without it, no key is sent."""
    reasoning_tokens: int = Field(8192, ge=0)
    """How many tokens a served model that reasons may write, beyond those of its reply."""
    extra_body: dict[str, Any] = Field(default_factory=dict)
    """Further fields for a server's chat requests, such as `chat_template_kwargs` or `reasoning_effort`."""
    replicas: PositiveInt | None = None
    """How many vLLM servers the run starts for it. `backend=cpu` and `eval` load one copy instead."""
    gpus: float = Field(0, ge=0)
    """The share of a GPU that it reserves; at 0 it runs on the CPU. With `replicas`, the GPUs of each, by default 1."""
    engine_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Further arguments for those servers, such as `max_model_len`."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """`auto` is float32 on the CPU and bfloat16 on a GPU."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check_place(self) -> Self:
        if self.url is None and "://" in self.path:
            raise ValueError(f"a server is written {{path: ITS_MODEL, url: {self.path}}}")
        if self.url is None and (self.api_key_env or (self.extra_body and not self.replicas)):
            raise ValueError(f"{'api_key_env' if self.api_key_env else 'extra_body'} is for a server, so it needs url")
        if self.url is not None:
            base_url(self.url)
            if self.gpus or self.dtype != "auto":
                raise ValueError("gpus and dtype are the server's own settings, so they cannot go with url")
        return self

    @model_validator(mode="after")
    def _check_pool(self) -> Self:
        if not self.replicas and (self.gpus > 1 or self.engine_kwargs):
            wanted = "engine_kwargs" if self.engine_kwargs else "more than one GPU"
            raise ValueError(f"only a model that the run serves can have {wanted}. Add replicas: 1")
        if self.replicas and self.url is not None:
            raise ValueError("with replicas the run starts its own servers, so it cannot go with url")
        if self.replicas and self.gpus % 1:
            raise ValueError(f"each replica takes whole GPUs, and gpus is {self.gpus:g}")
        if layout := [name for name in self.engine_kwargs if _LAYOUT.fullmatch(name.replace("-", "_"))]:
            raise ValueError(f"engine_kwargs cannot have {layout[0]}, as gpus and replicas lay the servers out")
        if "logprobs_mode" in self.engine_kwargs:
            raise ValueError("engine_kwargs cannot have logprobs_mode, which `choose` and `sample` rely on")
        return self

    @property
    def gpus_per_replica(self) -> int:
        return int(self.gpus) or 1

    def __hash__(self) -> int:
        return hash((self.path, self.url))  # pydantic's own would hash `extra_body`, which is a dict.

    def __str__(self) -> str:
        return f"side model {self.path}" + (f" at {self.url}" if self.url else "")


class Host(ABC):
    """Answers a side model's calls, which all come on one event loop.

    A subclass has each method of `SideModel`, with positional arguments.
    """

    def __init__(self, model: ModelConfig) -> None:
        self.model = model

    async def call(self, method: str, arguments: tuple[Any, ...]) -> Any:
        """Runs a method by name. Any failure becomes an InputError or an InfrastructureError that names the model."""
        try:
            result = await getattr(self, method)(*arguments)
            if method not in ("chat", "sample", "act", "address") and np.isnan(np.asarray(result, dtype=float)).any():
                raise InfrastructureError(f"`{method}` gave NaN")
        except InputError as error:
            raise InputError(f"the {self.model}: {error}") from None
        except PromptTooLongError as error:
            raise PromptTooLongError(f"the {self.model} failed: {error}") from None
        except Exception as error:
            cause = error if isinstance(error, InfrastructureError) else f"{type(error).__name__}: {error}"
            raise InfrastructureError(f"the {self.model} failed: {cause}") from error
        return result

    @abstractmethod
    async def choose(self, messages: list[Message], options: list[str]) -> list[float]: ...

    async def address(self) -> str:
        raise InputError("it is loaded here, so it has no address. Give it a url, or train on GPUs with replicas")

    async def entails(self, pairs: list[tuple[str, str]]) -> list[float]:
        """Asks a chat model a yes-or-no question about each pair."""
        questions = (ENTAILMENT_QUESTION.format(premise=first, hypothesis=second) for first, second in pairs)
        calls = (self.choose([{"role": "user", "content": question}], ["Yes", "No"]) for question in questions)
        return [yes for yes, _ in await asyncio.gather(*calls)]
