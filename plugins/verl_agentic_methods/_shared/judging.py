"""An episode and its task as text for another model to read."""

import re
from collections.abc import Callable, Mapping

from verl_agentic import Episode, Task
from verl_agentic_methods._shared.tasks import accepted_answers, column, question_of
from verl_agentic_methods._shared.text import as_text, shortened

_PLACEHOLDER = re.compile(r"\{(\w+)\}")


def reference_of(task: Task) -> str:
    return " | ".join(accepted_answers(task))


def transcript_of(episode: Episode) -> str:
    """Who wrote each part is marked, so that a result which the model made up isn't taken for a tool's."""
    lines = []
    for turn in episode.turns:
        lines += [f"Assistant: {turn.speech.strip()}", *(f"Tool: {result.text}" for result in turn.results)]
    return "\n".join(lines)


def placeholders(template: str) -> set[str]:
    return set(_PLACEHOLDER.findall(template))


def fill(template: str, task: Task, own: Mapping[str, str], max_chars: int) -> str:
    """Replaces each {name} by one of `own`, the question, the reference or a column. No value is read as a template."""
    readers: dict[str, Callable[[Task], str]] = {"question": question_of, "reference": reference_of}

    def value(name: str) -> str:
        return own[name] if name in own else readers[name](task) if name in readers else as_text(column(task, name))

    return _PLACEHOLDER.sub(lambda match: shortened(value(match[1]), max_chars), template)
