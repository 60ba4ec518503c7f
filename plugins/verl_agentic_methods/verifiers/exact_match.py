from verl_agentic import Episode, Task, Verifier
from verl_agentic_methods._shared.tasks import accepted_answers
from verl_agentic_methods._shared.text import words


class ExactMatch(Verifier):
    """1 if the final answer is one of the task's answers, else 0."""

    name = "exact_match"

    normalize: bool = True
    """Whether to ignore case, punctuation, articles and spacing. A number's sign and decimal point always count."""

    async def verify(self, episode: Episode, task: Task) -> float:
        accepted = accepted_answers(task)
        if episode.answer is None:
            return 0.0
        if self.normalize:
            return float(words(episode.answer) in map(words, accepted))
        return float(episode.answer in map(str.strip, accepted))
