"""Reads each supervised phase's demonstrations before Ray starts, and so settles how long each phase is."""

import asyncio
import logging
import re
from array import array
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from verl_agentic.data.conversations import conversation_in, conversation_rows
from verl_agentic.data.files import task_files
from verl_agentic.data.row import Row
from verl_agentic.episode import Episode, Group, Segment, StopReason, Task, Turn
from verl_agentic.errors import InputError, nearest
from verl_agentic.evaluation.diversity import EMBEDDER, most_diverse
from verl_agentic.evaluation.sft_export import SftExporter, read_episodes
from verl_agentic.recipe.nested import as_list
from verl_agentic.recipe.phase_keys import PhaseKeys
from verl_agentic.recipe.phases import PHASES, schedule
from verl_agentic.recipe.recipe import Recipe, load_chat
from verl_agentic.rollout.chat import Chat
from verl_agentic.rollout.task_tools import toolbox_for
from verl_agentic.rollout.tool_manager import Toolbox
from verl_agentic.runs.files import SFT_VERSION, check_version
from verl_agentic.runs.folder import RunFolder
from verl_agentic.side_models.model import SideModel
from verl_agentic.supervised.conversations import ConversationWriter
from verl_agentic.training.demonstration import Demonstration
from verl_agentic.training.rows import episode_rows

logger = logging.getLogger("verl_agentic")

_EPISODE_LINE = re.compile(rb'\s*\{\s*"version":\s*\d+,\s*("step":\s*\d+,\s*)?"task":')

Example = tuple[Task, Episode]


def plan_phases(recipe: Recipe, chat: Chat | None = None) -> Recipe:
    """Makes the recipe's phases ready to train, if it has any. Raises InputError for a bad demonstration."""
    for keys, phase in zip(recipe.phases, recipe.phase_recipes, strict=True):
        if keys.demonstrations is not None:
            try:
                phase.train_tasks = asyncio.run(_Reader(phase, keys, chat or load_chat(phase.config)).read())
            except InputError as error:
                raise InputError(f"{PHASES}.{keys.name}.demonstrations: {error}") from None
    schedule(recipe)
    return recipe


