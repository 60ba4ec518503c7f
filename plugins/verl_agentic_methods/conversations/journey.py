import json
import re
from collections.abc import Sequence
from typing import ClassVar

from pydantic import FilePath

from verl_agentic import (
    Agent,
    Call,
    Environment,
    Episode,
    LiveEpisode,
    Message,
    Observation,
    Result,
    Setup,
    Task,
    Turn,
    Verifier,
)
from verl_agentic_methods._shared.own_tools import find_wrapped, refuse_other_tools, required_builder
from verl_agentic_methods._shared.tasks import column, list_column
from verl_agentic_methods._shared.text import as_text
from verl_agentic_methods.conversations._dialogue import END, Dialogue
from verl_agentic_methods.conversations._procedure import Journey, Procedure, load_procedure
from verl_agentic_methods.conversations._speaker import INSTRUCTIONS, Speaker, with_brief

PAPER = "arXiv 2601.00596"
_RULES = (
    "You work in customer support, and follow this procedure exactly. Ask the customer for each value that you need, "
    "and never make one up. If they lack one, or a tool fails, say so and make no further call."
)


class JourneyBuilder(Speaker):
    """JourneyBench: each path through a support procedure is a task, and the model must make that path's calls.

    The procedure is a YAML file such as recipes/data/returns.yaml, and its tools are mocks.
    `python -m verl_agentic_methods.conversations.journey_tasks FILE` writes its tasks: a row has a `path`, and may name
    a fact that the user `lacks` or a tool that `fails`. Values are drawn anew for each group, unless it has a `seed`.

    Without a `model` or a script, the user gives a fact when a message names it, and leaves at one that asks nothing.
    Score it with the reward `journey`. The paper's own conversations are not public, so scores are not the paper's.
    """

    name = "journey"
    paper = PAPER
    evidence = "abstract"
    brings_tools: ClassVar[bool] = True

    procedure: FilePath
    """The procedure's YAML file."""

    def has_own_script(self) -> bool:
        return True

    def check(self, setup: Setup) -> None:
        super().check(setup)
        refuse_other_tools(setup)
        procedure = load_procedure(self.procedure)
        paths = list(procedure.paths())
        for task in setup.tasks:
            path, lacks, fails = _row(task)
            if path not in paths:
                raise ValueError(f"task {task.id}: {path!r:.80} is no path of the procedure, such as {paths[0]}")
            if lacks not in (None, *procedure.facts) or fails not in (None, *procedure.tools_on(path)):
                raise ValueError(f"task {task.id}: `lacks` must be one of the facts, and `fails` a tool on its path")

    def build(self, tools: Environment, task: Task, seed: int) -> Environment:
        procedure = load_procedure(self.procedure)
        journey = Journey.of(procedure, *_row(task), seed=int(column(task, "seed", seed)))
        return _JourneyDialogue(tools, self, task, seed, procedure, journey)


def _row(task: Task) -> tuple[list[str], str | None, str | None]:
    path = list_column(task, "path") or column(task, "path")
    return path, column(task, "lacks", None), column(task, "fails", None)


class _JourneyDialogue(Dialogue):
    speaker: Speaker

    def __init__(
        self, inner: Environment, speaker: Speaker, task: Task, seed: int, procedure: Procedure, journey: Journey
    ) -> None:
        super().__init__(inner, speaker, task, seed)
        self.procedure, self.journey = procedure, journey
        self.whole = "\n".join(procedure.describe(name, with_edges=True) for name in procedure.nodes)

    def brief(self) -> str:
        lines = [f"You want this: {self.procedure.request}"]
        lines += [f"Your {_spoken(name)} is {value}." for name, value in self.journey.facts.items()]
        lines += [f"You don't have your {_spoken(self.journey.lacks)}."] if self.journey.lacks else []
        return with_brief(INSTRUCTIONS, "\n".join(lines))

    async def setting(self) -> Observation:
        specs = self.procedure.specs(list(self.procedure.tools))
        return Observation([{"role": "system", "content": f"{_RULES}\n{self.whole}"}], tools=specs)

    async def move(self) -> str | Call:
        if self.speaker.model or self.speaker.path:
            return await super().move()
        if not self.events:
            return self.procedure.request
        heard, facts = _spoken(self.events[-1].text), self.journey.facts
        told = {
            f"My {_spoken(name)} is {facts[name]}." if name in facts else f"I don't have my {_spoken(name)}.": name
            for name in self.procedure.facts
        }
        replies = [reply for reply, name in told.items() if re.search(rf"\b{re.escape(_spoken(name))}\b", heard)]
        if "?" in heard:
            return " ".join(replies) or "Please go on."
        said = " ".join(event.text for event in self.events if event.author == "user")
        return " ".join(reply for reply in replies if reply not in said) or END

    async def answer_calls(self, turn: Turn) -> Observation:
        return await self.inner.step_with(self.call, turn, list(self.procedure.tools))

    async def call(self, call: Call) -> Result:
        if call.name not in self.journey.results:
            return Result(f"Error: there is no tool '{call.name:.80}'.", "invalid")
        if call.name == self.journey.fails:
            return Result("Error: the service is unavailable.", "error")
        return Result(json.dumps(self.journey.results[call.name] or {"done": True}, ensure_ascii=False))


