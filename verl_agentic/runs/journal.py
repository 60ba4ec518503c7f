"""Writes the trainer's metrics, episodes and checkpoint markers to the run folder, and reads them on a resume."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from verl_agentic.episode import Group
from verl_agentic.runs.folder import RunFolder
from verl_agentic.runs.marker import Marker, read_marker
from verl_agentic.runs.phases import RunPhase


class Journal:
    """It takes steps as the trainer counts them, from the start of its phase, and stores them as the run does."""

    def __init__(
        self,
        folder: RunFolder,
        checkpoint: Path | None,
        keep: int | None,
        report: Callable[[str, Any], None],
        phase: RunPhase | None = None,
    ) -> None:
        self.folder, self._keep, self._report, self._phase = folder, keep, report, phase
        self.start = phase.start if phase else 0
        """The steps of the earlier phases."""
        self.checkpoint = checkpoint
        """The one that the run starts from."""
        self.resumed = read_marker(checkpoint) if checkpoint else Marker()
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="episodes")
        self._writing: Future[None] | None = None

    def begin(self, step: int, total_steps: int) -> None:
        step, total = self.start + step, self._phase.run_steps if self._phase else total_steps
        self.folder.rewind(step if self.checkpoint or self.start else None)
        self.folder.update_manifest(total_steps=total)
        self._report("begin", {"step": step, "total": total, "resumes": bool(self.checkpoint)})

    def record(self, step: int, metrics: Mapping[str, Any]) -> None:
        numbered = {"phase": self._phase.index + 1} if self._phase else {}
        self._report("metrics", self.folder.add_metrics(self.start + step, {**metrics, **numbered}))

    def notify(self, message: str) -> None:
        self._report("notice", message)

    def save_trees(self, groups: Sequence[Group], step: int) -> None:
        """Writes them while the next step's trees grow. They must not change until `flush`."""
        self.flush()
        self._writing = self._writer.submit(self.folder.add_episodes, groups, self.start + step, validating=False)

    def save_held_out(self, groups: Sequence[Group], step: int) -> None:
        self.folder.add_episodes(groups, self.start + step, validating=True)

    def flush(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def commit(self, marker: Marker) -> None:
        self.flush()
        marker = replace(marker, step=self.start + marker.step, phase=self._phase.name if self._phase else None)
        self.folder.commit_checkpoint(marker, self._keep)
