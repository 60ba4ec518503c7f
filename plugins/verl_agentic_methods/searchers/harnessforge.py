import json
import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any, ClassVar, TypedDict

from pydantic import Field, NonNegativeInt, PositiveInt

from verl_agentic import Context, Episode, Group, InputError, Searcher, Settings, State, Task, Trials, run_sync
from verl_agentic_methods._shared.parameters import ChatModel
from verl_agentic_methods._shared.teacher import ask
from verl_agentic_methods._shared.text import extract_code
from verl_agentic_methods.searchers._reflection import check_prompts, report_of

DIAGNOSE = """An agent runs with these settings:
{settings}

Its measures: {measures}

Some of its episodes:

{episodes}

Settings that did well earlier:
{archive}

Say whether its failures come from planning, action, memory, its limits or an interface, and write a short brief on \
how to repair the settings."""
DESIGN = """An agent runs with these settings:
{settings}

A brief on how to repair them:
{brief}

Write better settings. Reply with a JSON object alone, with some or all of the same keys."""
REPAIR = "{request}\n\nYour last reply was:\n{reply}\n\nIt cannot run: {error}"
QUALITIES, COSTS = ("score", "accuracy", "valid"), ("tokens", "calls")
_ARCHIVED, _SHOWN = 8, 3


class Harness(TypedDict):
    overrides: dict[str, Any]
    measures: dict[str, float]
    episodes: list[str]
    """Reports of some of its latest failures and successes."""


