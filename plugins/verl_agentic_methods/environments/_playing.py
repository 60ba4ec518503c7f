"""Plays a policy that the model wrote. Its code runs in the sandbox, and only observations and actions cross."""

import asyncio
import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from verl_agentic import CallError, InfrastructureError, call_in_thread, is_infrastructure
from verl_agentic_methods._shared.arguments import read_json
from verl_agentic_methods._shared.text import shortened
from verl_agentic_methods.sandbox import Interpreter, Sandboxed, without_addresses

_DRIVER = """
import contextlib, json, os

def start(code, agents):
    global policies
    with quiet():
        names = {"__name__": "policy"}
        exec(compile(code, "policy.py", "exec"), names)
        if "Policy" not in names:
            raise NameError("the code defines no class Policy")
        policies = [names["Policy"]() for _ in range(agents)]
        for policy in policies:
            policy.reset()

def act(observations):
    with quiet():
        actions = [policies[agent].act(observation) for agent, observation in json.loads(observations)]
    print("\\n" + json.dumps(actions, default=lambda value: value.tolist()))

def quiet(sink=open(os.devnull, "w")):
    return contextlib.redirect_stdout(sink)
"""
_TRACED_STEPS, _SHOWN_CHARS = 3, 200


@dataclass
class Play:
    """One episode of the simulator. With several agents, a reward is their mean."""

    rewards: list[list[float]] = field(default_factory=list)
    """By step, then by agent."""
    tagged: int = 0
    """How many steps the agents spent tagged out, in all."""
    trace: list[str] = field(default_factory=list)
    """The last steps."""
    error: str | None = None

    @property
    def total(self) -> float:
        return float(np.sum(self.rewards, axis=0).mean()) if self.rewards else 0.0

    def social(self) -> dict[str, float]:
        """The measures of arXiv 1707.06600."""
        rewards = np.array(self.rewards)
        (steps, agents), returns = rewards.shape, rewards.sum(axis=0)
        gini = np.abs(returns[:, None] - returns).sum() / (2 * agents * returns.sum()) if returns.sum() > 0 else 0.0
        times = [np.flatnonzero(own > 0).mean() for own in rewards.T if own.max() > 0]
        return {
            "efficiency": returns.sum() / steps,
            "equality": 1 - gini,
            "sustainability": float(np.mean(times)) if times else 0.0,
            "peace": agents - self.tagged / steps,
        }


class Simulator:
    """Gymnasium's interface, or one that is keyed by agent as PettingZoo's parallel one is. It blocks."""

    def __init__(self, make: Callable[[], Any], seed: int) -> None:
        self.game = game = make()
        first = game.reset(seed=seed)
        self.keyed = isinstance(first, Mapping) or hasattr(game, "possible_agents")
        observed = first if isinstance(first, Mapping) else first[0]
        self.observations: dict[Any, Any] = dict(observed) if self.keyed else {0: observed}
        """Of the agents that still play."""
        self.agents = list(self.observations)

    def space(self, kind: str, agent: Any) -> Any:
        space = getattr(self.game, f"{kind}_space", None)
        return space(agent) if callable(space) else space

    def step(self, actions: Sequence[Any], play: Play) -> None:
        pairs = zip(self.observations, actions, strict=True)
        chosen = {agent: _checked(action, self.space("action", agent)) for agent, action in pairs}
        outcome = self.game.step(chosen if self.keyed else chosen[0])
        observations, rewards, ended, cut, info = outcome if self.keyed else ({0: part} for part in outcome)
        if not np.isfinite(row := [float(rewards.get(agent, 0)) for agent in self.agents]).all():
            raise ValueError("the reward is not finite")
        play.rewards.append(row)
        play.tagged += sum(bool(info.get(agent, {}).get("timeout")) for agent in self.agents)
        self.observations = {agent: observations[agent] for agent in chosen if not (ended[agent] or cut[agent])}

    def close(self) -> None:
        if close := getattr(self.game, "close", None):
            close()


async def simulator(make: Callable[[], Any], seed: int) -> Simulator:
    try:
        return await call_in_thread(Simulator, make, seed)
    except Exception as error:  # The policy has had no part in it.
        raise InfrastructureError(f"the simulator cannot start: {type(error).__name__}: {error}") from error


async def play_all(
    sandbox: Sandboxed, code: str, make: Callable[[], Any], seeds: Sequence[int], max_steps: int, seconds: float
) -> list[Play]:
    """An episode for each seed. The code has `seconds` in each."""
    interpreter, plays = Interpreter(sandbox), []
    try:
        for seed in seeds:
            if not interpreter.running:
                await interpreter.run("python", _DRIVER)
            game = await simulator(make, seed)
            try:
                plays.append(await _play(_Policy(interpreter, seconds), code, game, max_steps))
            finally:
                game.close()
    finally:
        await interpreter.stop()
    return plays


@dataclass
class _Policy:
    interpreter: Interpreter
    seconds: float

    async def run(self, cell: str) -> str:
        started = time.monotonic()
        try:
            async with asyncio.timeout(self.seconds):
                result = await self.interpreter.run("python", cell)
        except TimeoutError:
            raise CallError("the code ran out of time") from None
        self.seconds -= time.monotonic() - started
        last_line = without_addresses(result.text).strip().rpartition("\n")[2]
        if result.status != "ok":
            raise CallError(last_line or "the code crashed")
        return last_line


async def _play(policy: _Policy, code: str, game: Simulator, max_steps: int) -> Play:
    play = Play()
    try:
        await policy.run(f"start({code!r}, {len(game.agents)})")
        while game.observations and len(play.rewards) < max_steps:
            seen = [(game.agents.index(agent), observation) for agent, observation in game.observations.items()]
            actions = read_json(await policy.run(f"act({_as_json(seen)!r})"))
            try:
                await call_in_thread(game.step, actions, play)
            except Exception as error:
                if is_infrastructure(error):
                    raise
                raise CallError(f"the action {actions!r:.60} is refused: {error}") from None
            step = f"{shortened(_as_json(seen[0][1]), _SHOWN_CHARS)} -> {actions[0]!r:.60}"
            play.trace = [*play.trace, step][-_TRACED_STEPS:]
    except CallError as error:
        play.error = shortened(str(error), _SHOWN_CHARS)
    return play


def _as_json(value: Any) -> str:
    return json.dumps(value, default=lambda part: part.tolist() if hasattr(part, "tolist") else str(part))


def _checked(action: Any, space: Any) -> Any:
    if space is None:
        return action
    if not space.contains(typed := _typed(action, space)):
        raise ValueError(f"it is not in {space}")
    return typed


def _typed(value: Any, space: Any) -> Any:
    """JSON's lists, as the space's tuples and arrays."""
    parts = getattr(space, "spaces", None)
    if isinstance(parts, Mapping):
        return {key: _typed(value[key], part) for key, part in parts.items()}
    if parts is not None:
        return tuple(_typed(item, part) for item, part in zip(value, parts, strict=True))
    return np.asarray(value, dtype=space.dtype) if getattr(space, "shape", None) else value