class _Reader:
    """Reads one phase's files, and counts why demonstrations are left out."""

    def __init__(self, phase: Recipe, keys: PhaseKeys, chat: Chat) -> None:
        self._phase, self._keys, self._chat = phase, keys, chat
        self._exporter = SftExporter(chat, phase.environments, keys.min_reward)
        self._left_out: Counter[str] = self._exporter.left_out
        self._toolboxes: dict[str, Toolbox] = {}
        self._tools = AsyncExitStack()

    async def read(self) -> list[Demonstration]:
        async with self._tools:
            examples = [each for file in as_list(self._keys.demonstrations) for each in await self._read(Path(file))]
        held_out = _questions(self._phase.val_tasks) - _questions(self._phase.train_tasks)
        examples = [(task, episode) for task, episode in examples if self._is_usable(task, episode, held_out)]
        left_out = ", ".join(f"{count} {flaw}" for flaw, count in self._left_out.most_common())
        if not examples:
            raise InputError(
                f"there is nothing to imitate. Left out: {left_out}" if left_out else "the files are empty"
            )
        if left_out:
            logger.warning(
                "The phase '%s' has %d demonstrations. Left out: %s.", self._keys.name, len(examples), left_out
            )
        if count := self._keys.diverse:
            embedder = SideModel(path=self._keys.embedder or EMBEDDER)
            examples = [
                examples[index] for index in await most_diverse([each for _, each in examples], count, embedder)
            ]
        # One environment, as the weights of several would repeat some demonstrations and skip others.
        first = next(iter(self._phase.environments))
        return [
            Demonstration(f"{self._keys.name}/{number}", task.prompt, episode.answer, first, episode=_compact(episode))
            for number, (task, episode) in enumerate(examples, 1)
        ]

    async def _read(self, path: Path) -> list[Example]:
        files = [path] if RunFolder(path).manifest.is_file() else task_files(path)
        examples: list[Example] = []
        for file in files:
            if file.is_dir() or _holds_episodes(file):
                before = len(self._exporter.kept)
                await self._exporter.add([self._in_own_environment(group) for group in read_episodes(file)])
                examples += self._exporter.kept[before:]
            else:
                columns = next(iter(self._phase.environments.values())).columns
                examples += [await self._from_row(row) for row in conversation_rows(file, columns)]
        return examples

    def _in_own_environment(self, group: Group) -> Group:
        (name, *others) = self._phase.environments
        return group if others else replace(group, task=replace(group.task, environment=name))

    async def _from_row(self, row: Row) -> Example:
        if {"version", "input_ids", "loss_mask", "text"} <= row.values.keys():
            return self._from_exported(row)
        name = self._environment_of(row)
        environment = self._phase.environments[name]
        conversation = conversation_in(row, environment.columns)
        task = Task(str(row.place.row), conversation.messages[: conversation.given], extra=conversation.columns)
        toolbox = await self._toolbox(name)
        try:
            writer = ConversationWriter(self._chat, environment, toolbox_for(task, toolbox, self._chat))
            return task, writer.write(conversation)
        except InputError as error:
            raise row.place.error(error) from None

    def _from_exported(self, row: Row) -> Example:
        """A row of `export-sft`, which has its tokens and its mask."""
        values = row.values
        check_version(values, SFT_VERSION, row.place)
        if self._chat.decode(values["input_ids"]) != values["text"]:
            raise row.place.error("it was exported for a model with another tokenizer. Name the episode files instead")
        prompt, *runs = _runs(values["input_ids"], values["loss_mask"])
        turn = Turn(prompt=replace(prompt, kind="prompt"), action=runs, text=self._chat.decode(runs[-1].ids))
        asked = next(index for index, message in enumerate(values["messages"]) if message["role"] == "user")
        return Task(values["task_id"], values["messages"][: asked + 1]), Episode("0", [turn], stop=StopReason.ANSWER)

    def _environment_of(self, row: Row) -> str:
        known = list(self._phase.environments)
        if (name := known[0] if len(known) == 1 else str(row.values.get("environment"))) not in known:
            cause = "the recipe has several environments, so each row must name its own in a column `environment`."
            raise row.place.error(f"{cause} {nearest(name, known)}")
        return name

    async def _toolbox(self, name: str) -> Toolbox:
        if name not in self._toolboxes:
            environment = self._phase.environments[name]
            self._toolboxes[name] = toolbox = Toolbox(environment.tools, environment.tool_manager)
            self._tools.push_async_callback(toolbox.teardown)
            await toolbox.setup(self._chat)  # Tools tell what they offer only once they have started.
        return self._toolboxes[name]

    def _is_usable(self, task: Task, episode: Episode, held_out: set[str]) -> bool:
        """None is ever cut, as the end of an episode is what teaches the model to stop."""
        data, longest = self._phase.config.data, self._phase.rollout.max_context_tokens
        rows = list(episode_rows(replace(episode, replayed=True)))
        flaw = None
        if _questions([task]) & held_out:
            flaw = "on held-out tasks"
        elif len(episode.turns[0].prompt.ids if episode.turns[0].prompt else ()) > data.max_prompt_length:
            flaw = f"with a prompt longer than data.max_prompt_length={data.max_prompt_length}"
        elif any(len(row.ids) > longest for row in rows):
            flaw = f"longer than the {longest} tokens of data.max_prompt_length and data.max_response_length"
        if flaw and "longer" in flaw and not data.filter_overlong_prompts:
            raise InputError(f"the demonstration of task {task.id} is one {flaw}")
        self._left_out.update([flaw] if flaw else [])
        return not flaw


def _holds_episodes(file: Path) -> bool:
    with suppress(OSError), file.open("rb") as opened:  # The reader of conversations reports it.
        return bool(_EPISODE_LINE.match(opened.read(256)))
    return False


def _questions(tasks: Any) -> set[str]:
    """What the users ask, without the system's messages, which differ between a task and its demonstration."""
    asked = ([message["content"] for message in task.prompt if message["role"] == "user"] for task in tasks)
    return {" ".join(" ".join(own).split()) for own in asked if own}


def _runs(ids: list[int], mask: list[int]) -> Iterator[Segment]:
    starts = [index for index in range(len(ids)) if not index or mask[index] != mask[index - 1]]
    for start, end in zip(starts, [*starts[1:], len(ids)], strict=True):
        yield Segment("action" if mask[start] else "forced", ids[start:end])


def _compact(episode: Episode) -> Episode:
    """All of it is trained, whatever its strategy masked. Arrays take a sixth of the memory of lists."""

    def small(segment: Segment | None) -> Any:
        return segment and replace(segment, ids=array("i", segment.ids), logprobs=(), entropies=())

    def changes(turn: Turn) -> Mapping[str, Any]:
        prompt = small(turn.trained_prompt or turn.prompt)
        own = {"prompt": prompt, "action": list(map(small, turn.action)), "observation": small(turn.observation)}
        return own | {"trained_prompt": None, "predicted_positions": ()}

    turns = [replace(turn, **changes(turn)) for turn in episode.turns]
    return replace(episode, turns=turns, parent=None, trained=True, train_from=0, arrays={}, replayed=True)
