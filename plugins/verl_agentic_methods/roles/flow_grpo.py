import json
import re
from collections.abc import Sequence
from typing import Literal

from pydantic import PositiveFloat, PositiveInt

from verl_agentic import (
    Advantage,
    Agent,
    Call,
    CallError,
    Context,
    Group,
    LiveEpisode,
    Message,
    Setup,
    Turn,
    add_to_message,
)
from verl_agentic_methods._shared.arguments import main_argument, read_body
from verl_agentic_methods._shared.judging import ask_within_context
from verl_agentic_methods._shared.parameters import ChatModel
from verl_agentic_methods._shared.statistics import standardize_like_verl
from verl_agentic_methods._shared.tasks import last_user_message
from verl_agentic_methods._shared.text import extract_code, shortened

PAPER = "arXiv 2510.05592"


class AgentFlow(Agent):
    """The policy plans each step. A frozen model writes the tool's command, says when to stop, and answers.

    Only the planner's turns are in the tree, a row each, with the commands and results as their `calls` and `results`.
    The tool is the last one that the plan names, and a single tool needs no naming.
    """

    name = "flow_grpo"
    paper = PAPER
    evidence = "abstract"

    frozen_model: ChatModel
    """The model that plays the paper's executor, verifier and generator."""
    max_turns: PositiveInt = 3
    """The most rounds. `agentic.max_turns` bounds them too."""
    max_tokens: PositiveInt = 128
    """The most tokens that the frozen model writes for a command or for the answer."""
    instruction: str = "You are a planner. Write the next sub-goal in one sentence, and name the tool for it."
    """Added to the planner's system message, before the list of tools."""

    def role_names(self) -> set[str]:
        return {"planner"}

    async def step(self, live: LiveEpisode) -> None:
        live.offer(())
        opening, turns = await live.opening(), live.episode.turns
        tools = [f"{spec.name}: {spec.description}" for spec in live.tree.specs.values()]
        context = add_to_message(opening, "system", "\n".join([self.instruction, *tools]))
        plan = await live.generate(add_to_message(context, "user", _memory(turns)), "planner", cut_off_ends=False)
        if live.done:
            return
        task = f"Task: {last_user_message(opening)}"
        await live.call_tools([await self._command(live, task, plan)])
        known = f"{task}\n\n{_memory(turns)}"
        last_round = len(turns) >= min(self.max_turns, live.tree.max_turns)
        if not live.done and (last_round or await self._suffices(known)):
            text = await self._write(f"{known}\n\nFrom these steps, give the task's final answer and nothing else.")
            live.end(answer=live.tree.tool_manager.answer(text) or text)

    async def _command(self, live: LiveEpisode, task: str, plan: Turn) -> Call:
        """A call to the last tool that the plan names. A single tool needs no naming."""
        specs = live.tree.specs
        named = [word for word in re.findall(r"[\w-]+", plan.speech) if word in specs]
        if not named and len(specs) != 1:
            return Call("", error=f"the plan names none of the tools: {', '.join(specs)}.")
        spec = specs[named[-1] if named else next(iter(specs))]
        argument = main_argument(spec)
        wanted = f"its {argument}" if argument else f"its arguments as JSON, by {json.dumps(spec.parameters)}"
        text = await self._write(
            f"{task}\nSub-goal: {plan.speech.strip()}\nTool: {spec.name}. {spec.description}\n\n"
            f"Write the input for the tool that reaches the sub-goal: {wanted}, and nothing else."
        )
        try:
            return Call(spec.name, read_body(extract_code(text), spec))
        except CallError as error:
            return Call(spec.name, error=str(error))

    async def _suffices(self, known: str) -> bool:
        text = f"{known}\n\nAre these results enough to answer the task? Say Yes or No."
        yes, no = await ask_within_context(
            lambda chars: self.frozen_model.choose(_request(text, chars), ["Yes", "No"]), len(text)
        )
        return yes > no

    async def _write(self, text: str) -> str:
        reply = await ask_within_context(
            lambda chars: self.frozen_model.chat(_request(text, chars), max_tokens=self.max_tokens), len(text)
        )
        return reply.strip()


def _request(text: str, max_chars: int) -> list[Message]:
    return [{"role": "user", "content": shortened(text, max_chars)}]


def _memory(turns: Sequence[Turn]) -> str:
    return "\n".join(
        f"Step {number}: {turn.speech.strip()}\n"
        f"Command: {call.name} {json.dumps(call.arguments, ensure_ascii=False)}\nResult: {result.text}"
        for number, turn in enumerate(turns, 1)
        for call, result in zip(turn.calls, turn.results, strict=False)
    )


class FlowGrpo(Advantage):
    """The episode's reward on each of its turns, relative to all the turns of its group.

    As in the authors' code, an episode counts once for each turn in the group's mean and deviation, and as in verl, a
    group of one row keeps its reward as its advantage. No row is dropped to fill a mini-batch.
    """

    name = "flow_grpo"
    paper = PAPER
    evidence = "code"

    stats_over: Literal["turns", "episodes"] = "turns"
    """With `turns`, as in the authors' code, an episode counts once for each turn in the mean and the deviation."""
    eps: PositiveFloat = 1e-6
    """Added to the standard deviation."""
    norm_by_std: bool = True
    """Whether to divide by the sample standard deviation."""

    def check(self, setup: Setup) -> None:
        setup.require_groups()

    def assign(self, groups: Sequence[Group], context: Context) -> None:
        for group in groups:
            if self.stats_over == "turns":
                rows = [episode for episode in group.counted for _ in episode.turns]
            else:
                rows = [episode for episode in group.counted if episode.turns]
            rewards = [episode.total_reward for episode in rows]
            values = standardize_like_verl(rewards, scale=self.norm_by_std, eps=self.eps)
            for episode, value in zip(rows, values, strict=True):
                episode.advantages = value
