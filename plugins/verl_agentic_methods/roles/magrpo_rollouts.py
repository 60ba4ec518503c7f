"""MAGRPO's team, and the tree of its joint actions."""

import asyncio
from dataclasses import replace
from itertools import product
from statistics import fmean
from typing import Literal

from pydantic import Field, PositiveInt

from verl_agentic import Agent, InputError, LiveEpisode, Setup, Strategy, Tree, add_to_message
from verl_agentic_methods._shared.checks import refuse_environments
from verl_agentic_methods.roles.workflow import CRASHED, verifier_crashed

PAPER = "arXiv 2508.04652"
MAX_LEAVES = 4096
NEEDS_TEAM = "it grows the joint actions of the agent 'magrpo'"
JointMode = Literal["aligned", "cross"]


class JointTeam(Agent):
    """Roles that answer at once, each blind to the others' responses of that round. Their answers are joined.

    The roles call no tools, and are never shown a reward. The paper has a model for each role, which
    `agentic.models={second: {}}` gives them. By default they share one, so their gradients can interfere.
    """

    name = "magrpo"
    paper = PAPER
    evidence = "code"

    roles: dict[str, str] = Field(
        {
            "first": "You and a partner each write half of the answer. Write the first half only.",
            "second": "You and a partner each write half of the answer. Write the second half only.",
        },
        min_length=1,
    )
    """Each role's name, and what is added to its system message."""
    num_turns: PositiveInt = 2
    """How many joint actions an episode has."""
    separator: str = "\n"
    """What stands between the roles' answers in the team's."""
    feedback: str = "The team's last answer:\n{answer}\n\nWrite your part again, and correct it if you can."
    """What each role is shown after the first joint action. `{answer}` stands for the team's last answer."""

    def role_names(self) -> set[str]:
        return set(self.roles)

    def check(self, setup: Setup) -> None:
        refuse_environments(setup, "its roles call no tools")
        if setup.max_turns < (turns := len(self.roles) * self.num_turns):
            raise ValueError(f"each response is a turn, so agentic.max_turns must be at least {turns}")

    async def step(self, live: LiveEpisode) -> None:
        live.offer(())
        rounds, index = divmod(len(live.episode.turns), len(self.roles))
        role, instruction = list(self.roles.items())[index]
        context = add_to_message(await live.opening(), "system", instruction)
        feedback = self.feedback.replace("{answer}", self._answer(live, rounds)) if rounds else ""
        await live.generate(add_to_message(context, "user", feedback), role, cut_off_ends=False)
        self.finish_round(live)

    def finish_round(self, live: LiveEpisode) -> None:
        """After a whole joint action, sets the team's answer, and ends the episode if it was the last."""
        rounds, waiting = divmod(len(live.episode.turns), len(self.roles))
        if not waiting and not live.done:
            live.episode.answer = self._answer(live, rounds)
            if rounds >= self.num_turns:
                live.end(answer=live.episode.answer)

    def _answer(self, live: LiveEpisode, rounds: int) -> str:
        turns = live.episode.turns[(rounds - 1) * len(self.roles) : rounds * len(self.roles)]
        return self.separator.join(live.tree.tool_manager.answer(turn.speech) or "" for turn in turns)


class JointTree(Strategy):
    """At every node each role samples `rollout.n` responses, and each joint action is scored and grown further.

    Set `joint_mode` on both this and the advantage. An episode is a path from the root to a leaf, with a turn for each
    response, and each response is trained once. A joint action's reward is that of its last turn, so `reward/mean` is a
    sum over joint actions. Validation plays the team once, without a tree.
    """

    name = "magrpo"
    paper = PAPER
    evidence = "code"

    joint_mode: JointMode = "aligned"
    """`aligned` joins the roles' j-th responses. `cross` takes every combination."""
    termination_threshold: float | None = None
    """A node whose joint actions have a higher mean reward is not grown further."""

    def check(self, setup: Setup) -> None:
        team = next((plugin for plugin in setup.plugins if isinstance(plugin, JointTeam)), None)
        if team is None:
            raise ValueError(NEEDS_TEAM)
        leaves = setup.group_size ** (team.num_turns * (len(team.roles) if self.joint_mode == "cross" else 1))
        if leaves > MAX_LEAVES:
            raise ValueError(f"a task would have {leaves} episodes. Lower actor_rollout_ref.rollout.n or num_turns")

    async def grow(self, tree: Tree, size: int) -> list[LiveEpisode]:
        if not isinstance(team := tree.agent, JointTeam):
            raise InputError(f"the {self} cannot run with the {team}: {NEEDS_TEAM}")
        root = tree.start()
        root.offer(())
        await root.opening()
        leaves = await tree.finish(await self._expand(root, team, size))
        for leaf in leaves:
            leaf.episode.reward = 0.0  # Its last joint action holds it already.
        return leaves

    async def _expand(self, node: LiveEpisode, team: JointTeam, size: int) -> list[LiveEpisode]:
        start, joints = len(node.episode.turns), await self._joint_actions(node, team, size)
        rewards = await asyncio.gather(*(joint.score() for joint in joints))
        for joint, reward in zip(joints, rewards, strict=True):
            if len(joint.episode.turns) > start:
                joint.episode.turns[-1].reward = reward
                joint.episode.turns[-1].signals |= {CRASHED: 1.0} if verifier_crashed(joint.episode) else {}
        scored = [reward for joint, reward in zip(joints, rewards, strict=True) if not joint.failed]
        if self.termination_threshold is not None and scored and fmean(scored) > self.termination_threshold:
            for joint in joints:
                joint.end(answer=joint.episode.answer)
        leaves = [joint for joint in joints if joint.done]
        subtrees = await asyncio.gather(*(self._expand(joint, team, size) for joint in joints if not joint.done))
        return [*leaves, *(leaf for subtree in subtrees for leaf in subtree)]

    async def _joint_actions(self, node: LiveEpisode, team: JointTeam, size: int) -> list[LiveEpisode]:
        """An episode for each joint action from this node. The node's own episode goes on as the first of them.

        `size` of them sample their responses. With `cross`, the others mix those responses, and train none.
        """
        start, roles = len(node.episode.turns), len(team.roles)
        combinations = product(range(size), repeat=roles) if self.joint_mode == "cross" else ()
        # A mix says, for each role, which sampled episode its response comes from.
        mixes = [mix for mix in combinations if len(set(mix)) > 1]
        forks = [node.fork() for _ in range(size - 1 + len(mixes))]
        for fork in forks:
            fork.episode.train_from = node.episode.tokens
        sampled, mixed = [node, *forks[: size - 1]], []
        for _ in range(roles):
            await asyncio.gather(*(live.step() for live in sampled))
        for live, mix in zip(forks[size - 1 :], mixes, strict=True):
            if all(len(sampled[j].episode.turns) == start + roles for j in mix):
                turns = (sampled[j].episode.turns[start + role] for role, j in enumerate(mix))
                live.episode.turns += [replace(turn, signals={}) for turn in turns]
                live.episode.train_from = live.episode.tokens
                team.finish_round(live)
                mixed.append(live)
        return sampled + mixed
