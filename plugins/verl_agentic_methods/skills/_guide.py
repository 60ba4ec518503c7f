"""What the guides that show skills have in common."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy

from pydantic import PositiveInt, PrivateAttr

from verl_agentic import Context, Episode, Guide, Message, Setup, SideModel, State, Task, add_to_message
from verl_agentic_methods._shared.tasks import column
from verl_agentic_methods._shared.teacher import propose
from verl_agentic_methods.skills._bank import Bank, Skill
from verl_agentic_methods.skills._bank_file import read_bank
from verl_agentic_methods.skills._retriever import Retriever

logger = logging.getLogger("verl_agentic")

NEW_SKILL = """An agent failed these tasks.

{failures}

It already has these skills:
{skills}

Write one new skill that would prevent such failures: one or two sentences of general advice on what to do, and when. \
Reply with the skill alone."""


class SkillGuide(Guide):
    skills_file: str | None = None
    """The first skills, as JSON in SkillRL's format. A resumed run has those of its checkpoint instead."""
    type_column: str = "task_type"
    """The column with a task's type. A task without it has its environment's name as its type."""
    embedder: SideModel | None = SideModel(path="sentence-transformers/all-MiniLM-L6-v2")
    """Tells how similar two texts are. With null, the words that they share do."""
    max_tokens: PositiveInt = 64
    """The most tokens of a skill that a model writes."""

    _first: State = PrivateAttr()

    def model_post_init(self, context: object) -> None:
        self._first = (read_bank(self.skills_file) if self.skills_file else Bank({})).state

    @property
    def retriever(self) -> Retriever:
        return Retriever(self.embedder)

    def snapshot(self, context: Context) -> Bank:
        """To read only."""
        state = context.state(self)
        return Bank(dict(state) if "skills" in state else self._first)

    def writable(self, state: State) -> Bank:
        if "skills" not in state:
            state |= deepcopy(self._first)
        return Bank(state)

    def type_of(self, task: Task) -> str:
        own = column(task, self.type_column, None)
        return task.environment if own is None else str(own)

    def show(self, messages: list[Message], episode: Episode, sections: Mapping[str, Sequence[Skill]]) -> list[Message]:
        """Lists the skills in the system message, and their ids in the label `skills`."""
        episode.labels["skills"] = [skill["id"] for skills in sections.values() for skill in skills]
        return add_to_message(messages, "system", listed(sections))

    async def write_skills(
        self, teacher: SideModel, failures: Iterable[str], had: Sequence[Skill], count: int, seed: int
    ) -> list[str]:
        """The teacher is shown the latest of the skills that the agent `had`."""
        skills = "\n".join(f"- {skill['text']}" for skill in had[-20:]) or "None."
        request = NEW_SKILL.format(failures="\n\n".join(failures), skills=skills)
        return await propose(teacher, request, count, self.max_tokens, seed)

    def warn_without_validation(self, setup: Setup) -> None:
        if not setup.validates:
            logger.warning("The %s changes its skills after validations, and this run has none.", self)


def listed(sections: Mapping[str, Sequence[Skill]]) -> str:
    return "\n\n".join(
        "\n".join([f"{heading}:", *(f"{number}. {skill['text']}" for number, skill in enumerate(skills, 1))])
        for heading, skills in sections.items()
        if skills
    )


def count(skill: Skill, name: str, amount: float = 1) -> None:
    skill["stats"][name] = skill["stats"].get(name, 0) + amount
