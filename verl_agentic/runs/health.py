"""Signs in a run's metrics that it isn't learning. The terminal and the viewer both warn of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

Lines = Sequence[Mapping[str, Any]]

MOST_TIED = 0.7
SOLVED = 0.9
MANY_CUT_OFF, MANY_CUT_OFF_AT_FIRST = 0.3, 0.9
ENTROPY_LEFT = 0.25
CALLS_GROWTH, CALLS_RISE = 1.3, 0.25
REWARD_GROWTH = 0.05
PROBABILITY_GAP = 0.01


@dataclass
class Spell:
    """Consecutive steps in which a warning held."""

    name: str
    message: str
    """As at the last of them."""
    first: int
    last: int


def warnings_at(lines: Lines, end: int | None = None) -> dict[str, str]:
    """Each warning's message by its name, after the first `end` lines of metrics, or after all."""
    history = _History(lines, len(lines) if end is None else end)
    return {name: message for name, rule in _RULES.items() if (message := rule(history))}


def spells(lines: Lines) -> list[Spell]:
    """Every warning of a run, in the order that they began."""
    found: list[Spell] = []
    held: dict[str, Spell] = {}
    for end, line in enumerate(lines, 1):
        before, held = held, {}
        for name, message in warnings_at(lines, end).items():
            if not (spell := before.get(name)):
                found.append(spell := Spell(name, message, line["step"], line["step"]))
            spell.message, spell.last, held[name] = message, line["step"], spell
    return found


@dataclass(frozen=True)
class _History:
    """Means over windows of steps, as one step's batch is noisy. A window is a quarter of the run, of 3 to 20 steps."""

    lines: Lines
    end: int

    @property
    def window(self) -> int:
        return min(max(self.end // 4, 3), 20)

    def latest(self, name: str) -> float | None:
        return self._mean(name, max(self.end - self.window, 0), self.end)

    def earlier(self, name: str, halfway: bool = False) -> float | None:
        """At the start of the run, or halfway through. None until that is clear of the latest window."""
        stop = max(self.window, self.end // 2 if halfway else 0)
        return self._mean(name, stop - self.window, stop) if stop <= self.end - self.window else None

    def _mean(self, name: str, start: int, stop: int) -> float | None:
        values = [value for line in self.lines[start:stop] if isinstance(value := line.get(name), int | float)]
        return fmean(values) if values else None


def _tied(history: _History) -> str | None:
    tied, accuracy = history.latest("groups/tied"), history.latest("accuracy")
    # A critic's advantages don't vanish on a tie.
    if tied is None or tied <= MOST_TIED or history.latest("critic/vf_loss") is not None:
        return None
    if accuracy is not None and accuracy >= SOLVED:
        advice = "These tasks are solved: stop, or add harder ones."
    elif accuracy is not None and accuracy <= 0.1 and history.latest("episodes/failed"):
        advice = "Next to nothing succeeds, and some episodes fail: mend the cause of that first."
    elif accuracy is not None and accuracy <= 0.1:
        advice = "Next to nothing succeeds: try easier tasks, examples in the prompt or partial rewards."
    else:
        advice = "Try a larger rollout.n, or the selector dynamic_sampling."
    return f"In {tied:.0%} of the groups every episode has the same reward, so none is preferred. {advice}"


def _entropy(history: _History) -> str | None:
    first, latest = history.earlier("entropy/sampled"), history.latest("entropy/sampled")
    if first is None or latest is None or latest >= ENTROPY_LEFT * first:
        return None
    if (history.latest("accuracy") or 0) >= SOLVED:  # A policy that has solved its tasks is right to be sure.
        return None
    return (
        f"Entropy has fallen from {first:.2g} to {latest:.2g} a token, so the policy hardly explores. "
        "If it has more to learn, try a lower learning rate, a higher clip_high or an entropy bonus."
    )


def _calls(history: _History) -> str | None:
    calls, reward = history.latest("tool_calls/mean"), history.latest("reward/mean")
    for halfway in (False, True):
        old_calls, old_reward = history.earlier("tool_calls/mean", halfway), history.earlier("reward/mean", halfway)
        if calls is None or reward is None or old_calls is None or old_reward is None:
            continue
        rising = calls >= max(CALLS_GROWTH * old_calls, old_calls + CALLS_RISE)
        if rising and reward <= old_reward + REWARD_GROWTH * abs(old_reward):
            return (
                f"Calls have risen from {old_calls:.2f} to {calls:.2f} an episode, while the reward went from "
                f"{old_reward:.2f} to {reward:.2f}. Look for loops, or give calls a cost."
            )
    return None


def _cut_off(history: _History) -> str | None:
    length, turns = (history.latest(f"stop/{reason}") or 0 for reason in ("length", "turn_limit"))
    # An untrained model often rambles until it is cut off, and learns to stop within a few steps.
    allowed = MANY_CUT_OFF_AT_FIRST if history.earlier("episodes/cut_off") is None else MANY_CUT_OFF
    if (share := history.latest("episodes/cut_off") or 0) <= allowed:
        return None
    what, keys = "turns", "agentic.max_turns"
    if length >= turns:
        what, keys = "tokens", "agentic.max_turn_tokens or data.max_response_length"
    return f"{share:.0%} of the episodes hit a limit, most often on {what}. If they were going well, raise {keys}."


def _mismatch(history: _History) -> str | None:
    if (gap := history.latest("training/rollout_probs_diff_mean") or 0) <= PROBABILITY_GAP:
        return None
    return (
        f"The trainer's and the generator's probabilities differ by {gap:.2g} on average, so training is off-policy. "
        "Check rollout.dtype and the weight sync, or set algorithm.rollout_correction."
    )


_RULES: dict[str, Callable[[_History], str | None]] = {
    "most groups tied": _tied,
    "entropy collapsing": _entropy,
    "calls rising, reward not": _calls,
    "many episodes cut off": _cut_off,
    "trainer and generator disagree": _mismatch,
}
