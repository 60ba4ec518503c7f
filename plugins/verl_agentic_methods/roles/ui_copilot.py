import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from pydantic import PositiveInt

from verl_agentic import (
    Agent,
    Call,
    Episode,
    InputError,
    LiveEpisode,
    Message,
    Result,
    Task,
    Turn,
    Verifier,
    add_to_message,
    images_in,
)
from verl_agentic_methods._shared.calls import text_of, text_spec
from verl_agentic_methods._shared.judging import observation_of, quoted
from verl_agentic_methods._shared.parameters import ChatModel
from verl_agentic_methods._shared.tasks import column, list_column, question_of
from verl_agentic_methods.sandbox import Interpreter, Sandboxed

PAPER = "arXiv 2604.13822"

_SUMMARY = re.compile(r"<summary>((?:(?!<summary>).)*?)</summary>", re.DOTALL)
_CODE = re.compile(r"```(?:python)?\n(.*?)```", re.DOTALL)
_SPECS = {
    "recall": text_spec("recall", "Answers a question from all that you thought in earlier turns.", "question"),
    "calculate": text_spec("calculate", "Works out a number from what you have found so far.", "question"),
}
_ORDERS = {"recall": "Answer its question briefly.", "calculate": "Write only Python that prints the answer."}


class Copilot(Sandboxed, Agent):
    """Shows the model the task, a line for each earlier turn and the latest observation. A side model recalls the rest.

    `recall` and `calculate` ask that model, and leave the environment alone. Each turn is a row. Trained by GRPO alone,
    this is only the paper's agent. Its TIPO also needs one-turn tasks: see the reward `ui_copilot`.
    """

    name = "ui_copilot"
    paper = PAPER
    evidence = "abstract"

    copilot: ChatModel
    """The frozen model that recalls, and writes the code for `calculate`."""
    instruction: str = (
        "You will not see your earlier turns. Before each call, note your progress in <summary></summary>."
    )
    """Added to the system message."""
    max_notes_chars: PositiveInt = 16_000
    """How much of the earlier turns the copilot is shown."""

    async def step(self, live: LiveEpisode) -> None:
        live.offer([*live.specs.values(), *_SPECS.values()])
        given = list_column(live.tree.task, "history")
        turn = await live.generate(await self._context(live, [given] if isinstance(given, str) else given or ()))
        calls = live.tree.tool_manager.parse(turn.speech, live.specs)
        if column(live.tree.task, "expected_call", None) is not None:
            turn.calls = calls
            live.end()
        elif not live.done:
            handler = partial(self._answer, live) if _are_the_copilots(calls) else None
            if not await live.call_tools(calls, handler=handler):
                live.end()

    async def _context(self, live: LiveEpisode, history: Sequence[str]) -> list[Message]:
        turns, messages = live.episode.turns, add_to_message(await live.opening(), "system", self.instruction)
        acted = [index for index, turn in enumerate(turns) if not _are_the_copilots(turn.calls)]
        if acted:  # The environment's first picture is out of date.
            own = set(images_in(live.tree.task.prompt))
            messages = [message for message in messages if own >= set(images_in([message]))]
        lines = [*history, *(_summary(turn) for turn in turns)]
        progress = "\n".join(f"{number}. {line}" for number, line in enumerate(lines, 1))
        latest = turns[acted[-1] if acted else 0 :]
        text = "\n\n".join(filter(None, [progress and f"So far:\n{progress}", *map(observation_of, latest)]))
        images = [image for turn in latest if isinstance(turn.reply, list) for image in images_in(turn.reply)]
        shown = {"role": "user", "content": text, "images": images}
        return [*messages, shown] if images else add_to_message(messages, "user", text)

    async def _answer(self, live: LiveEpisode, call: Call) -> Result:
        notes = quoted("\n\n".join(turn.text for turn in live.episode.turns[:-1]), self.max_notes_chars)
        question = quoted(text_of(call, _SPECS[call.name]), self.max_notes_chars)
        request = f"An agent's task: {question_of(live.tree.task)}\nIts notes:\n{notes}\nIts question:\n{question}"
        messages = [{"role": "user", "content": f"{request}\n{_ORDERS[call.name]}"}]
        reply = await self.copilot.chat(messages, max_tokens=256)
        if call.name == "recall":
            return Result(reply.strip())
        interpreter = Interpreter(self, live.tree.seed)
        try:
            result = await interpreter.run("python", found[1] if (found := _CODE.search(reply)) else reply)
        finally:
            await interpreter.stop()
        return replace(result, text=result.text.strip())


class RightChoice(Verifier):
    """Scores a one-turn task: 0.1 if the turn is well formed, and 0.9 if it asks the copilot what its row says.

    A row lists summaries in `history`, and has `recall`, `calculate` or `none` in `expected_call`. Put such rows in
    an environment of their own, without tools, whose `weight` gives them about a quarter of a step.
    """

    name = "ui_copilot"
    paper = PAPER
    evidence = "abstract"

    async def verify(self, episode: Episode, task: Task) -> float:
        if (expected := str(column(task, "expected_call")).strip().lower()) not in (*_SPECS, "none"):
            raise InputError(f"its expected_call must be recall, calculate or none, not '{expected:.40}'")
        if not episode.turns or not _SUMMARY.search((turn := episode.turns[0]).speech):
            return 0.0
        asked = {call.name for call in turn.calls if call.name in _SPECS} or {"none"}
        return 0.1 * all(call.error is None for call in turn.calls) + 0.9 * (asked == {expected})


def _are_the_copilots(calls: Sequence[Call]) -> bool:
    return bool(calls) and all(call.name in _SPECS for call in calls)


def _summary(turn: Turn) -> str:
    """Its own, or else the names of its calls."""
    return " ".join((_SUMMARY.findall(turn.speech) or [call.name for call in turn.calls])[-1:]).strip()
