"""The command `gpu-check`, which tries a machine's GPUs before a long job does."""

import os
from collections import Counter
from pathlib import Path
from typing import Annotated

from verl_agentic.cli import argument, option
from verl_agentic.errors import InputError

MODEL = "Qwen/Qwen2.5-0.5B-Instruct"
RUN_NAMES = "basic, critic, long-rows, async, separate-async, pool, parallel, models, adapters or vision"


def gpu_check(
    overrides: Annotated[list[str], argument("key=value", "For every run. backend=NAME checks that one alone.")] = [],
    model: Annotated[str, option("NAME", f"A model, or `random`. By default {MODEL}, and random on the CPU.")] = "",
    vision_model: Annotated[str, option("NAME", "A model with a vision tower, to check as well.")] = "",
    only: Annotated[list[str], option("RUN", f"One of {RUN_NAMES}. May be repeated.")] = [],
    gpus: Annotated[int | None, option("N", "How many GPUs a node has. By default as many as this machine.")] = None,
    minutes: Annotated[float, option("N", "After this long, a run counts as hung. By default 20.")] = 20,
    out: Annotated[Path | None, option("DIR", "A new or empty folder for the runs, which all nodes can reach.")] = None,
) -> int:
    """Train briefly on the GPUs, in several ways, and check the results.

    It says what it skipped, and exits with 1 if a check failed. With backend=cpu, it checks itself without a GPU.
    """
    from verl_agentic.adapter.gpu_check.runs import RUNS, Check, local_gpus

    if unknown := [name for name in only if name not in RUNS]:
        raise InputError(f"--only: '{unknown[0]}' is not {RUN_NAMES}")
    if not 0 < minutes <= 24 * 60:
        raise InputError(f"--minutes must be above 0 and at most a day, not {minutes:g}")
    if gpus is not None and gpus < 1:
        raise InputError(f"--gpus must be at least 1, not {gpus}")
    if out and out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"--out: {out} exists, and is not an empty folder")
    backends, untried = _backends([key.removeprefix("backend=") for key in overrides if key.startswith("backend=")])
    on_gpus = backends != ["cpu"]
    if on_gpus and not (gpus := gpus or local_gpus()):
        raise InputError("torch finds no GPU. Give --gpus for a cluster in RAY_ADDRESS, or backend=cpu to do without")
    if not out and os.environ.get("RAY_ADDRESS", "") not in ("", "local"):
        raise InputError("--out: on the cluster in RAY_ADDRESS, name a folder that all its nodes can reach")
    folder = _make_folder(out)
    model = model or (MODEL if on_gpus else "random")
    model = _save_random_model(folder / "model") if model == "random" else model
    keys = [key for key in overrides if not key.startswith("backend=")]
    print(f"Checking {' and '.join(backends)} with {model}. The runs and their logs are kept in {folder}.", flush=True)
    counts: Counter[str] = Counter()

    def report(verdict: str, label: str, text: str) -> None:
        counts[verdict] += 1
        print(f"{verdict:<8}{label}: {text}".replace("\n", "\n" + " " * 8), flush=True)

    for backend in backends:
        check = Check(
            backend, model, folder / backend, gpus or 0 if backend != "cpu" else 0, vision_model, keys, minutes
        )
        for name in dict.fromkeys(only or RUNS):
            for outcome in check.outcomes(name):
                report(*outcome)
    for backend in untried:
        report("skipped", backend, "megatron-bridge is not installed")
    print(f"{counts['ok']} passed, {counts['FAILED']} failed, {counts['skipped']} skipped.")
    return int(bool(counts["FAILED"]))


def _backends(named: list[str]) -> tuple[list[str], list[str]]:
    """Those to check, and those that are left out unasked."""
    from verl_agentic.recipe.verl_config import installed_version

    if unknown := set(named) - {"cpu", "fsdp", "megatron"}:
        raise InputError(f"backend: '{min(unknown)}' is not cpu, fsdp or megatron")
    if named:
        return list(dict.fromkeys(named)), []
    return (["fsdp", "megatron"], []) if installed_version("megatron-bridge") else (["fsdp"], ["megatron"])


def _make_folder(out: Path | None) -> Path:
    import tempfile

    try:
        folder = out or Path(tempfile.mkdtemp(prefix="gpu-check-"))
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--out: {error}") from None
    return folder.resolve()


def _save_random_model(folder: Path) -> str:
    """A tiny one, with heads of a size that GPU kernels take, and enough of them to split over two GPUs."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM
    from transformers.utils import logging

    from verl_agentic.conformance.rollout_trial import byte_tokenizer

    logging.disable_progress_bar()
    tokenizer = byte_tokenizer()
    config = AutoConfig.for_model(
        "llama",
        vocab_size=len(tokenizer),
        hidden_size=128,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=32768,
        initializer_range=0.1,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)