class HarnessForge(Searcher):
    """Improves the settings around the policy and the policy's weights in turn. A step is one round.

    The designer diagnoses a surviving harness and writes new ones. Those that pass the recipe's checks, after up to
    `repairs` tries, share the step's episodes with the survivors, on the same tasks. The better half survives, by
    Pareto fronts over reward, accuracy, valid episodes, tokens and calls, and the best by reward is adopted. The loss
    gets the survivors' successful and valid episodes, each with its own harness's prompt.

    In the paper a harness is code, and each survivor has weights of its own. Here it is values for `keys`, so no code
    that a model wrote is run, and all harnesses share the one policy.
    """

    name = "harnessforge"
    paper = "arXiv 2606.01779"
    evidence = "code"
    needs_loss: ClassVar[bool] = True

    designer: ChatModel
    """The model that writes harnesses. If it is down, the run stops and can be resumed."""
    keys: list[str] = Field(["system_prompt", "max_turns", "max_turn_tokens"], min_length=1)
    """What it may set, by keys under `agentic`, such as `agent.PARAMETER`."""
    candidates: int = Field(4, ge=2)
    """New harnesses in a round."""
    repairs: NonNegativeInt = 3
    max_tokens: PositiveInt = 1024
    """The most tokens of the designer's reply."""

    def check_settings(self, settings: Settings, tasks: Sequence[Task]) -> None:
        check_prompts(settings, tasks, [key for key in self.keys if key == "system_prompt"])
        try:
            json.dumps([settings[key] for key in self.keys])
        except TypeError:
            raise ValueError("`keys` may name only text, numbers, and lists and mappings of those") from None
        if settings.budget < 2 * self.candidates:
            raise ValueError(f"a step plays {settings.budget} tasks, too few for {2 * self.candidates} harnesses")

    def search(self, state: State, trials: Trials, context: Context) -> list[Group]:
        parents: list[Harness] = state.get("_survivors", [])
        pool = [parent["overrides"] for parent in parents] or [{}]
        for overrides in run_sync(self._design(parents, state.get("_archive", []), trials.settings, context)):
            if overrides is not None and overrides not in pool:
                pool.append(overrides)
        tasks = trials.draw(trials.left // len(pool))
        played = [trials.play(tasks, overrides) for overrides in pool]
        measured = [(_harness(overrides, groups), groups) for overrides, groups in zip(pool, played, strict=True)]
        if not (measured := [pair for pair in measured if pair[0]["measures"]]):
            return []
        kept = [measured[index] for index in survivors([harness["measures"] for harness, _ in measured])]
        state["_survivors"], trials.adopted = [harness for harness, _ in kept], kept[0][0]["overrides"]
        summaries = [f"{json.dumps(each['overrides'])}: {_shown(each['measures'])}" for each in state["_survivors"]]
        state["_archive"] = [*summaries, *state.get("_archive", [])][:_ARCHIVED]
        context.metrics.update({"search/candidates": len(pool), "search/best_score": kept[0][0]["measures"]["score"]})
        return [Group(group.task, _successes(group)) for _, groups in kept for group in groups]

    async def _design(
        self, parents: Sequence[Harness], archive: Sequence[str], settings: Settings, context: Context
    ) -> list[dict[str, Any] | None]:
        designed, briefs = [], dict[int, str]()
        for index in range(self.candidates if parents else 0):
            parent = parents[place := index % len(parents)]
            values = json.dumps({key: settings[key] for key in self.keys} | parent["overrides"], ensure_ascii=False)
            if place not in briefs:
                shown = {"episodes": "\n\n".join(parent["episodes"]), "archive": "\n".join(archive)}
                diagnosis = DIAGNOSE.format(settings=values, measures=_shown(parent["measures"]), **shown)
                briefs[place] = await ask(self.designer, diagnosis, self.max_tokens)
            request = DESIGN.format(settings=values, brief=briefs[place])
            designed.append(await self._write(request, parent, settings, context.rng(index).getrandbits(30)))
        return designed

    async def _write(self, request: str, parent: Harness, settings: Settings, seed: int) -> dict[str, Any] | None:
        """A harness that can run, or None."""
        asking = request
        for attempt in range(1 + self.repairs):
            reply = await ask(self.designer, asking, self.max_tokens, 1.0, seed + attempt)
            try:
                values = json.loads(extract_code(reply))
                if not isinstance(values, dict) or values.keys() - set(self.keys):
                    raise ValueError(f"it must be a JSON object with no other keys than {', '.join(self.keys)}")
                settings.check(values := parent["overrides"] | values)
            except (ValueError, InputError, RecursionError) as error:
                asking = REPAIR.format(request=request, reply=reply, error=error)
            else:
                return {key: value for key, value in values.items() if value != settings[key]}
        return None


def survivors(measures: Sequence[dict[str, float]]) -> list[int]:
    """The places of the better half, and of at least two: front by front, and in a front by the higher score."""
    points = [[*(each[name] for name in QUALITIES), *(-each[name] for name in COSTS)] for each in measures]

    def beats(one: int, other: int) -> bool:
        return points[one] != points[other] and all(a >= b for a, b in zip(points[one], points[other], strict=True))

    left, ranked = list(range(len(points))), list[int]()
    while left:
        front = [index for index in left if not any(beats(other, index) for other in left)]
        ranked += sorted(front, key=lambda index: -measures[index]["score"])
        left = [index for index in left if index not in front]
    return ranked[: max(2, math.ceil(len(ranked) / 2))]


def _harness(overrides: dict[str, Any], groups: Sequence[Group]) -> Harness:
    played = [(episode, group.task) for group in groups for episode in group.counted]
    rows = [(each.total_reward, each.accuracy, _is_valid(each), each.tokens, each.tool_calls) for each, _ in played]
    measures = dict(zip(QUALITIES + COSTS, map(fmean, zip(*rows, strict=True)), strict=False))
    failures, successes = ([pair for pair in played if (pair[0].accuracy > 0) == won] for won in (False, True))
    reports = [report_of(*pair) for pair in (*failures[:_SHOWN], *successes[:1])]
    return Harness(overrides=overrides, measures=measures, episodes=reports)


def _successes(group: Group) -> list[Episode]:
    """With the episodes that they delegated to."""
    won = {each.id for each in group.counted if each.accuracy > 0 and _is_valid(each)}
    return [each for each in group.episodes if each.id.partition("/")[0] in won]


def _is_valid(episode: Episode) -> bool:
    invalid = any(result.status == "invalid" for turn in episode.turns for result in turn.results)
    return not invalid and not (episode.stop and episode.stop.cut_off)


def _shown(measures: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.3g}" for name, value in measures.items())
