from collections import Counter

from verl_agentic import Episode, Task, Verifier
from verl_agentic_methods._shared.tasks import accepted_answers
from verl_agentic_methods._shared.text import words


class F1(Verifier):
    """The F1 score of the final answer's words against the closest of the task's answers, from 0 to 1.

    Words are normalised as by `exact_match`.
    """

    name = "f1"

    async def verify(self, episode: Episode, task: Task) -> float:
        given = Counter(words(episode.answer or ""))
        accepted = (Counter(words(answer)) for answer in accepted_answers(task))
        return max(2 * (given & truth).total() / (given.total() + truth.total()) for truth in accepted)
