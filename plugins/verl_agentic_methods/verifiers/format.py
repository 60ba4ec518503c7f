import re

from pydantic import field_validator

from verl_agentic import Episode, StopReason, Task, Turn, Verifier

_REASONING_ENDS = ("</think>", "[/THINK]", "</seed:think>", "<channel|>", "<|end|><|start|>assistant")


class Format(Verifier):
    """1 if the model kept to the format, else 0: every call was valid, and it gave an answer or its environment ended.

    It reads the model's own text only. List it after the verifier that gives the accuracy, with a small `weight`.
    """

    name = "format"

    reasoning: bool = False
    """Whether every turn must also have reasoning that it closes, such as a `<think>` block."""
    pattern: str | None = None
    """A regular expression that must also be found in the last turn, outside its reasoning. `.` matches newlines."""

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return pattern

    async def verify(self, episode: Episode, task: Task) -> float:
        turns = episode.turns
        if not keeps_format(episode):
            return 0.0
        if self.reasoning and not all(map(_has_reasoning, turns)):
            return 0.0
        return float(self.pattern is None or bool(re.search(self.pattern, turns[-1].speech, re.DOTALL)))


def keeps_format(episode: Episode) -> bool:
    finished = episode.stop is StopReason.ENVIRONMENT or (episode.stop is StopReason.ANSWER and episode.answer)
    results = (result for turn in episode.turns for result in turn.results)
    return bool(episode.turns and finished) and all(result.status != "invalid" for result in results)


def _has_reasoning(turn: Turn) -> bool:
    """`speech` lacks the reasoning blocks, but keeps a stray closing tag."""
    return any(turn.text.count(end) > turn.speech.count(end) for end in _REASONING_ENDS)
