from dataclasses import replace
from functools import partial

from pydantic import Field, PositiveFloat, PositiveInt

from verl_agentic import (
    Call,
    CallError,
    Environment,
    Episode,
    InfrastructureError,
    InputError,
    Message,
    Need,
    Setup,
    SideModel,
    StopReason,
    Task,
    ToolSpec,
    ToolSpecs,
    Tree,
    Verifier,
)
from verl_agentic_methods._shared.arguments import read_json_at
from verl_agentic_methods._shared.call_text import call_text, labelled
from verl_agentic_methods._shared.judging import QUOTING_NOTE, ask_within_context, quoted, transcript_of
from verl_agentic_methods._shared.parameters import ChatModel
from verl_agentic_methods._shared.tasks import last_user_message
from verl_agentic_methods._shared.text import as_text, shortened

PLAN = (
    "An agent had this task: {task}\n\nState what should be true now if it succeeded. Then write a short instruction "
    "for an inspector to find that out by looking, without changing anything."
)
PLAN_AGAIN = PLAN + " Ask for what these findings leave open:\n{findings}"
PROBE = (
    "You inspect an environment. Only look: never do or finish the task yourself.\n\n{goal}\n\nYour tools:\n{tools}\n\n"
    'Reply with one call, as {{"name": TOOL, "arguments": {{...}}}}, or with "Done" once you have seen enough.'
)
CLAIMS = (
    "The task: {task}\n\nThis is {what}:\n{record}\n\nList what it shows as short claims. Drop any not about the task."
)
JUDGE = (
    "The task: {task}\n\nClaims from the agent's own episode:\n{own}\n\nClaims from an inspection afterwards:\n"
    "{findings}\n\nSay of each of the agent's claims whether the inspection confirms, contradicts or supplements it, "
    "or leaves it unsupported. Ignore the inspector's stray actions. Check that the right item was acted on. A "
    "question that was never answered is a failure."
)
GRADE = "Was the task done? Reply with Yes or No."


