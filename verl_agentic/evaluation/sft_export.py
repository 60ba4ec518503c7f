"""Exports good episodes for verl's SFT trainer, in the tokens and masks that RL on the recipe would give them."""

import math
import shlex
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from sys import maxsize
from typing import Any

from verl_agentic.episode import Episode, Group, Message, Segment, StopReason, Task, Turn
from verl_agentic.errors import InputError, nearest
from verl_agentic.evaluation.diversity import most_diverse
from verl_agentic.evaluation.messages import as_written, calls_in, chat_messages
from verl_agentic.recipe.recipe import Recipe
from verl_agentic.rollout.chat import Chat
from verl_agentic.rollout.config import EnvironmentConfig
from verl_agentic.rollout.decisions import REJECTED
from verl_agentic.rollout.layout import changes_context
from verl_agentic.rollout.prompts import PromptRenderer, PromptSource
from verl_agentic.rollout.reasoning import Reasoning, opens_reasoning
from verl_agentic.rollout.task_tools import specs_by_name
from verl_agentic.rollout.tool_manager import Toolbox
from verl_agentic.rollout.transcript import TokenLimits, Transcript
from verl_agentic.runs.episodes import read_groups
from verl_agentic.runs.files import SFT_VERSION
from verl_agentic.runs.folder import RunFolder
from verl_agentic.side_models.model import SideModel
from verl_agentic.training.rows import episode_rows


@dataclass
class Retokenizer:
    """Puts any model's episode into one model's tokens, by the steps that a rollout takes."""

    chat: Chat
    toolbox: Toolbox
    rerender: bool

    def turns(self, episode: Episode) -> list[Turn] | None:
        """The episode's turns in this model's tokens. If they are in them already, they stay as they are.

        Returns None for another model's episode with a hidden hint, whose prompt without the hint exists only in that
        model's tokens.
        """
        if self._is_own(episode.turns[0]) and all(map(self._spells, episode.turns)):
            return episode.turns
        return None if changes_context(episode) else self._rewritten(episode.turns)

    def _shown(self, turn: Turn) -> Toolbox:
        """The tools that the model was told of in this turn."""
        if turn.offered_tools is None:
            return self.toolbox
        return self.toolbox.showing(specs_by_name(schema["function"] for schema in turn.offered_tools), self.chat)

    def _is_own(self, first: Turn) -> bool:
        """Whether this model's tokenizer and template give the very prompt that was stored."""
        own = PromptRenderer(self.chat).prompt(
            PromptSource(first.context or [], self._shown(first).schemas, first.note)
        )
        return first.prompt is not None and list(first.prompt.ids) == list(own.ids)

    def _spells(self, turn: Turn) -> bool:
        """Two tokenizers may agree on a prompt, and differ in what follows."""
        return self.chat.decode([token for segment in turn.action for token in segment.ids]).startswith(turn.text)

    def _rewritten(self, turns: Sequence[Turn]) -> list[Turn]:
        rewritten, prompts = Episode(""), PromptRenderer(self.chat)
        transcript = Transcript(self.chat, TokenLimits(maxsize, maxsize, maxsize))
        for index, old in enumerate(turns):
            shown = self._shown(old)
            transcript.stop_at(shown)
            source = self._source(old, turns[:index], transcript.ids, shown)
            prompt = prompts.prompt(source) if source else None
            turn = replace(old, prompt=prompt, action=[], observation=None, text="", predicted_positions=())
            prompts.show_note(rewritten, turn)
            transcript.begin(turn)
            if text := self._text(old, turns[:index] if old.context is None else [], transcript.ids, shown):
                transcript.add_action(turn, Segment("action", self.chat.encode_turn(text)))
            if not transcript.complete and not isinstance(old.reply, str):
                end = self.chat.end_id(after_calls=bool(old.calls) and shown.manager.uses_template)
                transcript.add_action(turn, Segment("action", [end]))
            if not old.action_tokens:  # Another model wrote it.
                turn.action = [replace(segment, kind="forced") for segment in turn.action]
            if old.reply is not None:
                transcript.add_reply(turn, old.reply)
            rewritten.turns.append(turn)
        return rewritten.turns

    def _text(self, old: Turn, earlier: Sequence[Turn], row: Sequence[int], shown: Toolbox) -> str:
        """The turn's own text, unless this model marks reasoning or writes calls in another way."""
        style, inside = self.chat.reasoning, opens_reasoning(self.chat.decode(row[-16:]))
        calls = old.calls if shown.manager.uses_template and shown.specs else []
        said = "".join(old.speech.split())
        if not style.channels and all("".join(self.chat.render_call(call).split()) in said for call in calls):
            calls = []
        theirs, reasons = Reasoning.of(old.text), old.speech != old.text
        opens_twice = inside and old.text.lstrip().startswith(style.opening)
        same_markers = theirs == style if reasons else not style.channels
        if same_markers and style.speech(old.text, inside) == old.speech and not opens_twice and not calls:
            return old.text
        reasoning = theirs.split(old.text, may_start_inside=True)[0].strip() if reasons else ""
        prose, tagged, _ = old.speech.partition("<tool_call>")  # In other syntaxes, its end is not known.
        content = (prose if tagged else "") if calls else old.speech
        return as_written(self.chat, row, earlier, reasoning, content.strip(), calls)

    def _source(self, turn: Turn, earlier: Sequence[Turn], row: Sequence[int], shown: Toolbox) -> PromptSource | None:
        """What the turn's new prompt says, or None if the turn extends the row so far."""
        if turn.context is None and not (self.rerender and isinstance(earlier[-1].reply, list)):
            return None
        messages = turn.context or Episode("", list(earlier)).messages()
        extends_row = turn.context is None and self.chat.spells(row, self.chat.render(messages, shown.schemas))
        return None if extends_row else PromptSource(messages, shown.schemas)


