"""Embedders, NLI classifiers and reward models, and how any side model's weights are loaded."""

import sys
from collections.abc import Sequence
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer
from transformers.utils import cached_file

from verl_agentic.episode import Array, Message
from verl_agentic.errors import InputError
from verl_agentic.side_models.host import ModelConfig, PromptTooLongError

BATCH_SIZE = 32


def load_weights(auto_class: Any, model: ModelConfig) -> Any:
    device, dtype = placement(model)
    if model.replicas and device == "cuda":  # It may not fit on one.
        return auto_class.from_pretrained(model.path, dtype=dtype, trust_remote_code=False, device_map="auto").eval()
    return auto_class.from_pretrained(model.path, dtype=dtype, trust_remote_code=False).to(device).eval()


class Embedder:
    """A sentence-transformers model. Any other is given the mean of its tokens' last states."""

    def __init__(self, model: ModelConfig) -> None:
        try:
            from sentence_transformers import SentenceTransformer
            from sentence_transformers.sentence_transformer.modules import Pooling, Transformer
        except ModuleNotFoundError:
            raise InputError('it needs sentence-transformers: pip install "verl-agentic[embeddings]"') from None
        device, dtype = placement(model)
        if cached_file(model.path, "modules.json", _raise_exceptions_for_missing_entries=False):
            self._network = SentenceTransformer(model.path, device=device, model_kwargs={"dtype": dtype})
        else:
            # Left to itself, the library would put a chat model's texts in its template, and take the last token.
            plain_text: Any = {"text": {"method": "forward", "method_output_name": "last_hidden_state"}}
            tokens = Transformer(
                model.path,
                model_kwargs={"dtype": dtype},
                modality_config=plain_text,
                module_output_name="token_embeddings",
            )
            tokens.tokenizer.pad_token = tokens.tokenizer.pad_token or tokens.tokenizer.eos_token
            tokens.tokenizer.padding_side = "right"
            pooling = Pooling(tokens.get_embedding_dimension(), "mean")
            self._network = SentenceTransformer(modules=[tokens, pooling], device=device)

    def embed(self, texts: Sequence[str]) -> Array:
        # Some tokenizers add no token of their own, and would leave nothing to pool.
        inputs = [text or " " for text in texts]
        as_text: Any = {"text": {"split_special_tokens": True}}
        return self._network.encode(inputs, batch_size=BATCH_SIZE, show_progress_bar=False, processing_kwargs=as_text)


class Classifier:
    """A sequence classifier that has an `entailment` label."""

    def __init__(self, model: ModelConfig) -> None:
        self._network = load_weights(AutoModelForSequenceClassification, model)
        self._tokenizer = AutoTokenizer.from_pretrained(model.path, padding_side="right")
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
        positions = getattr(self._network.config, "max_position_embeddings", None) or 512
        self._max_length: int = min(self._tokenizer.model_max_length, positions)
        labels = self._network.config.id2label
        entailment = [index for index, label in labels.items() if label.lower().startswith("entail")]
        if len(entailment) != 1 or len(labels) < 2:
            raise InputError(f"it is no NLI classifier, as its labels are {', '.join(labels.values())}")
        self._entailment = entailment[0]

    @torch.inference_mode()
    def entails(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        chances = []
        for start in range(0, len(pairs), BATCH_SIZE):
            columns = zip(*pairs[start : start + BATCH_SIZE], strict=True)
            batch = self._tokenizer(
                *map(list, columns),
                padding=True,
                truncation=True,
                max_length=self._max_length,
                split_special_tokens=True,
                return_tensors="pt",
            ).to(self._network.device)
            chances += self._network(**batch).logits.float().softmax(1)[:, self._entailment].tolist()
        return chances


class RewardModel:
    """A sequence classifier whose last logit scores a conversation."""

    def __init__(self, model: ModelConfig) -> None:
        names = AutoConfig.from_pretrained(model.path).architectures or ()
        if names and not names[0].endswith("ForSequenceClassification"):  # It would be given a random head.
            raise InputError(f"it is a {names[0]}, and only a sequence classifier gives a score")
        self._tokenizer = AutoTokenizer.from_pretrained(model.path)
        if not self._tokenizer.chat_template:
            raise InputError("it has no chat template, so it cannot read a conversation")
        self._network = load_weights(AutoModelForSequenceClassification, model)
        config = self._network.config.get_text_config()
        self._context = getattr(config, "max_position_embeddings", None) or sys.maxsize
        config.pad_token_id = None  # transformers would skip a last token that is also the padding. vLLM reads it.

    @torch.inference_mode()
    def score(self, messages: list[Message]) -> float:
        text = self._tokenizer.apply_chat_template(messages, tokenize=False)
        ids = self._tokenizer(text, add_special_tokens=False, return_tensors="pt").input_ids
        if ids.shape[1] > self._context:
            raise PromptTooLongError(f"a conversation of {ids.shape[1]} tokens outgrows its context of {self._context}")
        return float(self._network(input_ids=ids.to(self._network.device)).logits[0, -1])


def placement(model: ModelConfig) -> tuple[str, torch.dtype]:
    """A model with `replicas` is loaded only where no run serves it, and then takes what the machine has."""
    on_gpu = torch.cuda.is_available() if model.replicas else bool(model.gpus)
    if on_gpu and not torch.cuda.is_available():
        raise InputError("it asks for a GPU, and torch finds none. Set gpus: 0")
    device, default_dtype = ("cuda", "bfloat16") if on_gpu else ("cpu", "float32")
    return device, getattr(torch, default_dtype if model.dtype == "auto" else model.dtype)
