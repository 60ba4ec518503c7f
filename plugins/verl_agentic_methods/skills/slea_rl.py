from collections.abc import Sequence
from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from verl_agentic import Context, Episode, Group, Message, SideModel, State, Tree
from verl_agentic_methods._shared.tasks import last_user_message
from verl_agentic_methods._shared.teacher import consult
from verl_agentic_methods.skills._bank import Bank, Skill
from verl_agentic_methods.skills._guide import SkillGuide, listed
from verl_agentic_methods.skills._lessons import WARNINGS, by_model, by_rules
from verl_agentic_methods.skills._retriever import alike, words

EPISODES_READ = 5
NEW_STRATEGIES, NEW_WARNINGS = 10, 5
ALIKE = 0.85
CLUSTERS_KEPT = 100


class SleaLibrary(SkillGuide):
    """Shows each turn the strategies and warnings that fit its observation. A step's best and worst episodes add more.

    The label `lessons` lists their ids for each turn.
    """

    name = "slea_rl"
    paper = "github.com/kingofspace0wzz/slea-rl"
    evidence = "code"

    extractor: SideModel | None = None
    """Writes the lessons. Without it, rules describe the episode's calls."""
    retrieval_mode: Literal["similarity", "clustered", "score"] = "similarity"
    """`clustered` reuses what a like observation got in an earlier step, and `score` ignores the observation."""
    top_k_golden: NonNegativeInt = 2
    """How many strategies are shown."""
    top_k_warning: NonNegativeInt = 1
    """How many warnings are shown."""
    golden_capacity: PositiveInt = 100
    """The most strategies of each level: principle, method and example."""
    warning_capacity: PositiveInt = 50
    """The most warnings of each level: mistake, pattern and diagnostic."""
    warmup_steps: NonNegativeInt = 5
    """Nothing is shown before this step."""
    min_library_size: NonNegativeInt = 10
    """Nor while there are fewer lessons than this."""
    success_threshold: float = 0.5
    """The least accuracy of an episode that gives strategies. The others give warnings."""

    async def guide(self, messages: list[Message], episode: Episode, tree: Tree) -> list[Message]:
        episode.labels["lessons"] = [await self._look_up(last_user_message(messages), tree)]
        return messages

    async def note(self, episode: Episode, tree: Tree) -> str:
        turns, earlier = len(episode.turns), episode.labels["lessons"]
        found = await self._look_up(_observation(episode, turns), tree) if turns else earlier[0]
        episode.labels["lessons"] = [*earlier[:turns], found]
        lessons = self.snapshot(tree.context).known(found)
        return listed({"What has worked": _zone(lessons, warnings=False), "Warnings": _zone(lessons, warnings=True)})

    def after_step(self, state: State, groups: Sequence[Group], context: Context) -> None:
        bank = self.writable(state)
        ranked = [(group.task, episode) for group in groups for episode in group.counted]
        ranked.sort(key=lambda pair: (pair[1].accuracy, pair[1].total_reward))
        for succeeded, enough in [(True, NEW_STRATEGIES), (False, NEW_WARNINGS)]:
            side = [pair for pair in ranked if (pair[1].accuracy >= self.success_threshold) == succeeded]
            for task, episode in (side[::-1] if succeeded else side)[:EPISODES_READ]:
                if enough <= 0:
                    break
                if self.extractor:
                    lessons = consult(self, by_model(self.extractor, episode, succeeded, self.max_tokens), context)
                else:
                    lessons = by_rules(task, episode, succeeded)
                score = episode.accuracy if succeeded else 1 - episode.accuracy
                for level, text in (lessons or {}).items():
                    enough -= self._admit(bank, text, level, self.type_of(task), score)
        if self.retrieval_mode == "clustered":
            self._remember_lookups(bank, groups)
        context.metrics["slea_rl/lessons"] = len(bank.skills)

    async def _look_up(self, observation: str, tree: Tree) -> list[str]:
        bank, task_type = self.snapshot(tree.context), self.type_of(tree.task)
        if tree.context.step < self.warmup_steps or len(bank.skills) < self.min_library_size:
            return []
        if self.retrieval_mode == "clustered" and (remembered := _cluster(bank, task_type, observation)):
            return list(remembered)
        own, found = [skill for skill in bank.skills.values() if skill["task_type"] in (task_type, None)], []
        for warnings, count in [(False, self.top_k_golden), (True, self.top_k_warning)]:
            if self.retrieval_mode == "score":
                found += sorted(_zone(own, warnings), key=_score, reverse=True)[:count]
            else:
                found += await self.retriever.nearest(observation, _zone(own, warnings), count)
        return [lesson["id"] for lesson in found]

    def _admit(self, bank: Bank, text: str, level: str, task_type: str, score: float) -> bool:
        zone = _zone([*bank.skills.values()], level in WARNINGS)
        for other in zone:
            if other["task_type"] in (task_type, None) and _repeats(text, other["text"]):
                other["stats"]["score"] = max(_score(other), score)
                return False
        peers = [other for other in zone if other["kind"] == level]
        if len(peers) >= (self.warning_capacity if level in WARNINGS else self.golden_capacity):
            if score <= _score(worst := min(peers, key=_score)):
                return False
            bank.remove(worst["id"])
        return bank.learn(text, task_type, level, score=score) is not None

    def _remember_lookups(self, bank: Bank, groups: Sequence[Group]) -> None:
        """A cluster that has lost a lesson is forgotten, so that its next observation looks afresh."""
        clusters = bank.state.setdefault("clusters", [])
        clusters[:] = [cluster for cluster in clusters if set(cluster[2]) <= bank.skills.keys()]
        for task_type, episode in ((self.type_of(group.task), each) for group in groups for each in group.counted):
            for turn, found in enumerate(episode.labels.get("lessons", [])[: len(episode.turns)]):
                seen, usable = _observation(episode, turn), found and set(found) <= bank.skills.keys()
                if usable and len(clusters) < CLUSTERS_KEPT and not _cluster(bank, task_type, seen):
                    clusters.append([task_type, seen[:300], list(found)])


def _observation(episode: Episode, turn: int) -> str:
    if turn == 0:
        return last_user_message(episode.turns[0].context or [])
    before = episode.turns[turn - 1]
    reply = last_user_message(before.reply) if isinstance(before.reply, list) else before.reply
    return "\n".join(result.text for result in before.results) or reply or before.speech


def _cluster(bank: Bank, task_type: str, observation: str) -> Sequence[str]:
    clusters = (cluster for cluster in bank.state.get("clusters", ()) if cluster[0] == task_type)
    return next((lessons for _, first, lessons in clusters if alike(observation[:300], first, ALIKE)), ())


def _zone(lessons: Sequence[Skill], warnings: bool) -> list[Skill]:
    return [lesson for lesson in lessons if (lesson["kind"] in WARNINGS) == warnings]


def _score(lesson: Skill) -> float:
    return lesson["stats"].get("score", 1.0)


def _repeats(text: str, other: str) -> bool:
    own, others = set(words(text)), set(words(other))
    return len(own & others) > ALIKE * len(own | others) or alike(text.lower()[:300], other.lower()[:300], ALIKE + 1e-9)
