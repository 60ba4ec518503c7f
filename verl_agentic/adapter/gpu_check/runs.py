"""The check's training runs: how each differs from the recipe, and what it must show."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from verl_agentic.adapter.gpu_check import RECIPE, CheckFailed, Skipped, findings
from verl_agentic.adapter.gpu_check.findings import require
from verl_agentic.runs.folder import RunFolder
from verl_agentic.vision.images import as_image

Finding = Callable[[RunFolder], str]
Outcome = tuple[str, str, str]
"""The verdict, the check's name, and what was measured or went wrong."""

LONG_PROMPT = findings.DEFAULT_BUDGET + 600
_ACTOR, _ROLLOUT = "actor_rollout_ref.actor", "actor_rollout_ref.rollout"
_FLAT, _SAVE = "agentic.strategy=flat", "trainer.save_freq=2"
_TEAM = _FLAT, _SAVE, "agentic.agent={name: magrpo, num_turns: 1}"
_JUDGED = "{transcript} Is this written in English?"
_COLOURS = ("red", "green", "blue", "yellow")


@dataclass(frozen=True)
class Run:
    keys: list[str]
    findings: Sequence[Finding]
    model: str | None = None
    """In place of the check's own."""
    steps: int = 2


@dataclass(frozen=True)
class Check:
    """The runs on one backend. Each of `RUNS` is a method that plans one, or raises `Skipped`."""

    backend: str
    model: str
    folder: Path
    gpus: int
    vision_model: str | None = None
    overrides: Sequence[str] = ()
    minutes: float = 20

    def basic(self) -> Run:
        keys = [_SAVE, f"agentic.strategy.side_model={_quoted(self.model)}", f"{_ROLLOUT}.max_model_len=1024"]
        cluster = findings.slurm_variables, findings.forwarded_keys
        return Run(keys, [*findings.FINDINGS, findings.side_model, self.export, self.packing, *cluster])

    def critic(self) -> Run:
        return Run([_FLAT, "method=gae"], [findings.steps, findings.critic])

    def long_rows(self) -> Run:
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(self.model)
        text = tokenizer.decode(tokenizer.encode(" ".join(map(str, range(LONG_PROMPT))))[1:LONG_PROMPT])
        keys = [_FLAT, f"data.max_prompt_length={LONG_PROMPT + 1024}", f"{_ROLLOUT}.n=2", "agentic.max_turns=1"]
        return Run([*keys, *self._tasks("long_rows", [text])], [findings.steps, findings.row_length])

    def asynchronous(self) -> Run:
        """On a GPU, more episodes wait out an update than the 1,000 calls that verl lets a server hold."""
        tasks = self._tasks("asynchronous", (f"Count from {n}." for n in range(4 if self.backend == "cpu" else 256)))
        keys = [_FLAT, "trainer.v1.trainer_mode=colocate_async", f"{_ROLLOUT}.n=8", *tasks]
        return Run(keys, [findings.steps, findings.overlap])

    def separate(self) -> Run:
        """The generator has a GPU of its own, and gets its weights from the trainer's."""
        if self.gpus < 2 and self.backend != "cpu":
            raise Skipped("a generator apart from the trainer needs two GPUs")
        keys = [_FLAT, "trainer.v1.trainer_mode=separate_async", f"{_ROLLOUT}.nnodes=1"]
        keys += [f"{_ROLLOUT}.n_gpus_per_node=1", f"trainer.total_training_steps={findings.SEPARATE_STEPS}"]
        return Run(keys, [findings.steps, findings.overlap, findings.newer_weights], steps=findings.SEPARATE_STEPS)

    def pool(self) -> Run:
        """One pool is both a judge and a teacher. It is split over two GPUs where there are three."""
        if self.gpus < 2 and self.backend != "cpu":
            raise Skipped("a side model's pool beside the trainer needs two GPUs")
        model = f"{{path: {_quoted(self.model)}, replicas: 1, gpus: {2 if self.gpus > 2 else 1}}}"
        judge = f"{{name: judge, model: {model}, soft: true, prompt: {_quoted(_JUDGED)}}}"
        keys = [f"agentic.strategy.side_model={model}", f"agentic.rewards=[checksum, {judge}]"]
        return Run(keys, [findings.steps, findings.side_model, findings.judge])

    def parallel(self) -> Run:
        """The policy is split over two GPUs, beside a reference and a critic."""
        if self.gpus < 2:
            raise Skipped("sequence and tensor parallelism need two GPUs")
        is_megatron = self.backend == "megatron"
        split = "megatron.tensor_model_parallel_size" if is_megatron else "fsdp_config.ulysses_sequence_parallel_size"
        keys = [_FLAT, "method=gae", "trainer.n_gpus_per_node=2", f"{_ACTOR}.{split}=2", f"{_ACTOR}.use_kl_loss=true"]
        return Run(keys, [findings.steps, findings.critic, findings.weight_sync])

    def models(self) -> Run:
        if self.gpus < 2:
            raise Skipped("two models need two GPUs")
        return Run([*_TEAM, "agentic.models.second={}"], [findings.weight_sync, findings.second_model])

    def adapters(self) -> Run:
        if self.backend == "megatron":
            raise Skipped("it is checked on backend=fsdp")
        keys = [*_TEAM, "actor_rollout_ref.model.lora_rank=8", "agentic.models.second.shares_base=true"]
        return Run(keys, [findings.weight_sync, findings.second_model])

    def vision(self) -> Run:
        if not self.vision_model:
            raise Skipped("name a model with a vision tower in --vision-model")
        export = replace(self, model=self.vision_model).export
        rows = [{"question": "Name the colour.", "images": [_picture(colour)]} for colour in _COLOURS]
        keys = [_FLAT, _SAVE, "data.max_prompt_length=1536", *self._rows("vision", rows)]
        return Run(keys, [findings.steps, findings.images, findings.weight_sync, export], self.vision_model)

    def export(self, folder: RunFolder) -> str:
        import transformers

        transformers.utils.logging.disable_progress_bar()
        out = folder.path / "exported"
        self._python(folder, "export", "verl_agentic", "export-model", str(folder.path), "--out", str(out))
        wanted, found = (transformers.AutoConfig.from_pretrained(path).architectures for path in (self.model, out))
        require(found == wanted, f"it is a {found}, and the model a {wanted}")
        load = partial(getattr(transformers, found[0]).from_pretrained, dtype="float32")
        exported, report = load(out, output_loading_info=True)
        require(not report["missing_keys"], f"it lacks {sorted(report['missing_keys'])[:3]}")
        before, after = load(self.model).state_dict(), exported.state_dict()
        change = max(float((after[name] - before[name]).abs().max()) for name in before)
        require(0 < change < 0.05, f"two small updates moved a weight by {change:.1e} at most")
        return f"it loads as a {found[0]}, whose weights moved by up to {change:.1e}"

    def packing(self, folder: RunFolder) -> str:
        if self.backend == "megatron":
            raise Skipped("it is checked on backend=fsdp")
        if self.backend != "cpu" and not local_gpus():
            raise Skipped("it needs a GPU on this machine")
        device = "cpu" if self.backend == "cpu" else "cuda"
        return self._python(folder, "packing", f"{__package__}.packing", device, self.model, str(folder.path))

    def keys(self, name: str, run: Run) -> list[str]:
        """The overrides of the recipe. The user's come last."""
        model, folder = _quoted(run.model or self.model), _quoted(self.folder / name)
        common = [f"backend={self.backend}", f"actor_rollout_ref.model.path={model}", f"agentic.run_dir={folder}"]
        return [*common, *run.keys, *self.overrides]

    def outcomes(self, name: str) -> Iterator[Outcome]:
        """Trains, and then makes each finding. A failure costs only what depends on it."""
        folder, made = RunFolder(self.folder / name), list[Finding]()

        def train() -> str:
            run = RUNS[name](self)
            self._python(folder, "train", "verl_agentic", "train", RECIPE, *self.keys(name, run))
            made.extend(run.findings)
            return f"trained {run.steps} steps"

        self.folder.mkdir(parents=True, exist_ok=True)
        yield _outcome(f"{self.backend} {name}", train)
        for finding in made:
            yield _outcome(f"{self.backend} {name}, {finding.__name__.replace('_', ' ')}", partial(finding, folder))

    def _tasks(self, name: str, questions: Iterable[str]) -> list[str]:
        """The keys that make these questions one batch."""
        return self._rows(name, [{"question": question} for question in questions])

    def _rows(self, name: str, rows: Sequence[object]) -> list[str]:
        (file := self.folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return [f"data.train_files={_quoted(file)}", f"data.train_batch_size={len(rows)}"]

    def _python(self, folder: RunFolder, stage: str, module: str, *arguments: str) -> str:
        """Runs a module with a time limit, and returns the last line of its standard output."""
        log = self.folder / f"{folder.path.name}.{stage}.log"
        command = [sys.executable, "-m", module, *arguments]
        with log.open("w") as file, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=file) as process:
            try:
                output = process.communicate(timeout=self.minutes * 60)[0].decode(errors="replace")
            except subprocess.TimeoutExpired:
                raise CheckFailed(f"it did not end in {self.minutes:g} minutes. See {log}") from None
            finally:
                _stop(process)
        errors = log.read_text(errors="replace")
        with log.open("a") as file:
            file.write(output)
        if process.returncode:
            _, is_ours, message = f"\n{errors}".rpartition("\nerror: ")
            cause = message.strip()[:1000] if is_ours else _last_line(errors) or f"status {process.returncode}"
            raise CheckFailed(f"{cause}\nSee {log}")
        return _last_line(output)


