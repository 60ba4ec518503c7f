"""What the toy game lacks for advisers and task writers: a random model neither heeds advice nor writes JSON."""

import json
import zlib

from verl_agentic import Score, SideModel, Verifier
from verl_agentic_methods.task_writers.mgpo import VALID, HardProblem
from verl_agentic_methods.task_writers.pae import Pae
from verl_agentic_methods.task_writers.seagent import StepJudge


def checksum(value):
    return zlib.crc32(repr(value).encode())


class Heeded(Verifier):
    """Splits episodes evenly, by all that their model was shown and wrote."""

    name = "heeded"

    async def verify(self, episode, task):
        return checksum([(turn.context, turn.note, turn.text) for turn in episode.turns]) % 2


class Scripted(SideModel):
    path: str = "scripted"

    async def chat(self, messages, *, max_tokens, temperature=0, seed=0):
        label = ("right", "failing")[checksum(messages) % 2]
        return json.dumps({"task": f"try {seed}", "step": 1, "label": label})

    async def choose(self, messages, options):
        return [checksum(messages) % 2, 0.5]


class ScriptedPae(Pae):
    name = "scripted_pae"

    proposer: SideModel = Scripted()
    judge: SideModel = Scripted()


class ScriptedStepJudge(StepJudge):
    name = "scripted_steps"

    judge: SideModel = Scripted()


class AnyProblem(HardProblem):
    name = "any_problem"

    judges: list[SideModel] = [Scripted()]  # noqa: RUF012
    solver: SideModel = Scripted()

    async def verify(self, episode, task):
        valid = episode.labels[VALID] = checksum(episode.turns[0].text if episode.turns else "") % 2
        episode.labels |= {"problem": f"count to {checksum(episode.messages())}", "solve_rate": 1.0}
        return Score(valid)
