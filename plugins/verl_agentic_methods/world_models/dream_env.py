import asyncio
import heapq
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import count
from statistics import fmean, pvariance
from typing import Self

from pydantic import FilePath, NonNegativeInt, PositiveInt

from verl_agentic import (
    Agent,
    Call,
    CallError,
    Context,
    Environment,
    EnvironmentBuilder,
    Episode,
    Group,
    InfrastructureError,
    Observation,
    Result,
    Selector,
    Setup,
    State,
    Task,
    Turn,
    run_sync,
)
from verl_agentic_methods._shared.arguments import read_json_at
from verl_agentic_methods._shared.call_text import call_text
from verl_agentic_methods._shared.parameters import ChatModel, Rate
from verl_agentic_methods._shared.tasks import last_user_message, question_of
from verl_agentic_methods._shared.text import as_text, shortened
from verl_agentic_methods.basic.tools import Tools
from verl_agentic_methods.world_models._model import Trace, Transition, WorldModel, said, text_of
from verl_agentic_methods.world_models.rows import read_traces

PAPER = "arXiv 2511.03773"
STORE, TASKS, IS_REAL = "transitions", "_tasks", "is_real"
"""The state's keys: dreamt transitions, new tasks that wait for a step, and whether the next step is real."""
VARIANT = (
    "An agent sometimes solves this task, and sometimes fails:\n{task}\n\nWrite a harder variant, which the same tools "
    "can solve. Reply with JSON that has the same keys."
)
NEW = "dream_env/new_tasks"
_STORED_CHARS = 1000


class DreamEnv(WorldModel, EnvironmentBuilder):
    """A world model answers the calls in training. Validation is real.

    The policy gets the real tools' descriptions and first observation. The model sees the task, the calls so far and
    the nearest stored transitions, by shared words. It predicts the result, and says whether the episode is over, which
    pays 1 on success. A verifier's calls are dreamt too. Plain text goes to `inner`, such as a simulated user, unless
    that is a game with rewards of its own. The policy may learn to fool the model, so compare `dream_env/reward` with
    validation.

    A merely prompted model trains a much worse agent: `python -m verl_agentic_methods.world_models.rows` writes rows to
    fine-tune one on, without rationales. DynaWeb (arXiv 2601.22149) is `k: 0` with 5 turns and the loss `verl.gspo`.
    Its expert episodes, and WebEvolver's retraining of the model during a run, are left out.
    """

    name = "dream_env"
    paper = PAPER
    evidence = "abstract"

    inner: EnvironmentBuilder = Tools()
    """The real environment."""
    judges: bool = True
    """Whether the model ends episodes and pays. Without it only the verifiers do, as suits a search tool."""
    k: NonNegativeInt = 3
    """How many stored transitions it is shown."""
    episode_files: list[FilePath] = []  # noqa: RUF012
    """Real episodes, whose transitions the store starts with."""
    capacity: NonNegativeInt = 1024
    """How many of training's latest transitions are stored beside them."""
    real_from_step: PositiveInt | None = None
    """The step from which training is real too."""

    @property
    def gives_rewards(self) -> bool:  # type: ignore[override]
        """The dream's own cannot score validation."""
        return self.inner.gives_rewards

    def gives(self) -> set[str]:
        return {STORE}

    def check(self, setup: Setup) -> None:
        super().check(setup)
        _ = self._real
        for plugin in setup.plugins:
            if isinstance(plugin, Agent) and plugin.name in ("own_agent", "verl"):
                raise ValueError(f"the {plugin} may run its calls itself, and they would be real")

    def build(self, tools: Environment, task: Task, seed: int) -> Environment:
        real = self.inner.build(tools, task, seed)
        return _Dream(real, self, task) if self._dreams(tools.context) else real

    def after_step(self, state: State, groups: Sequence[Group], context: Context) -> None:
        episodes = [episode for group in groups for episode in group.episodes]
        if self.k and self.capacity:
            new = (each for episode in episodes for each in _to_store(Trace.of(episode.turns)))
            state[STORE] = list(dict.fromkeys([*state.get(STORE, ()), *new]))[-self.capacity :]
        state[IS_REAL] = not self._dreams(replace(context, step=context.step + 1))
        if self._dreams(context) and (counted := [episode for episode in episodes if episode.counted]):
            context.metrics["dream_env/reward"] = fmean(sum(turn.reward for turn in each.turns) for each in counted)

    def _dreams(self, context: Context) -> bool:
        return not context.validating and (self.real_from_step is None or context.step < self.real_from_step)

    def _nearest(self, observation: str, call: Call, context: Context) -> list[Transition]:
        wanted = _words(shortened(observation, _STORED_CHARS), shortened(call_text(call), _STORED_CHARS))

        def likeness(transition: Transition) -> float:
            words = _words(*transition[:2])
            return len(wanted & words) / max(len(wanted | words), 1)

        # A real one comes first among equals.
        return heapq.nlargest(self.k, dict.fromkeys([*self._real, *context.state(self).get(STORE, ())]), key=likeness)

    @cached_property
    def _real(self) -> list[Transition]:
        return list(dict.fromkeys(each for trace, _ in read_traces(self.episode_files) for each in _to_store(trace)))


