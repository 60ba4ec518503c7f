"""What the selectors that have a side model write tasks share."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from typing import Any

from pydantic import Field, PositiveInt

from verl_agentic import Context, Selector, Task
from verl_agentic_methods._shared.tasks import question_of
from verl_agentic_methods._shared.text import shortened

FORMAT = 'Write each on a line of its own, as JSON: {"task": "what the user asks for"}'
_MAX_CHARS = 4000


class TaskWriter(Selector):
    """A selector whose side model writes tasks for one environment. They have no answers."""

    description: str = ""
    """What the environment is, for the model that writes the tasks."""
    environment: str | None = None
    """The one of `agentic.environments` that gets the tasks. By default, that of the first training task."""
    columns: dict[str, Any] = Field(default_factory=dict)
    """Columns for every new task, such as the database that a tool needs. A model writes only the prompt."""
    max_tokens: PositiveInt = 2048
    """The most tokens in one reply of that model."""

    def _situation(self, context: Context, example: str = "") -> str:
        """The tools and a first observation, with a training task as the example. No held-out task is ever shown."""
        name = self._environment(context)
        blank = Task("preview", [{"role": "user", "content": example or "?"}], environment=name, extra=self.columns)
        seen = context.preview(task := next(iter(self._from_files(context)), blank))
        parts = {
            "The environment": self.description,
            "Its tools": "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in seen.tools),
            "What it first shows": shortened(seen.observation, _MAX_CHARS),
            "An example of a task": example or ("" if task is blank else shortened(question_of(task), _MAX_CHARS)),
        }
        return "\n\n".join(f"{title}:\n{text}" for title, text in parts.items() if text)

    def _add(self, reply: str, context: Context) -> list[Task]:
        """Adds the tasks on the reply's lines, and returns those that the core took."""
        texts = [line["task"] for line in json_lines(reply) if isinstance(line.get("task"), str)]
        name = self._environment(context)
        # What the files' prompts all begin with, such as a system message and examples of the format.
        heads = [task.prompt[:-1] for task in self._from_files(context)]
        head = [first for first, *_ in takewhile(lambda own: own.count(own[0]) == len(own), zip(*heads, strict=False))]
        prompts = ([*head, {"role": "user", "content": text.strip()}] for text in texts if text.strip())
        return context.add_tasks(self, [Task("", prompt, None, name, self.columns) for prompt in prompts])

    def _from_files(self, context: Context) -> list[Task]:
        name = self._environment(context)
        return [task for task in context.training_tasks if task.environment == name and "made_by" not in task.extra]

    def _environment(self, context: Context) -> str:
        return self.environment or next((task.environment for task in context.training_tasks), "default")

    def _made(self, task: Task) -> bool:
        return task.extra.get("made_by") == self.name


def json_lines(reply: str) -> Iterator[dict[str, Any]]:
    """The object on each line that has one, even after a bullet or before a comma."""
    for line in reply.split("\n"):
        with suppress(ValueError, RecursionError):
            yield json.loads(line[line.index("{") : line.rindex("}") + 1])
