import pytest
from pydantic import ValidationError

from tests.kit.scripted import TASK, in_order, play
from tests.kit.side_server import prompts
from tests.kit.stages import verified
from verl_agentic import Episode, InputError, StopReason, Task
from verl_agentic_methods.verifiers.judge import Judge


@pytest.mark.parametrize(("soft", "score"), [(False, 0.5), (True, 0.45)])
def test_the_score_is_the_likeliest_grades_or_the_mean(server, soft, score):
    server.reply = lambda *_: {"Right": 0.2, "Part": 0.5, "Wrong": 0.3}
    judge = Judge(model=server.model, grades={"Right": 1, "Partly": 0.5, "Wrong": 0}, soft=soft)
    assert verified(judge, Episode("0", answer="five"), TASK) == pytest.approx(score)
    (prompt,) = prompts(server)
    assert prompt.startswith("Question: Go.\nReference answer: 5\nCandidate answer: five\n")
    assert prompt.endswith("Reply with Right, Partly or Wrong.")


def test_no_answer_gets_the_lowest_score_unasked(server):
    assert verified(Judge(model=server.model, grades={"Good": 1, "Bad": -1}), Episode("0"), TASK) == -1
    assert not server.requests


def test_the_models_text_is_no_template_and_long_values_are_cut(server):
    server.reply = lambda *_: {"Yes": 1}
    judge = Judge(model=server.model, prompt='{rubric} {"a": 1} {answer}', max_chars=32)
    verified(judge, Episode("0", answer="{reference}"), Task("t", [], "secret", extra={"rubric": "a" * 50 + "z" * 50}))
    assert prompts(server)[0].startswith(f'{"a" * 16} [...] {"z" * 16} {{"a": 1}} {{reference}} Reply')


def test_a_transcript_needs_no_reference(server):
    server.reply = lambda *_: {"Yes": 1}
    judge = Judge(model=server.model, prompt="{transcript}")
    script = in_order("<calculator>2+3</calculator>", "Done")
    episode = play(script, tasks=[Task("t", TASK.prompt)], tools=[{"name": "calculator"}], rewards=[judge])
    assert episode.reward == 1
    assert prompts(server)[0].startswith("Assistant: <calculator>2+3</calculator>\nTool: 5\nAssistant: Done")


def test_a_judge_that_is_down_fails_the_episode(server):
    server.fault = lambda request: (503, "down")
    episode = play(in_order("<answer>5</answer>"), rewards=[Judge(model=server.model)])
    assert episode.stop is StopReason.FAILURE and not episode.counted and "503" in episode.labels["failure"]


def test_mistakes_in_the_prompt_are_named(server):
    with pytest.raises(ValidationError, match="would not see the episode"):
        Judge(prompt="{question}")
    with pytest.raises(InputError, match="no column 'qestion'"):
        verified(Judge(model=server.model, prompt="{qestion} {answer}"), Episode("0", answer="5"), TASK)
