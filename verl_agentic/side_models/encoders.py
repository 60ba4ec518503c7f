"""Models that read a whole text at once: embedders and NLI classifiers."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer
from transformers.utils import cached_file

from verl_agentic.episode import Array
from verl_agentic.errors import InputError
from verl_agentic.side_models.model import SideModel

BATCH_SIZE = 32
POOLINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "mean": lambda states: states.mean(0),
    "cls": lambda states: states[0],
    "lasttoken": lambda states: states[-1],
}


def load_weights(auto_class: Any, model: SideModel) -> Any:
    if model.gpus and not torch.cuda.is_available():
        raise InputError("it asks for a GPU, and torch finds none. Set gpus: 0")
    default_dtype = "bfloat16" if model.gpus else "float32"
    dtype = default_dtype if model.dtype == "auto" else model.dtype
    network = auto_class.from_pretrained(model.path, dtype=getattr(torch, dtype), trust_remote_code=False)
    return network.to("cuda" if model.gpus else "cpu").eval()


class _Encoder:
    def __init__(self, auto_class: Any, model: SideModel) -> None:
        self._network = load_weights(auto_class, model)
        self._tokenizer = AutoTokenizer.from_pretrained(model.path, padding_side="right")
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
        positions = getattr(self._network.config, "max_position_embeddings", None) or 512
        self._max_length: int = min(self._tokenizer.model_max_length, positions)

    @torch.inference_mode()
    def _run(self, inputs: Sequence[Sequence[str]], read: Callable[[Any, Tensor], Sequence[Tensor]]) -> Tensor:
        """A row for each input, which is one text or two. Inputs of similar length share a batch."""
        order = sorted(range(len(inputs)), key=lambda index: sum(map(len, inputs[index])))
        rows: dict[int, Tensor] = {}
        for start in range(0, len(order), BATCH_SIZE):
            chosen = order[start : start + BATCH_SIZE]
            columns = zip(*(inputs[index] for index in chosen), strict=True)
            batch = self._tokenizer(
                *([text.encode(errors="replace").decode() for text in column] for column in columns),
                padding=True,
                truncation=True,
                max_length=self._max_length,
                split_special_tokens=True,
                return_tensors="pt",
            ).to(self._network.device)
            rows.update(zip(chosen, read(self._network(**batch), batch["attention_mask"]), strict=True))
        return torch.stack([rows[index] for index in range(len(inputs))]).cpu()


class Embedder(_Encoder):
    """Pools as the model's sentence-transformers files say, and by the mean if it has none."""

    def __init__(self, model: SideModel) -> None:
        self._pool = _pooling(model.path)
        super().__init__(AutoModel, model)
        limit = _read_json(model.path, "sentence_bert_config.json", {}).get("max_seq_length")
        self._max_length = limit or self._max_length

    def embed(self, texts: Sequence[str]) -> Array:
        def pool(output: Any, mask: Tensor) -> list[Tensor]:
            rows = zip(output.last_hidden_state.float(), mask.bool(), strict=True)
            return [self._pool(states[real]) for states, real in rows]

        # Some tokenizers add no token of their own, and would leave nothing to pool.
        return self._run([[text or " "] for text in texts], pool).numpy()


class Classifier(_Encoder):
    def __init__(self, model: SideModel) -> None:
        super().__init__(AutoModelForSequenceClassification, model)
        labels = self._network.config.id2label
        entailment = [index for index, label in labels.items() if label.lower().startswith("entail")]
        if len(entailment) != 1 or len(labels) < 2:
            raise InputError(f"it is no NLI classifier, as its labels are {', '.join(labels.values())}")
        self._entailment = entailment[0]

    def entails(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        return self._run(pairs, lambda output, _: output.logits.float().softmax(1)[:, self._entailment]).tolist()


def _pooling(path: str) -> Callable[[Tensor], Tensor]:
    modes = ["mean"]
    for module in _read_json(path, "modules.json", []):
        kind = module["type"].rpartition(".")[2]
        if kind == "Pooling":
            modes = _pooling_modes(_read_json(path, f"{module['path']}/config.json", {}))
        elif kind not in ("Transformer", "Normalize"):
            raise InputError(f"its sentence-transformers module {kind} is not supported. Serve it, and give its url")
    if len(modes) != 1 or modes[0] not in POOLINGS:
        raise InputError(f"it pools by {' and '.join(modes)}, and only {', '.join(POOLINGS)} are supported")
    return POOLINGS[modes[0]]


def _pooling_modes(config: dict[str, Any]) -> list[str]:
    """A config has either flags such as `pooling_mode_mean_tokens`, or one `pooling_mode`."""
    flags = [key for key, is_on in config.items() if key.startswith("pooling_mode_") and is_on]
    modes = [flag.removeprefix("pooling_mode_").removesuffix("_tokens").removesuffix("_token") for flag in flags]
    return modes or [str(config.get("pooling_mode", "mean"))]


def _read_json(path: str, name: str, default: Any) -> Any:
    file = cached_file(path, name, _raise_exceptions_for_missing_entries=False)
    return json.loads(Path(file).read_bytes()) if file else default
