from dataclasses import replace
from functools import partial
from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt, StringConstraints, field_validator

from verl_agentic import Episode, Task, Verifier
from verl_agentic_methods._shared.judging import (
    ask_within_context,
    fill,
    is_blank,
    observation_of,
    placeholders,
    quoted,
    says_nothing,
    transcript_of,
)
from verl_agentic_methods._shared.parameters import ChatModel

PROMPT = (
    "Question: {question}\nReference answer: {reference}\nCandidate answer: {answer}\n\n"
    "Does the candidate answer agree with the reference answer?"
)


class Judge(Verifier):
    """An LLM judge: another model grades the episode, and each grade has a score.

    The grade is read from the model's probabilities, or from its final text if it reasons or its server gives none.
    If it gives no grade, the episode is left out. The episode's text is shown as a quotation. An empty episode gets
    the lowest score unasked, as does one without an answer if the prompt shows the answer and no observation.
    """

    name = "judge"

    model: ChatModel
    """The model that grades."""
    prompt: str = PROMPT
    """May hold {question}, {reference}, {answer}, {transcript}, {observations} and task columns. The grades follow."""
    last_observations: PositiveInt = 3
    """How many of the latest {observations} are shown."""
    grades: dict[Annotated[str, StringConstraints(min_length=1)], float] = Field({"Yes": 1.0, "No": 0.0}, min_length=2)
    """Each reply that the judge may give, with its score. In YAML, quote "Yes", "No" and numbers."""
    soft: bool = False
    """Whether to average the scores by the grades' probabilities, rather than take the likeliest grade's."""
    max_chars: int = Field(8000, ge=32)
    """A longer value in the prompt loses its middle. The episode loses more if the model's context is too short."""
    timeout: PositiveFloat = 600.0
    """Seconds after which it counts as failed, and the episode is left out. The first call loads the model."""

    @field_validator("prompt")
    @classmethod
    def _shows_the_episode(cls, prompt: str) -> str:
        if not placeholders(prompt) & {"answer", "transcript", "observations"}:
            raise ValueError("it must hold {answer} or {transcript}, or the judge would not see the episode")
        return prompt

    def timeout_is_failure(self) -> bool:
        return True

    async def verify(self, episode: Episode, task: Task) -> float:
        shown = placeholders(self.prompt)
        if says_nothing(episode) or (is_blank(episode.answer) and "answer" in shown and "observations" not in shown):
            return min(self.grades.values())
        if not task.prompt and episode.turns:  # The environment may have asked.
            task = replace(task, prompt=episode.turns[0].context or [])
        chances = await ask_within_context(partial(self._chances, episode, task), self.max_chars)
        if self.soft:
            return sum(chance * score for chance, score in zip(chances, self.grades.values(), strict=True))
        return list(self.grades.values())[chances.index(max(chances))]

    async def _chances(self, episode: Episode, task: Task, shown_chars: int) -> list[float]:
        texts = {"answer": episode.answer or "", "transcript": transcript_of(episode)}
        observations = list(filter(None, map(observation_of, episode.turns)))
        texts["observations"] = "\n\n".join(observations[-self.last_observations :])
        quotes = {name: quoted(text, shown_chars) for name, text in texts.items()}
        *others, last = self.grades
        request = f"{fill(self.prompt, task, quotes, self.max_chars)} Reply with {', '.join(others)} or {last}."
        return await self.model.choose([{"role": "user", "content": request}], list(self.grades))
