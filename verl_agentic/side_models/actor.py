"""A frozen model that plays a whole episode in the recipe's environment, for the policy to advise."""

import asyncio
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from verl_agentic.episode import Episode, Message, StopReason, Turn
from verl_agentic.errors import InfrastructureError, InputError
from verl_agentic.plugin.base import derive_seed
from verl_agentic.rollout.chat import Chat
from verl_agentic.rollout.live import Agent, LiveEpisode
from verl_agentic.rollout.prompts import add_to_message
from verl_agentic.rollout.tool_manager import ToolManager
from verl_agentic.rollout.transcript import TokenLimits
from verl_agentic.rollout.tree import Tree
from verl_agentic.runs.cost import BILLED
from verl_agentic.side_models.host import PromptTooLongError
from verl_agentic.side_models.model import SideModel
from verl_agentic.side_models.replies import Action

ROLE = "actor"
_UNLIMITED = TokenLimits(sys.maxsize, sys.maxsize, sys.maxsize)


class FrozenActor:
    """A side model's episode of the adviser's task, with an environment of its own and up to `max_turns` turns.

    It joins the group with the labels `role` and `caller`, and is neither trained nor counted. Only the side model's
    own context limits it. If that model is down, `InfrastructureError` fails the adviser's episode.
    """

    episode: Episode

    def __init__(
        self,
        adviser: LiveEpisode,
        model: SideModel,
        *,
        advice: str = "",
        run: int = 0,
        max_tokens: int = 512,
        temperature: float = 0,
        native_calls: bool = True,
        stepwise: bool = False,
    ) -> None:
        """`advice` follows the task. Equal runs have equal seeds, and run 0 has those of the adviser's environment.

        With `native_calls`, a served model gets the tools through its API, unless that has none. Otherwise it writes
        the tool manager's calls. If `stepwise`, a turn with neither a call nor an answer tag doesn't end the episode.
        """
        shared = replace(adviser._shared, limits=_UNLIMITED, signals=(), episodes=[])
        shared.seed = derive_seed(adviser.tree.seed, run) if run else adviser.tree.seed
        self._player = _Player(model, advice, max_tokens, temperature, native_calls, stepwise)
        self._live = Tree(shared, ()).played_by(_Playing(player=self._player)).start(labels={"role": ROLE})
        self.episode, self._caller = self._live.episode, adviser.episode.id
        self.episode.id = f"{self._caller}/{len(adviser.helpers)}"
        self.episode.counted = self.episode.trained = False
        adviser.helpers.append(self._live)

    @property
    def done(self) -> bool:
        return self._live.done

    async def step(self, advice: str = "") -> None:
        """Plays one turn. This advice is shown for that turn alone, and is stored as its `note`."""
        self._player.note = advice
        await self._live.step()
        self._raise_if_failed()

    async def finish(self) -> Episode:
        """Plays to the end, and has the recipe's verifiers score the episode."""
        while not self.done:
            await self.step()
        await self._live.score()
        self._raise_if_failed()
        # Not earlier: an environment doesn't answer the plain text of an episode that has a caller.
        self.episode.labels["caller"] = self._caller
        return self.episode

    def _raise_if_failed(self) -> None:
        if self._live.failed:
            raise InfrastructureError(self.episode.labels["failure"])