class _Dream(Environment):
    _offered: list[str] | None = None
    """The tools that the environment brings, if it does."""

    def __init__(self, inner: Environment, world: DreamEnv, task: Task) -> None:
        super().__init__(inner)
        self._world, self._trace, self._lock, self._is_over = world, Trace(question_of(task)), asyncio.Lock(), False

    async def open(self) -> Observation:
        first = await self.inner.open()
        text = first.reply if isinstance(first.reply, str) else last_user_message(first.reply or ())
        self._trace.opening = "\n\n".join(filter(None, [self._trace.opening, text]))
        self._offered = [spec.name for spec in first.tools] or None
        return replace(first, state=None)  # No later state has a key, and a kept one would make all turns alike.

    async def step(self, turn: Turn) -> Observation | None:
        self._is_over = False
        if turn.calls:
            return await self.inner.step_with(self._answer, turn, self._offered)
        if self._world.inner.gives_rewards:  # A game, whose moves are plain text.
            result = await self._answer(said(turn))
            return Observation([{"role": "user", "content": result.text}], result.reward, result.done)
        if (observation := await self.inner.step(turn)) and observation.reply:
            self._trace.steps.append((call_text(said(turn)), text_of(observation.reply)))
        return observation and replace(observation, state=None)

    async def call(self, call: Call) -> Result:
        self._is_over = False
        return await self._answer(call)

    def fork(self, episode: Episode) -> Self:
        other = super().fork(episode)
        other._trace, other._lock = Trace(self._trace.opening, Trace.of(episode.turns).steps), asyncio.Lock()
        return other

    async def _answer(self, call: Call) -> Result:
        async with self._lock:  # Each call of a turn sees the one before it, and only one can be paid.
            if self._is_over:
                return Result("Error: the episode has ended.", "invalid")
            examples = self._world._nearest(self._trace.observation, call, self.context)
            result = await self._world._predict(self._trace, call, examples=examples, judges=self._world.judges)
            self._is_over = result.done
            return result


class DreamTasks(Selector):
    """Has a model write harder variants of the tasks whose rewards vary most, for the next dreamt step.

    A variant keeps its seed's other columns. It is played once, and never once training is real.
    """

    name = "dream_env"
    paper = PAPER
    evidence = "abstract"

    model: ChatModel
    """The model that writes them."""
    synthetic_share: Rate = 0.25
    """The most that they make up of a step."""
    max_tokens: PositiveInt = 256
    """The most in its reply."""

    def needs(self) -> set[str]:
        return {STORE}

    def pick(self, tasks: Iterator[Task], context: Context) -> Iterator[Task]:
        state, metrics, made = context.state(self), context.metrics, 0
        used = int(metrics.setdefault(NEW, 0))  # A step that refills comes here again.
        waiting = [] if state.get(IS_REAL) else state.get(TASKS, [])[used:]
        for picked in count(1):
            if made < len(waiting) and made + 1 <= self.synthetic_share * picked:
                made, metrics[NEW] = made + 1, used + made + 1
                yield waiting[made - 1]
            elif task := next(tasks, None):
                yield task
            else:
                return

    def after_step(self, state: State, groups: Sequence[Group], context: Context) -> None:
        spreads = [(pvariance([each.total_reward for each in group.counted] or [0]), group.task) for group in groups]
        best = heapq.nlargest(int(self.synthetic_share * len(groups)), spreads, key=lambda pair: pair[0])
        seeds = [task for spread, task in best if spread > 0 and question_of(task)]
        state[TASKS] = [task for task in run_sync(self._variants(seeds, context)) if task] if seeds else []

    def check(self, setup: Setup) -> None:
        if 0 < self.synthetic_share * setup.tasks_per_step < 1:
            raise ValueError("`synthetic_share` of data.train_batch_size is less than one task")

    async def _variants(self, seeds: Sequence[Task], context: Context) -> list[Task | None]:
        return await asyncio.gather(*(self._variant(seed, index, context) for index, seed in enumerate(seeds)))

    async def _variant(self, seed: Task, index: int, context: Context) -> Task | None:
        """None if the model fails, which costs only that variant."""
        given = {"task": question_of(seed)} | ({} if seed.answer is None else {"answer": seed.answer})
        messages = [{"role": "user", "content": VARIANT.format(task=as_text(given))}]
        with suppress(InfrastructureError, CallError):
            number = context.rng(seed.id, index).getrandbits(31)
            reply = await self.model.chat(messages, max_tokens=self.max_tokens, temperature=1, seed=number)
            made, _ = read_json_at(reply, max(reply.find("{"), 0))
            if isinstance(made, dict) and all(
                type(made.get(key)) is type(given[key]) and made[key] != "" for key in given
            ):
                last = max(place for place, message in enumerate(seed.prompt) if message["role"] == "user")
                prompt = [*seed.prompt[:last], {"role": "user", "content": made["task"]}, *seed.prompt[last + 1 :]]
                name = f"{seed.id.partition('~')[0]}~{context.step}.{index}"
                return replace(seed, id=name, prompt=prompt, answer=made["answer"] if "answer" in given else None)
        return None


def _to_store(trace: Trace) -> list[Transition]:
    return [tuple(shortened(text, _STORED_CHARS) for text in each) for each in trace.transitions()]  # type: ignore[misc]


@lru_cache(maxsize=1 << 14)
def _words(observation: str, call: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", f"{observation} {call}".lower()))
