"""MAGRPO's advantage and loss. Its team and its tree are in `magrpo_rollouts.py`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import Field

from verl_agentic import Advantage, Array, Context, Episode, Group, Loss, LossBatch, Setup, Turn, standardize
from verl_agentic_methods.roles.magrpo_rollouts import PAPER, JointMode, JointTree
from verl_agentic_methods.roles.workflow import CRASHED

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(eq=False)
class _JointAction:
    """A joint action, and the node that follows it. The root has no action."""

    responses: tuple[object, ...] = ()
    reward: float = 0.0
    children: dict[object, _JointAction] = field(default_factory=dict)
    advantages: list[float] = field(default_factory=list)
    """One for each response."""

    def value(self, discount: float) -> float:
        return self.reward + discount * fmean([child.value(discount) for child in self.children.values()] or [0])


def _joint_actions(episode: Episode) -> list[list[Turn]]:
    """The episode's turns by joint action. A new one starts whenever the first role speaks."""
    actions: list[list[Turn]] = []
    for turn in episode.turns:
        if turn.role == episode.turns[0].role:
            actions.append([])
        actions[-1].append(turn)
    return actions


class Magrpo(Advantage):
    """A joint action's discounted return, relative to the others from the same node. It reads the turns' rewards.

    So a shaper that changes an episode's outcome reward has no effect, and nor has verl's KL in reward.
    """

    name = "magrpo"
    paper = PAPER
    evidence = "code"

    discount: float = Field(0.9, ge=0, le=1)
    """The discount per joint action."""
    advantage_mode: Literal["mean", "max", "rloo", "raw"] = "mean"
    """What is subtracted: the node's mean, its maximum, the mean of the others, or nothing."""
    joint_mode: JointMode = "aligned"
    """With `cross`, a response's return is the sum over the joint actions that it is part of."""

    def check(self, setup: Setup) -> None:
        modes = {plugin.joint_mode for plugin in setup.plugins if isinstance(plugin, JointTree)}
        if modes != {self.joint_mode}:
            raise ValueError(f"it needs the strategy 'magrpo' with joint_mode '{self.joint_mode}', which gives rewards")

    def assign(self, groups: Sequence[Group], context: Context) -> None:
        joints = (turns for group in groups for episode in group.counted for turns in _joint_actions(episode))
        worst = min((sum(turn.reward for turn in turns) for turns in joints), default=0)
        for group in groups:
            root = _JointAction()
            paths = {episode: _add_path(root, episode, worst) for episode in group.counted}
            self._compare(root)
            for episode, path in paths.items():
                episode.advantages = episode.per_token([value for joint in path for value in joint.advantages])

    def _compare(self, node: _JointAction) -> None:
        """Gives advantages to the joint actions from this node, role by role, and to all that follow them."""
        joints = [(joint, joint.value(self.discount)) for joint in node.children.values()]
        for role in range(max((len(joint.responses) for joint, _ in joints), default=0)):
            returns: dict[object, float] = defaultdict(float)
            holders: dict[object, list[_JointAction]] = defaultdict(list)
            for joint, value in joints:
                if role < len(joint.responses):
                    key = joint.responses[role] if self.joint_mode == "cross" else joint
                    returns[key] += value
                    holders[key].append(joint)
            for key, advantage in zip(returns, self._relative(np.array([*returns.values()])), strict=True):
                for joint in holders[key]:
                    joint.advantages.append(advantage)
        for joint, _ in joints:
            self._compare(joint)

    def _relative(self, returns: Array) -> Array:
        if self.advantage_mode == "raw":
            return returns
        if self.advantage_mode == "max":
            return returns - returns.max()
        centred = standardize(returns, scale=False)
        return centred * len(returns) / max(len(returns) - 1, 1) if self.advantage_mode == "rloo" else centred


def _add_path(root: _JointAction, episode: Episode, worst: float) -> list[_JointAction]:
    """Adds the episode's joint actions to the tree, and returns them in order. A verifier's crash gets `worst`."""
    path = [root]
    for turns in _joint_actions(episode):
        # Episodes that share a response hold the same segment objects. An empty response is the episode's own.
        responses = tuple(tuple(turn.action) or episode for turn in turns)
        joint = _JointAction(responses, worst if CRASHED in turns[-1].signals else sum(turn.reward for turn in turns))
        path.append(path[-1].children.setdefault(responses, joint))
    return path[1:]


class MagrpoLoss(Loss):
    """The plain policy gradient, summed over a response's tokens and averaged over responses."""

    name = "magrpo"
    paper = PAPER
    evidence = "code"
    scales_with_advantage = True

    def prepare(self, batch: LossBatch) -> dict[str, Tensor | float]:
        return {"responses": max(1.0, float(batch.mask.any(-1).sum()))}

    def compute(self, batch: LossBatch) -> Tensor:
        return batch.aggregate(-batch.advantages * batch.logprobs, "token-sum") / batch["responses"]