class ProRe(Verifier):
    """A judge that goes and looks: a second agent inspects the final state with the tools, and the score is 1 or 0.

    The reasoner writes a probing task, the evaluator carries it out, and the reasoner compares what each side claims.
    Each round probes a fork, so the episode's state stays as the policy left it. Tools that cannot fork need
    `probe_tools`. An error of either model, or an evaluator that makes no call, leaves the episode out. The calls are
    kept in the label `probe`. The procedure is from third parties' notes, and the paper's screenshots are left out.
    """

    name = "prore"
    paper = "arXiv 2509.21823"
    evidence = "code"

    model: ChatModel
    """The reasoner."""
    evaluator: SideModel | None = None
    """The model that probes, if it is another."""
    max_probe_turns: PositiveInt = 4
    """The most calls in a round."""
    rounds: PositiveInt = 1
    """How many probes are made, each written from the findings so far."""
    probe_tools: list[str] | None = Field(None, min_length=1)
    """Only these may be called, and on the episode's own environment. It must then be the last verifier."""
    max_tokens: PositiveInt = 256
    """The most in a reply of either model."""
    max_chars: int = Field(8000, ge=32)
    """A longer text in a prompt loses its middle."""
    timeout: PositiveFloat = 600.0
    """Seconds after which it counts as failed, and the episode is left out."""

    def needs(self) -> set[str]:
        return set() if self.probe_tools else {Need.FORKS}

    def check(self, setup: Setup) -> None:
        verifiers = [plugin for plugin in setup.plugins if isinstance(plugin, Verifier)]
        if self.probe_tools and verifiers and verifiers[-1] is not self:
            raise ValueError(f"with `probe_tools` it may change the state, so list it after the {verifiers[-1]}")

    def timeout_is_failure(self) -> bool:
        return True

    async def verify(self, episode: Episode, task: Task, environment: Environment, tree: Tree) -> float:  # type: ignore[override]
        brought = episode.turns[0].offered_tools if episode.turns else None  # By an environment, as tau2's are.
        known = tree.specs or {spec.name: spec for spec in (ToolSpec(**each["function"]) for each in brought or ())}
        if unknown := set(self.probe_tools or ()) - set(known):
            raise InputError(f"`probe_tools` names '{min(unknown)}', but the tools are: {', '.join(known)}")
        if not (specs := {name: known[name] for name in self.probe_tools or known}):
            raise InputError("it has no tool to look with. Use `judge`")
        goal = last_user_message(episode.turns[0].context or ()) if episode.turns else ""
        probes, findings = list[str](), ""
        for _ in range(self.rounds):
            plan = await (self._ask(PLAN_AGAIN, goal, findings=findings) if probes else self._ask(PLAN, goal))
            if self.probe_tools:
                probes += await self._probe(plan, specs, environment)
            else:
                ended = replace(episode, stop=episode.stop or StopReason.TURN_LIMIT, labels=dict(episode.labels))
                copy = environment.fork(ended)
                try:
                    probes += await self._probe(plan, specs, copy)
                finally:
                    await copy.close()
            if not probes:
                raise InfrastructureError("its evaluator made no call")
            findings = await self._ask(CLAIMS.replace("{what}", "an inspection"), goal, record="\n".join(probes))
        episode.labels["probe"] = "\n".join(probes)
        own = await self._ask(CLAIMS.replace("{what}", "an agent's episode"), goal, record=transcript_of(episode))
        return await ask_within_context(partial(self._grade, goal, own, findings), self.max_chars)

    async def _probe(self, plan: str, specs: ToolSpecs, environment: Environment) -> list[str]:
        """Each call that the evaluator made, with its result."""
        tools = "\n".join(as_text(spec.as_openai()["function"]) for spec in specs.values())
        exchanges, made = list[tuple[str, str]](), list[str]()

        async def ask(max_chars: int) -> str:
            messages = [{"role": "user", "content": PROBE.format(goal=plan, tools=tools)}]
            for said, result in exchanges:
                messages += [
                    {"role": "assistant", "content": said},
                    {"role": "user", "content": quoted(result, max_chars)},
                ]
            return await (self.evaluator or self.model).chat(messages, max_tokens=self.max_tokens)

        for _ in range(self.max_probe_turns):
            said = await ask_within_context(ask, self.max_chars)
            if "{" not in said and made:
                break
            try:
                call = _read_call(said, specs)
            except CallError as error:
                exchanges.append((said, f"Error: {error}"))
                continue
            exchanges.append((said, result := await _run(call, environment)))
            made.append(labelled([("Call", call_text(call)), ("Result", result)]))
        return made

    async def _ask(self, template: str, task: str, **records: str) -> str:
        async def ask(max_chars: int) -> str:
            return await self.model.chat(_request(template, task, records, max_chars), max_tokens=self.max_tokens)

        return await ask_within_context(ask, self.max_chars)

    async def _grade(self, task: str, own: str, findings: str, max_chars: int) -> float:
        messages = _request(JUDGE, task, {"own": own, "findings": findings}, max_chars)
        comparison = await self.model.chat(messages, max_tokens=self.max_tokens)
        messages += [{"role": "assistant", "content": comparison}, {"role": "user", "content": GRADE}]
        yes, no = await self.model.choose(messages, ["Yes", "No"])
        return float(yes > no)


def _request(template: str, task: str, records: dict[str, str], max_chars: int) -> list[Message]:
    quotes = {name: quoted(text, max_chars) for name, text in records.items()}
    text = template.format(task=shortened(task, max_chars), **quotes)
    return [{"role": "user", "content": f"{QUOTING_NOTE}\n\n{text}" if quotes else text}]


def _read_call(said: str, specs: ToolSpecs) -> Call:
    match read_json_at(said, said.index("{"))[0] if "{" in said else None:
        case {"name": str(name), **rest} if name in specs and isinstance(given := rest.get("arguments", {}), dict):
            return Call(name, given)
    raise CallError(f"write a call, as JSON, to one of: {', '.join(specs)}.")


async def _run(call: Call, environment: Environment) -> str:
    """The evaluator's mistakes are shown to it. Raised, they would give the policy the lowest score."""
    try:
        return (await environment.call(call)).text
    except (InfrastructureError, InputError):
        raise
    except Exception as error:
        return f"Error: {type(error).__name__}: {error}"
