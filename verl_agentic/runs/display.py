"""Shows a run in the terminal: its progress, then its held-out results."""

import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from verl_agentic.episode import Episode, Task
from verl_agentic.redaction import printable
from verl_agentic.runs.episodes import read_groups
from verl_agentic.runs.folder import RunFolder
from verl_agentic.runs.health import warnings_at
from verl_agentic.vision.images import MARK


class Display:
    def __init__(self, folder: RunFolder, console: Console | None = None) -> None:
        self._folder = folder
        self._console = console or Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        columns = SpinnerColumn(), TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
        hidden = not self._console.is_terminal
        self._progress = Progress(*columns, console=self._console, transient=True, refresh_per_second=2, disable=hidden)
        self._bar = self._progress.add_task("Starting", total=None)
        self._total = 0
        self._since = (0, 0.0)
        """The step and the time from which the pace is measured."""
        self._lines: list[dict[str, Any]] = []
        self._explained: set[str] = set()
        """The warnings whose messages have been shown."""

    @contextmanager
    def live(self) -> Iterator[None]:
        self._console.print(f"Run folder {self._folder.path}; Ray and verl write to {self._folder.log.name} there.")
        with self._progress:
            try:
                yield
            except KeyboardInterrupt:
                self._show_stop()
                raise

    def report(self, event: str, value: Any) -> None:
        match event:
            case "status":
                self._progress.update(self._bar, description=value)
            case "notice":
                self._console.print(_text(value, "yellow"))
            case "begin":
                self._begin(value["step"], value["total"], value.get("resumes", True))
            case "phase":
                self._console.print(_text(value, "bold"))
            case "metrics":
                self._show_step(value)

    def summarize(self) -> None:
        if evaluated := [line for line in self._folder.read_metrics() if "eval/accuracy" in line]:
            self._show_held_out(evaluated)
        if (found := self._folder.found).exists():
            self._console.print(_text(f"\n{found}:", "bold"), _text(found.read_text("utf-8"), "cyan"), sep="\n")
        self._console.print(
            _text(f"To look at the run: verl-agentic view {shlex.quote(str(self._folder.path))}", "dim")
        )

    def _show_stop(self) -> None:
        if steps := self._folder.checkpoint_steps():
            self._console.print(f"Stopped. The same command resumes after step {steps[-1]}.")
        else:
            self._console.print(
                "Stopped before the first checkpoint, so the same command starts again. "
                "trainer.save_freq sets the steps between checkpoints."
            )

    def _show_held_out(self, evaluated: list[dict[str, Any]]) -> None:
        if (file := self._folder.episode_file(evaluated[-1]["step"], validating=True)).exists():
            task, episode = next((group.task, episode) for group in read_groups(file) for episode in group.counted)
            self._console.print(Text("\nA held-out episode", "bold"), _transcript(task, episode), sep="\n")
        first, last = (f"{line['eval/accuracy']:.2f} at step {line['step']}" for line in (evaluated[0], evaluated[-1]))
        self._console.print(Text(f"\nHeld-out accuracy: {first if first == last else f'{first} -> {last}'}", "bold"))

    def _begin(self, step: int, total: int, resumes: bool) -> None:
        self._total, self._since = total, (step, time.monotonic())
        # The trainer may have written a further line by now, which will be reported.
        self._lines = [line for line in self._folder.read_metrics() if step and line["step"] <= step]
        self._progress.update(self._bar, description="Training", total=total, completed=step)
        if step and step >= total:
            self._console.print(f"All {step} steps are done. To start again, choose another agentic.run_dir.")
        elif step and resumes:
            self._console.print(f"Resuming after step {step}.")

    def _show_step(self, line: dict[str, Any]) -> None:
        step, (first, since) = line["step"], self._since
        cells = [f"step {step:>{len(str(self._total))}}/{self._total}"]
        if "reward/mean" in line:
            cells += [f"reward {line['reward/mean']:5.2f}", f"calls {line['tool_calls/mean']:4.2f}"]
        elif "actor/loss/sft" in line:
            cells.append(f"loss {line['actor/loss/sft']:5.2f}")
        if step > first:
            left = (time.monotonic() - since) / (step - first) * (self._total - step)
            cells += [f"{line['time/step']:5.1f} s", f"{timedelta(seconds=round(left))} left"]
        else:
            self._since = step, time.monotonic()
        if failed := line.get("episodes/failed"):
            cells.append(f"{failed:.0f} failed")
        if "eval/accuracy" in line:
            cells.append(f"held-out accuracy {line['eval/accuracy']:.2f}")
        self._lines.append(line)
        warnings = warnings_at(self._lines)
        marks = _text("".join(f"  [{name}]" for name in warnings), "yellow")
        self._console.print(Text("  ".join(cells)) + marks)
        for name, message in warnings.items():
            if name not in self._explained:
                self._console.print(_text(f"Warning, {name}: {message}", "yellow"))
                self._explained.add(name)
        self._progress.update(self._bar, completed=step)


def _transcript(task: Task, episode: Episode) -> Text:
    opening = task.prompt or (episode.turns[0].context if episode.turns else None)
    text = _text(f"{opening[-1]['content']}\n" if opening else "", "dim")
    for turn in episode.turns:
        text += _text(turn.text, "cyan")
        if isinstance(turn.reply, str):
            text += _text(turn.reply, "yellow")
        elif turn.reply:
            text += _text("".join(f"\n{message['content']}\n" for message in turn.reply), "yellow")
    return text + _text(f"\nreward {episode.total_reward:g}, stop reason: {episode.stop}", "dim")


def _text(content: str, style: str) -> Text:
    return Text.assemble((printable(content.replace(MARK, "[image]")), style))