def _spoken(text: str) -> str:
    return text.replace("_", " ").casefold()


class JourneyReward(Verifier):
    """The share of the expected arguments that are right, or 0 unless the tools were called in the expected order.

    Its mean is the User Journey Coverage Score. With no argument to compare it is 1. Every written call counts, even
    one that did not run, and an episode that runs into a limit gets 0.
    """

    name = "journey"
    paper = PAPER
    evidence = "abstract"

    def check(self, setup: Setup) -> None:
        required_builder(setup, JourneyBuilder)

    async def verify(self, episode: Episode, task: Task, environment: Environment) -> float:  # type: ignore[override]
        expected = find_wrapped(environment, _JourneyDialogue).journey.expected
        calls = [call for turn in episode.turns for call in turn.calls]
        if (
            not episode.stop
            or episode.stop.cut_off
            or [each.name for each in calls] != [each.name for each in expected]
        ):
            return 0.0
        right = [
            not call.error and as_text(call.arguments.get(name)).strip() == value
            for call, wanted in zip(calls, expected, strict=True)
            for name, value in wanted.arguments.items()
        ]
        return sum(right) / len(right) if right else 1.0


class JourneySteps(Agent):
    """JourneyBench's dynamic agent: the model is shown only the current step's instructions and tools.

    Once those tools have returned, it is moved along the edge that their results select. Each step starts a new row,
    with the conversation so far.
    """

    name = "journey_steps"
    paper = PAPER
    evidence = "abstract"

    def check(self, setup: Setup) -> None:
        required_builder(setup, JourneyBuilder)

    async def step(self, live: LiveEpisode) -> None:
        opening, turns = await live.opening(), live.episode.turns
        dialogue = find_wrapped(live.environment, _JourneyDialogue)
        procedure, node = dialogue.procedure, _node_after(dialogue, turns)
        live.offer(procedure.specs(procedure.nodes[node].tools))
        context = None
        if not turns or node != _node_after(dialogue, turns[:-1]):
            context = _narrowed(opening, live.episode.messages() if turns else opening, live, dialogue, node)
        await live.generate(context)
        if not live.done and not await live.call_tools():
            live.end()


def _node_after(dialogue: _JourneyDialogue, turns: Sequence[Turn]) -> str:
    results = (pair for turn in turns for pair in zip(turn.calls, turn.results, strict=False))
    returned, path = {call.name for call, result in results if result.status == "ok"}, dialogue.journey.path
    return next((name for name in path if not returned.issuperset(dialogue.procedure.nodes[name].tools)), path[-1])


def _narrowed(
    opening: list[Message], history: list[Message], live: LiveEpisode, dialogue: _JourneyDialogue, node: str
) -> list[Message]:
    """The history, under the opening's system message with one node in place of all."""
    procedure, instructions = dialogue.procedure, live.tree.tool_manager.instructions
    system = opening[0]["content"].replace(dialogue.whole, procedure.describe(node, with_edges=False))
    if every_tool := instructions({spec.name: spec for spec in procedure.specs(list(procedure.tools))}):
        system = system.replace(every_tool, instructions(live.specs))
    go_on = [{"role": "user", "content": "(The next step.)"}] if history[-1]["role"] == "assistant" else []
    return [{"role": "system", "content": system}, *history[1:], *go_on]
