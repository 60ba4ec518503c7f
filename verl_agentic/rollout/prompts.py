"""An episode's first messages."""

from collections.abc import Sequence
from dataclasses import dataclass

from verl_agentic.episode import Message
from verl_agentic.plugin.rollout_kinds import Guide
from verl_agentic.rollout.toolbox import Toolbox


@dataclass(frozen=True)
class Start:
    """How an episode begins. Its forks inherit this."""

    prompt: Sequence[Message]
    system_prompt: str | None = None
    prefix: str = ""
    tools: bool = True
    banned_ids: tuple[int, ...] = ()
    guides: Sequence[Guide] = ()

    def messages(self, default_system_prompt: str | None, toolbox: Toolbox) -> list[Message]:
        """The prompt, with its system message and the tool manager's instructions."""
        messages = with_system_prompt(self.prompt, self.system_prompt, replace=True)
        instructions = toolbox.instructions if self.tools else toolbox.manager.instructions({})
        return add_to_message(with_system_prompt(messages, default_system_prompt), "system", instructions)


def with_system_prompt(messages: Sequence[Message], text: str | None, replace: bool = False) -> list[Message]:
    """The messages with this system message, if they have none or `replace` is set."""
    has_own = bool(messages) and messages[0]["role"] == "system"
    if text is None or (has_own and not replace):
        return list(messages)
    return [{"role": "system", "content": text}, *(messages[1:] if has_own else messages)]


def add_to_message(messages: Sequence[Message], role: str, text: str) -> list[Message]:
    """The messages with a paragraph added to the last one of this role, which is created if there is none."""
    if not text:
        return list(messages)
    for index in reversed(range(len(messages))):
        if messages[index]["role"] == role:
            content = messages[index]["content"]
            extended = {**messages[index], "content": f"{content}\n\n{text}" if content else text}
            return [*messages[:index], extended, *messages[index + 1 :]]
    new = {"role": role, "content": text}
    return [new, *messages] if role == "system" else [*messages, new]
