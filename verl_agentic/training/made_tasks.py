"""Tasks that plugins make during a run: checked, kept in the checkpoint's state, and written out for the user."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from glob import escape
from pathlib import Path
from typing import Any
from urllib.parse import quote

from verl_agentic.data import read_tasks, write_tasks
from verl_agentic.data.images import refuse_media
from verl_agentic.data.prompts import as_messages
from verl_agentic.data.row import RowError, as_json
from verl_agentic.data.tools import row_tools
from verl_agentic.episode import Task
from verl_agentic.errors import TrainingError, nearest
from verl_agentic.plugin.base import Context, Plugin, Preview, State
from verl_agentic.rollout.config import RolloutConfig
from verl_agentic.training.task_copies import MADE_AT, MADE_BY, HeldOutTasks, KnownTasks, words_of

STATE = "$tasks"
"""Their place among the plugins' states. No plugin can have this name."""
_TRAINED, _KEPT, _COUNT = "_trained", "_kept", "_count"
REASONS = ("invalid", "duplicate", "held_out")


@dataclass
class MadeTasks:
    """One run's made tasks. They are saved with the plugins' states, which are written after the step's last hook."""

    recipe: RolloutConfig
    file_tasks: Sequence[Task]
    preview: Callable[[Sequence[Task], Context], list[Preview]]
    notify: Callable[[str], None]
    folder: Path | None = None
    trained: list[Task] = field(default_factory=list)
    kept: list[Task] = field(default_factory=list)
    """Those that are only written out."""
    _count: int = 0
    _reported: set[tuple[str, str]] = field(default_factory=set)
    _guards: dict[tuple[str, ...], HeldOutTasks] = field(default_factory=dict)

    def restore(self, state: State) -> None:
        """Takes up a checkpoint's tasks, and rewrites the files, which may hold those of later steps."""
        self.kept, self._count = list(state.get(_KEPT, ())), state.get(_COUNT, 0)
        saved = [task for task in state.get(_TRAINED, ()) if task.environment in self.recipe.environments]
        # A resumed run may name other held-out files.
        self.trained = [task for task in saved if not self._held_out().original(task)]
        if dropped := len(saved) - len(self.trained):
            self.notify(f"{dropped} made tasks are near copies of held-out ones now. They are no longer trained.")
        for name in dict.fromkeys(plugin.name for plugin in self.recipe.all_plugins()):
            self._write(name)

    def as_state(self) -> dict[str, State]:
        own = {_TRAINED: list(self.trained), _KEPT: list(self.kept), _COUNT: self._count}
        return {STATE: own} if self._count else {}

    def add(
        self,
        context: Context,
        plugin: Plugin,
        tasks: Iterable[Task],
        *,
        train: bool = True,
        apart_from: Sequence[str] = (),
    ) -> list[Task]:
        """See `Context.add_tasks`."""
        counts, held_out = dict.fromkeys(REASONS, 0), self._held_out(tuple(apart_from))
        known = self._known_trained if train else self._known_kept

        def reject(reason: str, cause: object) -> None:
            counts[reason] += 1
            if (plugin.name, reason) not in self._reported:
                self._reported.add((plugin.name, reason))
                self.notify(f"The {plugin} made a task that is left out, as others like it will be: {cause}")

        new: list[Task] = []
        for given in tasks:
            try:
                task = self._cleaned(given, plugin, context.step, train)
            except RowError as error:
                reject("invalid", error)
                continue
            if original := held_out.original(task):
                reject("held_out", f"it is a near copy of the held-out task {original.id}")
            else:
                new.append(task)
        new, repeats = _without_repeats(new, known)
        for original in repeats:
            reject("duplicate", f"it repeats {original.id or 'another'}")
        added = []
        for task, problem in zip(new, self._problems(new, context) if train else [None] * len(new), strict=True):
            if problem:
                reject("invalid", problem)
            else:
                self._count += 1
                added.append(replace(task, id=f"{task.environment}/made/{self._count}"))
                known.add(added[-1])
        (self.trained if train else self.kept).extend(added)
        for name, count in {"made": len(added), **{f"rejected/{each}": counts[each] for each in REASONS}}.items():
            context.metrics[f"tasks/{name}"] = context.metrics.get(f"tasks/{name}", 0) + count
        if added:
            self._write(plugin.name)
        return added

    def _cleaned(self, task: Task, plugin: Plugin, step: int, train: bool) -> Task:
        """The task as a task file would give it back. Raises RowError if no file could hold it."""
        if not isinstance(task, Task):
            raise TrainingError(f"the {plugin} must give `add_tasks` a list of Task, not of {type(task).__name__}")
        environments = self.recipe.environments
        if task.environment not in environments:
            hint = nearest(task.environment, environments)
            raise TrainingError(f"the {plugin} made a task of the unknown environment '{task.environment}'. {hint}")
        row: dict[str, Any] = as_json({"prompt": task.prompt, "answer": task.answer, "extra": dict(task.extra)})
        refuse_media(row["extra"])
        row_tools(row["extra"])
        may_lack_prompt = train and not environments[task.environment].needs_prompts
        prompt = [] if may_lack_prompt and not row["prompt"] else as_messages(row["prompt"])
        extra = {name: value for name, value in row["extra"].items() if value is not None}
        made = Task("", prompt, row["answer"], task.environment, extra | {MADE_BY: plugin.name, MADE_AT: step})
        if prompt and prompt[-1]["role"] == "assistant":
            raise RowError("its prompt ends with the assistant's message")
        if prompt and not words_of(made):
            raise RowError("its prompt is empty")
        return made

    def _problems(self, tasks: Sequence[Task], context: Context) -> list[str | None]:
        config = self.recipe.rollout.verl_config
        limit = config.data.max_prompt_length if config else self.recipe.rollout.max_context_tokens - 1
        return [
            seen.problem or (f"its prompt has {seen.tokens} tokens, and {limit} fit" if seen.tokens > limit else None)
            for seen in (self.preview(tasks, context) if tasks else ())
        ]

    @cached_property
    def _known_trained(self) -> KnownTasks:
        return KnownTasks([*self.file_tasks, *self.trained])

    @cached_property
    def _known_kept(self) -> KnownTasks:
        return KnownTasks(self.kept)

    def _held_out(self, further_files: tuple[str, ...] = ()) -> HeldOutTasks:
        """From the files, as `data.val_max_samples` may leave out tasks that a later `eval` uses."""
        if further_files not in self._guards:
            tasks = [task for file in further_files for task in read_tasks(file)]
            for name, environment in self.recipe.environments.items():
                files = environment.val_files
                for file in [files] if isinstance(files, str) else files:
                    own = read_tasks(file, environment.columns, needs_prompts=environment.needs_prompts)
                    tasks += [replace(task, id=f"{name}/val/{task.id}") for task in own]
            self._guards[further_files] = HeldOutTasks(tasks, self.file_tasks)
        return self._guards[further_files]

    def _write(self, maker: str) -> None:
        """A task file doesn't say whose its tasks are, so each environment has its own."""
        if self.folder is None:
            return
        files: dict[Path, list[Task]] = {}
        stem = quote(maker, safe="")
        for task in (task for task in (*self.trained, *self.kept) if task.extra[MADE_BY] == maker):
            suffix = "" if task.environment == "default" else f"@{quote(task.environment, safe='')}"
            files.setdefault(self.folder / f"{stem}{suffix}.jsonl", []).append(task)
        for stale in {self.folder / f"{stem}.jsonl", *self.folder.glob(f"{escape(stem)}@*.jsonl")} - files.keys():
            stale.unlink(missing_ok=True)
        for file, tasks in files.items():
            write_tasks(file, tasks)


def _without_repeats(tasks: Sequence[Task], known: KnownTasks) -> tuple[list[Task], list[Task]]:
    """The tasks that repeat neither a known one nor an earlier one, and the originals of the others."""
    distinct, originals, seen = [], [], KnownTasks()
    for task in tasks:
        if original := known.original(task) or seen.original(task):
            originals.append(original)
        else:
            distinct.append(task)
            seen.add(task)
    return distinct, originals