@dataclass
class _Player:
    """The side model's end of the conversation."""

    model: SideModel
    advice: str
    max_tokens: int
    temperature: float
    native: bool
    """Whether it is given the tools' schemas, in place of the tool manager's instructions."""
    stepwise: bool
    note: str = ""
    messages: list[Message] = field(default_factory=list)

    async def step(self, live: LiveEpisode) -> None:
        try:
            action = await (self._ask(live) if self.messages else self._begin(live))
        except PromptTooLongError:
            if not live.episode.turns:
                raise
            return live.end(StopReason.LENGTH)  # Left out, an adviser could escape a low score by stalling it.
        turn = await live.write(_as_written(action, live), None if live.episode.turns else list(self.messages), ROLE)
        turn.note = self.note
        turn.signals |= zip(BILLED, action.usage or (), strict=False)
        manager = live.tree.tool_manager
        if action.cut_off and (action.calls or not turn.text.endswith(tuple(manager.stop_strings(live.specs)))):
            return live.end(StopReason.LENGTH)
        if not await live.call_tools(action.calls or (await self._reader(live)).parse(turn.speech, live.specs)):
            if not self.stepwise or manager.answer(turn.speech) is not None:
                return live.end()
            live.reply([{"role": "user", "content": "Go on."}])
        self.messages += _exchange(action, turn, manager, is_served=self.model.url is not None)

    async def _begin(self, live: LiveEpisode) -> Action:
        opening, manager = add_to_message(await live.opening(), "user", self.advice), live.tree.tool_manager
        self.native = bool(live.specs) and (manager.uses_template or (self.native and self.model.url is not None))
        if self.native:
            self.messages = _without(opening, manager.instructions(live.specs), manager.instructions({}))
            if action := await self._request(live):
                return action
            self.native = manager.uses_template
        self.messages = opening
        return await self._ask(live)

    async def _ask(self, live: LiveEpisode) -> Action:
        if (action := await self._request(live)) is None:
            raise InputError(f"the {self.model} takes no tools. Use the tag manager: agentic.tool_manager.name=tags")
        return action

    async def _request(self, live: LiveEpisode) -> Action | None:
        manager, messages = live.tree.tool_manager, self.messages
        if self.note and messages[-1]["role"] != "user":
            messages = [*messages, {"role": "user", "content": ""}]
        every_stop_counts = type(manager).ends_turn is ToolManager.ends_turn
        return await self.model.act(
            add_to_message(messages, "user", self.note),
            max_tokens=self.max_tokens,
            temperature=self.temperature,
            seed=derive_seed(live.tree.seed, len(live.episode.turns)),
            tools=[spec.as_openai() for spec in live.specs.values() if self.native],
            stop=tuple(manager.stop_strings(live.specs)) if every_stop_counts else (),
        )

    async def _reader(self, live: LiveEpisode) -> ToolManager:
        """A loaded model writes calls as its own chat template does, which need not be as the policy's."""
        manager = live.tree.tool_manager
        if self.native and self.model.url is None:
            manager, chat = manager.model_copy(), await asyncio.to_thread(_chat_of, self.model.path)
            try:
                manager.setup(live.specs, chat.render_call)
            except (ValueError, InputError) as error:
                raise InputError(f"the {self.model}: {error}") from None
        return manager


class _Playing(Agent):
    name = "frozen_actor"

    player: Any

    async def step(self, live: LiveEpisode) -> None:
        await self.player.step(live)


_chat_of = cache(Chat.load)


def _without(messages: Sequence[Message], instructions: str, instead: str) -> list[Message]:
    """The messages with other instructions in the system message."""
    if not instructions:
        return list(messages)
    texts = (str(message["content"]).replace(instructions, instead).strip() for message in messages)
    return [
        message | {"content": text} if message["role"] == "system" else message
        for message, text in zip(messages, texts, strict=True)
        if text or message["role"] != "system"
    ]


def _as_written(action: Action, live: LiveEpisode) -> str:
    """The turn as the policy would write it, so that verifiers and judges find calls through an API in its text."""
    manager, specs = live.tree.tool_manager, live.specs
    calls = [call for call in action.calls if call.name in specs and not call.error]
    if manager.uses_template:
        return "\n".join(filter(None, [action.text, *map(live._shared.chat.render_call, calls)]))
    return "\n".join(filter(None, [action.text, *(manager.write_call(call, specs[call.name]) for call in calls)]))


def _exchange(action: Action, turn: Turn, manager: ToolManager, is_served: bool) -> list[Message]:
    """The model's message and the environment's answer, in the form that the model called in."""
    reply = [{"role": "user", "content": turn.reply}] if isinstance(turn.reply, str) else turn.reply or []
    if action.message is None:
        # An API takes a tool's message only as the answer to one of its own calls.
        reply = [{"role": "user", "content": each["content"]} for each in reply] if is_served else reply
        return [{"role": "assistant", "content": turn.text}, *reply]
    ids = [call["id"] for call in action.message["tool_calls"]]
    # An environment may show other text than the results, and then the model must see only that.
    plain = manager.reply(turn.calls, turn.results) if len(turn.results) == len(ids) else None
    if turn.reply == plain or (isinstance(plain, str) and reply == [{"role": "user", "content": plain.strip()}]):
        texts = [result.text for result in turn.results]
    elif len(reply) == len(ids):
        texts = [message["content"] for message in reply]
    else:
        texts = ["\n".join(message["content"] for message in reply), *["(above)"] * (len(ids) - 1)]
    pairs = zip(ids, texts, strict=False)
    return [action.message, *({"role": "tool", "tool_call_id": id, "content": text} for id, text in pairs)]
