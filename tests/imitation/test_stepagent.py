import math

import pytest

from tests.imitation.helpers import Training, target, whole
from tests.kit.mocks import ADD, Scoring, adder
from tests.kit.scripted import RIGHT, WRONG, task
from verl_agentic import InputError, Setup
from verl_agentic_methods.imitation.stepagent import Inspection

KEYS = {"strategy": {"name": "stepagent"}, "advantage": {"name": "zero"}}


def shown(*pairs):
    return task(demonstration=[{"role": role, "content": text} for role, text in pairs])


SUM = shown(("assistant", ADD), ("tool", "two"), ("assistant", RIGHT))


def contrasted(script, sft_weight=0.1, **keys):
    loss = {"name": "stepagent", "sft_weight": sft_weight}
    return Training(script, [SUM] * 6, size=2, loss=loss, **{"tools": [adder()]} | keys, **KEYS).step()


def test_a_step_trains_with_no_verifier_and_no_tool_call():
    log = []
    training = contrasted(lambda text, rng: WRONG, tools=[adder(log)], rewards=[Scoring(function=log.append)])
    assert log == [] and training.policy.gradients[0].any()
    assert set(map(target, training.rows)) == {ADD, RIGHT, WRONG}
    assert all(f"{ADD}<result>two</result>" in whole(row) for row in training.rows if target(row) == RIGHT)


def test_one_update_raises_the_experts_margin():
    training = contrasted(lambda text, rng: WRONG, sft_weight=0)
    policy, rows = training.policy, training.rows
    pairs = zip(rows, policy.logprobs(rows), policy.reference_logprobs(rows), strict=True)
    gains = [(new - old)[row.trained].sum() for row, new, old in pairs]
    assert training.metrics["actor/loss"] == pytest.approx(math.log(2))
    assert all(gains[start] > max(gains[start + 1 : start + 3]) for start in range(0, len(rows), 3))


def test_a_policy_that_makes_the_experts_call_yields_no_pair():
    def agreeing(text, rng):
        return f"Let me see. {RIGHT if '>two<' in text else ADD.replace(' ', '')}"

    training = contrasted(agreeing, sft_weight=0)
    assert set(map(target, training.rows)) == {ADD, RIGHT} and not training.policy.gradients[0].any()
    assert contrasted(agreeing).policy.gradients[0].any()


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (task(), "no task has a column"),
        (task(demonstration="Add them."), "must list messages"),
        (shown(("tool", "2")), "the assistant's first"),
        (shown(("assistant", ADD), ("assistant", RIGHT)), "nothing answers"),
    ],
)
def test_a_bad_demonstration_is_refused(bad, cause):
    with pytest.raises((ValueError, InputError), match=cause):
        Inspection().check(Setup(tasks=[bad]))
