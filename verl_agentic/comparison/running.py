"""Trains those of a comparison's runs that aren't finished."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from verl_agentic.adapter.launch.sharing import sessions
from verl_agentic.adapter.launch.supervisor import launch
from verl_agentic.comparison.plan import Run
from verl_agentic.errors import InputError, TrainingError
from verl_agentic.recipe.checking.model import tokenizer_file
from verl_agentic.runs.claim import claim
from verl_agentic.runs.display import Display
from verl_agentic.runs.files import check_version, write_atomically

VERSION = 1


def finish(runs: Sequence[Run], out: Path) -> None:
    with ExitStack() as stack:
        _refuse_other_held_out(manifest := out / "comparison.json", runs)
        locks = {run: stack.enter_context(claim(run.job.folder, run.recipe_yaml, run.job.train_tasks)) for run in runs}
        write_atomically(manifest, [json.dumps({"version": VERSION, "held_out": runs[0].held_out})])
        waiting = {run.job.settings.run_dir: run for run in runs if not run.is_finished()}
        for run in waiting.values():
            run.job.checkpoint_to_resume()
            run.job.folder.keep_tokenizer(tokenizer_file(run.job.config))
        done = len(runs) - len(waiting)
        if done:
            print(f"{done} of {len(runs)} runs are finished.", flush=True)
        for first, *following in sessions([run.job for run in waiting.values()]):
            own = [waiting[job.settings.run_dir] for job in (first, *following)]
            with _Progress(enumerate(own, done + 1), len(runs)) as progress:
                try:
                    progress.report("next", None)
                    launch(replace(first, following=following), progress.report, locks[own[0]])
                except (InputError, TrainingError) as error:
                    raise type(error)(f"{progress.run}: {error}") from None
            done += len(own)


def _refuse_other_held_out(manifest: Path, runs: Sequence[Run]) -> None:
    """A single run may change them when it resumes, but finished runs would keep their old scores."""
    if not manifest.is_file() or not any(run.job.folder.read_metrics() for run in runs):
        return
    try:
        record = json.loads(manifest.read_bytes())
        check_version(record, VERSION, manifest)
        same = record["held_out"] == runs[0].held_out
    except (ValueError, LookupError, TypeError):
        raise InputError(f"{manifest} is not a comparison's file. Choose another --out.") from None
    if not same:
        raise InputError(
            f"{manifest.parent} holds runs that were scored on other held-out tasks. Choose another --out."
        )


class _Progress(ExitStack):
    """Shows one run after another."""

    _display: Display

    def __init__(self, runs: Iterator[tuple[int, Run]], total: int) -> None:
        super().__init__()
        self._runs, self._total = runs, total

    def report(self, event: str, value: Any) -> None:
        if event != "next":
            return self._display.report(event, value)
        self.close()
        number, self.run = next(self._runs)
        print(f"\nRun {number} of {self._total}: {self.run}", flush=True)
        self._display = Display(self.run.job.folder)
        self.enter_context(self._display.live())
