"""UnityMAS-O's three workflows. Their rewards are in `unitymas_o.py`."""

from collections.abc import Mapping
from typing import Literal

from pydantic import PositiveInt

from verl_agentic import Call, InputError, Setup, Tool, Turn
from verl_agentic_methods._shared.arguments import main_argument
from verl_agentic_methods.roles.workflow import CUT_OFF, Team, Workflow

PAPER = "github.com/chenyiqun/UnityMAS-O"

# The signals that a workflow leaves on its turns, for the shaper.
FORMAT = "format"
"""0 if the turn is well formed, else -1."""
PASS_RATE, SCORE = "pass_rate", "score"
"""The first verifier's score for a coder's turn, and for an answer in `search`."""
STOPS = "stops"
"""1 on the search turn that ends the rounds."""

_ROLES = {
    "code": {
        "planner": "Plan a solution in a few steps. Write no code.",
        "coder": "Write the code that the plan describes.",
        "reflection": "Say why the code fails its tests, and what to change.",
    },
    "search": {
        "plan": "Say what must be found out, then give your best answer so far.",
        "search": "Write one search query and nothing else, or STOP if the notes are enough.",
        "summary": "Summarise what the result says about the task.",
        "update": "Rewrite the notes so that they include the summary.",
        "answer": "Answer from the notes.",
    },
    "final": {
        "solver": "Solve the task.",
        "verifier": "Check the solution, and name its mistakes.",
        "refiner": "Correct the solution by the review.",
        "finaliser": "Give the final answer.",
    },
}
_ANSWERING = ("coder", "plan", "answer", "solver", "refiner", "finaliser")


class UnityWorkflow(Workflow):
    """One of three workflows of roles, each call a turn with a context of its own.

    Set the shaper's `allocator` to match `workflow`; `final` can reward any. Intermediate answers are scored by the
    first verifier: use `unit_tests` with `partial: true` for `code`, and `f1` for `search`. `search` sends its queries
    to the first tool. `code` shows the roles their pass rate, in validation too, so its accuracy is measured on tests
    that the team had feedback from.

    The authors can have a model for each role, as `agentic.models={verifier: {}, refiner: {}, finaliser: {}}` has. By
    default the roles share one, so their gradients can interfere.
    """

    name = "unitymas_o"
    paper = PAPER
    evidence = "code"

    workflow: Literal["code", "search", "final"] = "final"
    """`code`: planner, coder, reflection. `search`: plan, then search, summary, update, answer. `final`: solver,
    verifier, refiner, finaliser."""
    max_turns: PositiveInt = 3
    """The most rounds of `code` and `search`."""

    def gives(self) -> set[str]:
        return {FORMAT}

    def roles(self) -> Mapping[str, str]:
        return _ROLES[self.workflow]

    def turns_needed(self) -> int:
        return {"code": 3 * self.max_turns - 1, "search": 1 + 4 * self.max_turns, "final": 4}[self.workflow]

    def check(self, setup: Setup) -> None:
        super().check(setup)
        if self.workflow == "search" and not any(isinstance(plugin, Tool) for plugin in setup.plugins):
            raise ValueError("the workflow 'search' needs a tool to search with, in agentic.tools")

    async def play(self, team: Team) -> str | None:
        workflow = {"code": self._code, "search": self._search, "final": _refine}[self.workflow]
        return team.answer_in(await workflow(team))

    async def _code(self, team: Team) -> Turn:
        earlier: list[str] = []
        for number in range(self.max_turns):
            plan = await _ask(team, "planner", *earlier, round=number)
            code = await _ask(team, "coder", *earlier, _shown("Plan", plan), round=number)
            if (rate := await team.score_answer(code, PASS_RATE)) >= 1 or number == self.max_turns - 1:
                break
            earlier = [_shown("Code", code), f"It passes {rate:.0%} of the tests."]
            earlier.append(_shown("Reflection", await _ask(team, "reflection", *earlier, round=number)))
        return code

    async def _search(self, team: Team) -> Turn:
        spec = next(iter(team.live.tree.specs.values()))
        if (argument := main_argument(spec)) is None:
            raise InputError(f"the workflow 'search' uses the first tool, but '{spec.name}' does not take one query")
        answer = await _ask(team, "plan")
        await team.score_answer(answer, SCORE)
        notes = _shown("Notes", answer)
        for number in range(self.max_turns):
            query = await _ask(team, "search", notes, round=number)
            if query.speech.strip(" .\n").upper() == "STOP":
                query.signals[STOPS] = 1.0
                break
            result = await team.call_tool(query, Call(spec.name, {argument: query.speech.strip()}))
            summary = await _ask(team, "summary", _shown("Query", query), f"Result: {result}", round=number)
            notes = _shown("Notes", await _ask(team, "update", notes, _shown("Summary", summary), round=number))
            answer = await _ask(team, "answer", notes, round=number)
            await team.score_answer(answer, SCORE)
        return answer


async def _refine(team: Team) -> Turn:
    solution = _shown("Solution", await _ask(team, "solver"))
    review = _shown("Review", await _ask(team, "verifier", solution))
    return await _ask(team, "finaliser", _shown("Solution", await _ask(team, "refiner", solution, review)))


async def _ask(team: Team, role: str, *material: str, round: int = 0) -> Turn:
    """A call is well formed if it ends by itself and says something: an answer, if its role gives one."""
    turn = await team.ask(role, *material, round=round)
    said = team.answer_in(turn) if role in _ANSWERING else turn.speech.strip()
    turn.signals[FORMAT] = 0.0 if said and not turn.signals[CUT_OFF] else -1.0
    return turn


def _shown(heading: str, turn: Turn) -> str:
    return f"{heading}: {turn.speech.strip()}"