RUNS: dict[str, Callable[[Check], Run]] = {
    "basic": Check.basic,
    "critic": Check.critic,
    "long-rows": Check.long_rows,
    "async": Check.asynchronous,
    "separate-async": Check.separate,
    "pool": Check.pool,
    "parallel": Check.parallel,
    "models": Check.models,
    "adapters": Check.adapters,
    "vision": Check.vision,
}


def local_gpus() -> int:
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _outcome(label: str, check: Callable[[], str]) -> Outcome:
    try:
        return "ok", label, check()
    except Skipped as reason:
        return "skipped", label, str(reason)
    except Exception as error:
        return "FAILED", label, str(error) if isinstance(error, CheckFailed) else f"{type(error).__name__}: {error}"


def _picture(colour: str) -> str:
    """A disc on white. Its sides differ, so that a mix-up of rows and columns shows."""
    from PIL import Image, ImageDraw

    image = Image.new("RGB", (168, 112), "white")
    ImageDraw.Draw(image).ellipse((16, 16, 96, 96), colour)
    return as_image(image)


def _stop(process: subprocess.Popen[bytes]) -> None:
    """A run that is asked to stop takes Ray down with it, and so frees the GPU for the next."""
    process.terminate()
    try:
        process.wait(60)
    except subprocess.TimeoutExpired:
        process.kill()


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


def _quoted(path: str | Path) -> str:
    return json.dumps(str(path), ensure_ascii=False)
