"""Rewriting a prompt from reports of the episodes that it led to."""

import re
from collections.abc import Sequence
from typing import Annotated

from pydantic import AfterValidator, NonNegativeFloat, PositiveInt

from verl_agentic import Episode, Group, Settings, Task
from verl_agentic_methods._shared.judging import transcript_of
from verl_agentic_methods._shared.loading import require_extra
from verl_agentic_methods._shared.parameters import ChatModel
from verl_agentic_methods._shared.tasks import last_user_message
from verl_agentic_methods._shared.teacher import first_paragraph
from verl_agentic_methods._shared.text import as_text, shortened
from verl_agentic_methods.roles.workflow import Workflow
from verl_agentic_methods.searchers._replay import Replay, ReplayedSearcher

ROLE = "agent.instructions."
"""How the key of a workflow's role starts."""
_PLACES = ("<curr_param>", "<side_info>")
_MAX_CHARS = 2000


def _has_places(request: str) -> str:
    if missing := [place for place in _PLACES if place not in request]:
        raise ValueError(f"it must have {' and '.join(missing)}")
    return request


class ReflectiveSearcher(ReplayedSearcher):
    reflector: ChatModel
    """The model that reads episodes and writes prompts. If it is down, the run stops and can be resumed."""
    request: Annotated[str, AfterValidator(_has_places)] | None = None
    """What it is asked, with <curr_param> for the prompt and <side_info> for the episodes. By default, gepa's request.

    The new prompt is the reply's code block if the request shows three backticks, and else its first paragraph.
    """
    max_tokens: PositiveInt = 1024
    """The most tokens of its reply."""
    temperature: NonNegativeFloat = 1.0
    """The reflector's."""

    def check_settings(self, settings: Settings, tasks: Sequence[Task]) -> None:
        require_extra("gepa", "gepa")

    def _report(self, group: Group) -> str:
        """What the reflector reads of a task: its worst episode."""
        return report_of(min(group.counted, key=lambda episode: episode.total_reward), group.task)

    def _rewrite(self, replay: Replay, prompt: str, reports: Sequence[str]) -> str:
        from gepa.strategies.instruction_proposal import InstructionProposalSignature

        values = dict(zip(_PLACES, (prompt, "\n\n".join(filter(None, reports))), strict=True))
        template = self.request or InstructionProposalSignature.default_prompt_template
        return self._write(replay, re.sub("|".join(_PLACES), lambda place: values[place[0]], template), template)

    def _write(self, replay: Replay, request: str, template: str) -> str:
        """The prompt in the reflector's reply. It may be empty."""
        from gepa.strategies.instruction_proposal import InstructionProposalSignature

        reply = replay.ask(self.reflector, request, self.max_tokens, self.temperature)
        if "```" in template:
            return InstructionProposalSignature.output_extractor(reply)["new_instruction"]
        return first_paragraph(reply)


def report_of(episode: Episode, task: Task) -> str:
    question = last_user_message(episode.turns[0].context or []) if episode.turns else ""
    lines = [f"Task: {shortened(question, _MAX_CHARS)}", shortened(transcript_of(episode), _MAX_CHARS)]
    if task.answer is not None:
        lines.append(f"Expected: {shortened(as_text(task.answer), _MAX_CHARS)}")
    cut_off = " (it hit a limit on tokens or turns)" if episode.stop and episode.stop.cut_off else ""
    return "\n".join([*lines, f"Score: {episode.total_reward:g}{cut_off}"])


def text_at(settings: Settings, key: str) -> str:
    """The recipe's prompt under this key. Raises InputError or ValueError if it names none."""
    text = settings[key]
    if text is None and key.startswith(ROLE) and isinstance(settings.agent, Workflow):
        text = settings.agent.roles().get(key.removeprefix(ROLE))
    if not isinstance(text, str | None):
        raise ValueError(f"agentic.{key} is {text!r}, and only text can be rewritten")
    return text or ""


def check_prompts(settings: Settings, tasks: Sequence[Task], keys: Sequence[str]) -> None:
    settings.check({key: text_at(settings, key) for key in keys})
    if "system_prompt" in keys and all(task.prompt and task.prompt[0]["role"] == "system" for task in tasks):
        raise ValueError(
            "every task has a system message of its own, so no system_prompt would reach the model. "
            "Move that message from the task files to agentic.system_prompt"
        )