@dataclass
class SftExporter:
    """Collects good episodes, and counts why the others are left out."""

    chat: Chat
    environments: Mapping[str, EnvironmentConfig]
    min_reward: float | None = None
    """The least total reward. With none, an episode must be correct."""
    kept: list[tuple[Task, Episode]] = field(default_factory=list)
    """In the model's tokens. A helper has the reward of the episode that delegated to it."""
    left_out: Counter[str] = field(default_factory=Counter)
    _seen: set[Hashable] = field(default_factory=set)

    @property
    def episodes(self) -> int:
        return len(self.kept)

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """Read it once all episodes are chosen."""
        return [record for task, episode in self.kept for record in self._records(task, episode)]

    async def keep_diverse(self, count: int, embedder: SideModel) -> None:
        chosen = await most_diverse([episode for _, episode in self.kept], count, embedder)
        self.left_out += Counter({"too like the others": len(self.kept) - len(chosen)})
        self.kept = [self.kept[index] for index in chosen]

    async def add(self, groups: Sequence[Group]) -> None:
        for name in dict.fromkeys(group.task.environment for group in groups):
            if not (environment := self.environments.get(name)):
                raise InputError(f"the recipe has no environment '{name}'. {nearest(name, self.environments)}")
            toolbox = Toolbox(environment.tools, environment.tool_manager)
            try:
                await toolbox.setup(self.chat)  # Tools tell what they offer only once they have started.
                retokenizer = Retokenizer(self.chat, toolbox, rerender=environment.history == "rerender")
                for group in (group for group in groups if group.task.environment == name):
                    self._add_group(group, retokenizer)
            finally:
                await toolbox.teardown()

    def write(self, path: Path) -> None:
        import pyarrow
        import pyarrow.parquet

        partial = path.with_name(f".{path.name}.partial")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(self.rows), partial)
            partial.replace(path)
        except OSError as error:
            raise InputError(f"{path}: cannot be written: {error}") from None

    def training_command(self, recipe: Recipe, path: Path) -> str:
        """The shell command that trains on the rows, once they are written to `path`."""
        model, rows = recipe.config.actor_rollout_ref.model, self.rows
        settings = {
            "model.path": model.path,
            **({"model.tokenizer_path": model.tokenizer_path} if model.tokenizer_path else {}),
            "data.train_files": path.resolve(),
            "data.custom_cls.path": "pkg://verl_agentic.adapter.sft",
            "data.custom_cls.name": "EpisodeDataset",
            "data.max_length": max(len(row["input_ids"]) for row in rows),
            "data.train_batch_size": min(len(rows), 32),
            "checkpoint.save_contents": "[model,hf_model]",
            "trainer.default_local_dir": path.resolve().with_suffix(""),
            "trainer.logger": "[console]",
        }
        launch = "torchrun --standalone --nproc-per-node=1 -m verl.trainer.sft_trainer"
        if recipe.backend == "cpu":
            launch = "python -m verl_agentic.adapter.sft_cpu"
        return " \\\n    ".join([launch, *(shlex.quote(f"{key}={value}") for key, value in settings.items())])

    def _add_group(self, group: Group, retokenizer: Retokenizer) -> None:
        by_id = {episode.id: episode for episode in group.episodes}
        for episode in [*group.episodes, *group.failed]:
            scored = _scored_in_place_of(episode, by_id)
            if flaw := self._flaw(episode, scored):
                self.left_out[flaw] += 1
            elif (turns := retokenizer.turns(episode)) is None:
                self.left_out["with a hidden hint, in other tokens"] += 1
            else:
                turns = [replace(turn, action=list(map(_with_logprobs, turn.action))) for turn in turns]
                own = replace(episode, turns=turns)
                own.reward += scored.total_reward - own.total_reward
                self._add_episode(group.task, own)

    def _flaw(self, episode: Episode, scored: Episode) -> str | None:
        if REJECTED in episode.labels:
            return "rejected by a guard"
        if not {episode.stop, scored.stop} <= {StopReason.ANSWER, StopReason.ENVIRONMENT}:
            return "cut off or failed"
        if not math.isfinite(scored.accuracy + scored.total_reward):
            return "without a score"
        if self.min_reward is None and scored.accuracy < 1:
            return "not correct"
        if self.min_reward is not None and scored.total_reward < self.min_reward:
            return f"with a reward below {self.min_reward:g}"
        if not episode.action_tokens:
            return "without a sampled token"
        if any(result.status == "invalid" for turn in episode.turns for result in turn.results):
            return "with an invalid call"
        return None

    def _add_episode(self, task: Task, episode: Episode) -> None:
        if (key := tuple((row.ids.tobytes(), row.images) for row in episode_rows(episode))) in self._seen:
            self.left_out["repeated"] += 1
        else:
            self._seen.add(key)
            self.kept.append((task, episode))

    def _records(self, task: Task, episode: Episode) -> Iterator[dict[str, Any]]:
        for row in episode_rows(episode):
            if row.images:
                raise InputError(f"task {task.id} has images, which this file cannot hold. Use a supervised phase")
            messages = chat_messages(episode.turns[: row.turn[-1] + 1])
            yield {
                "version": SFT_VERSION,
                "task_id": task.id,
                "reward": episode.total_reward,
                "input_ids": row.ids.tolist(),
                "loss_mask": [0] * row.prompt_length + row.actions.astype(int).tolist(),
                "text": self.chat.decode(row.ids.tolist()),
                "messages": [{"role": each["role"], "content": self._content(each)} for each in messages],
            }

    def _content(self, message: Message) -> str:
        """Its text, with the calls of a task's earlier messages as the model would write them."""
        calls = (self.chat.render_call(call).strip() for call in calls_in(message))
        return "\n".join(filter(None, [message.get("content"), *calls]))


def read_episodes(path: Path) -> Iterator[Group]:
    """The groups of an episode file, or a run folder's training episodes."""
    files = [path]
    if path.is_dir():
        folder = RunFolder(path)
        folder.check_version()
        files = [folder.episode_file(step, validating=False) for step in folder.episode_steps(validating=False)]
    if not files:
        raise InputError(f"{path}: not a run folder with training episodes")
    return (group for file in files for group in read_groups(file))


def _scored_in_place_of(episode: Episode, by_id: Mapping[str, Episode]) -> Episode:
    """No verifier sees a helper, so it is as good as the episode that delegated to it."""
    while not episode.counted and (caller := by_id.get(episode.labels.get("caller", ""))):
        episode = caller
    return episode


def _with_logprobs(segment: Segment) -> Segment:
    """Rows carry log-probabilities, which a server's episodes lack and supervised training doesn't read."""
    return replace(segment, logprobs=[0.0] * len(segment.ids)) if segment.kind == "action" else segment
