from tests.kit.scripted import CALCULATOR, RIGHT, grow_groups
from verl_agentic import Call, Episode, Segment, StopReason, Turn

CALL = "<calculator>2+3</calculator>"


def episode(reward, calls=0, tokens=2, text="", answer=None, **labels):
    action = Segment("action", [1] * tokens, [-1.0] * tokens)
    turn = Turn(Segment("prompt", [0]), action=[action], text=text, speech=text, calls=[Call("tool")] * calls)
    return Episode("e", [turn], labels=labels, stop=StopReason.ANSWER, answer=answer, accuracy=reward, reward=reward)


def calls_if_it_can(text, rng):
    return CALL if "calculator" in text and "</result>" not in text.rpartition("assistant")[2] else RIGHT


def grow(script, strategy, size, **keys):
    (group,) = grow_groups(script, size=size, strategy=strategy, **CALCULATOR | keys)
    return group
