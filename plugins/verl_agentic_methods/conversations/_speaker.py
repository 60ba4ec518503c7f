"""What speaks for a simulated user: a side model with a brief, or a script."""

import asyncio
import inspect
import json
import re
from collections.abc import Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter
from random import Random
from typing import ClassVar, Self

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from verl_agentic import (
    Call,
    CallError,
    EnvironmentBuilder,
    InfrastructureError,
    InputError,
    Message,
    Setup,
    SideModel,
    Task,
    ToolSpec,
    call_in_thread,
)
from verl_agentic_methods._shared.arguments import read_json
from verl_agentic_methods._shared.judging import ask_within_context, is_blank, without_control_tokens
from verl_agentic_methods._shared.loading import load_callable
from verl_agentic_methods._shared.text import as_text, shortened
from verl_agentic_methods.conversations._dialogue import END, Dialogue, Event, as_message, without_endings

INSTRUCTIONS = (
    "Play a person who is talking to an assistant. Write only that person's next message, and keep it short. "
    "Your brief is private: put it in your own words, give a detail only when you are asked for it, and invent none. "
    f"Once you have what you came for, or it is clear that you won't get it, end your message with {END}"
)
GREETING = "Hi! How can I help you today?"
_TOOLS = (
    'To use one of your tools, write only <use>{"name": NAME, "arguments": {...}}</use>. '
    "The assistant sees neither that nor the result. Your tools:"
)
_USE = re.compile(r"<use>(.*?)(?:</use>|\Z)", re.DOTALL)
_MAX_CHARS = 16000


class Speaker(EnvironmentBuilder):
    """An environment with a simulated user."""

    opens_episodes: ClassVar[bool] = True

    model: SideModel | None = None
    """The model that plays the user."""
    path: str | None = None
    """In place of a model, a Python file with a script."""
    function: str = "reply"
    """The script, `function(task, messages, rng)`. It returns the user's next message, or None to leave."""
    temperature: NonNegativeFloat = 0.0
    """The user model's."""
    max_tokens: PositiveInt = 512
    """The longest message of the user model."""
    timeout: PositiveFloat = 600.0
    """Seconds for a script's reply, after which the episode is left out."""

    @model_validator(mode="after")
    def _has_one_voice(self) -> Self:
        if self.model and self.path:
            raise ValueError("the user is either a `model` or a script at `path`. Set the other to null")
        return self

    def check(self, setup: Setup) -> None:
        super().check(setup)
        if self.path:
            script = load_callable(self.path, self.function)
            try:
                inspect.signature(script).bind("task", "messages", "rng")
            except TypeError:
                raise ValueError(f"{self.path} must define {self.function}(task, messages, rng)") from None
        elif not self.model and not self.has_own_script():
            raise ValueError("nobody plays the user. Give a side model as `model`, or a Python file as `path`")

    def has_own_script(self) -> bool:
        """Whether its dialogues need neither a model nor a script."""
        return False

    def brief(self, task: Task) -> str:
        """The user model's system message."""
        raise NotImplementedError

    async def move(self, dialogue: Dialogue, rng: Random) -> str | Call:
        if self.model:
            ask = partial(self._ask, self.model, dialogue, rng.getrandbits(31))
            return await ask_within_context(ask, _MAX_CHARS)
        script, messages = load_callable(str(self.path), self.function), list(map(as_message, dialogue.heard()))
        try:
            async with asyncio.timeout(self.timeout) as deadline:
                move = await call_in_thread(script, dialogue.task, messages, rng, interrupt=True)
        except TimeoutError:
            if not deadline.expired():
                raise
            raise InfrastructureError(f"the user's script timed out after {self.timeout:g} s") from None
        if not isinstance(move, str | Call | None):
            raise InputError(f"{self.path}: {self.function} must return text or None, not {move!r:.60}")
        return END if move is None else move

    async def _ask(self, model: SideModel, dialogue: Dialogue, seed: int, max_chars: int) -> str | Call:
        specs = dialogue.user_specs()
        messages = _as_the_user_sees(dialogue.heard(), max_chars)
        system = {"role": "system", "content": "\n".join([dialogue.brief(), *_described(specs)])}
        text = await model.chat(
            [system, *messages], max_tokens=self.max_tokens, temperature=self.temperature, seed=seed
        )
        return _call(used[1]) if specs and (used := _USE.search(text)) else text


def with_brief(instructions: str, brief: object) -> str:
    return f"{instructions}\n\n<scenario>\n{as_text(brief)}\n</scenario>"


def _as_the_user_sees(events: Sequence[Event], max_chars: int) -> list[Message]:
    """The user model is the chat's assistant. The policy's text loses what could end the dialogue or a message."""
    said = [("user", GREETING)] if not events or events[0].author == "user" else []
    for event in events:
        if event.call:
            written = json.dumps({"name": event.call.name, "arguments": dict(event.call.arguments)})
            said += [("assistant", f"<use>{written}</use>"), ("user", f"Your tool returned: {event.text}")]
        elif event.author == "user":
            said.append(("assistant", event.text))
        else:
            text = without_control_tokens(shortened(without_endings(event.text), max_chars))
            said.append(("user", "(silence)" if is_blank(text) else text))
    return [
        {"role": role, "content": "\n\n".join(text for _, text in run)} for role, run in groupby(said, itemgetter(0))
    ]


def _described(specs: Sequence[ToolSpec]) -> list[str]:
    return [f"\n{_TOOLS}", *(json.dumps(spec.as_openai()["function"]) for spec in specs)] if specs else []


def _call(text: str) -> Call:
    try:
        match read_json(text):
            case {"name": str(name), **rest} if isinstance(arguments := rest.get("arguments", {}), dict):
                return Call(name, arguments)
    except CallError as error:
        return Call("", error=str(error))
    return Call("", error="a call is an object with `name` and `arguments`.")
