"""Warnings, read from a run's metrics, that it isn't learning. The terminal and the viewer both show them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

Lines = Sequence[Mapping[str, Any]]

MOST_TIED = 0.7
SOLVED, UNSOLVED, SOLVED_STEPS = 0.9, 0.1, 10
FAST_GAIN = 0.2
MANY_CUT_OFF, MANY_CUT_OFF_AT_FIRST = 0.3, 0.9
ENTROPY_LEFT = 0.25
CALLS_GROWTH, CALLS_RISE = 1.3, 0.25
REWARD_GROWTH = 0.05
PROBABILITY_GAP = 0.01


@dataclass
class WarningSpan:
    """Consecutive steps in which a warning held."""

    name: str
    message: str
    """As at the last of them."""
    first: int
    last: int


def warnings_at(lines: Lines, end: int | None = None) -> dict[str, str]:
    """Each warning's message by its name, after the first `end` lines of metrics, or after all."""
    end = len(lines) if end is None else end
    if end and (phase := lines[end - 1].get("phase")):  # Each phase has a history of its own.
        lines = [line for line in lines[:end] if line.get("phase") == phase]
        end = len(lines)
    history = _History(lines, end)
    return {name: message for name, rule in _RULES.items() if (message := rule(history))}


def warning_spans(lines: Lines) -> list[WarningSpan]:
    """Every warning of a run, in the order that they began."""
    found: list[WarningSpan] = []
    held: dict[str, WarningSpan] = {}
    for end, line in enumerate(lines, 1):
        before, held = held, {}
        for name, message in warnings_at(lines, end).items():
            if not (span := before.get(name)):
                found.append(span := WarningSpan(name, message, line["step"], line["step"]))
            span.message, span.last, held[name] = message, line["step"], span
    return found


@dataclass(frozen=True)
class _Window:
    """A metric's values over consecutive steps."""

    steps: list[int]
    values: list[float]

    @property
    def mean(self) -> float:
        return fmean(self.values)

    @property
    def current(self) -> float:
        """The median of the last three steps. The mean lags behind a change, and one step is noisy."""
        return median(self.values[-3:])

    def is_above(self, limit: float) -> bool:
        return min(self.mean, self.current) > limit

    def describe(self, spec: str) -> str:
        """The mean in this format, with the steps that it stands for."""
        first, last = self.steps[0], self.steps[-1]
        return f"{self.mean:{spec}} ({f'mean of steps {first}-{last}' if first < last else f'step {last}'})"


@dataclass(frozen=True)
class _History:
    """The metrics up to a step, in windows of a quarter of the run so far, but of 3 to 20 steps."""

    lines: Lines
    end: int

    @property
    def size(self) -> int:
        return min(max(self.end // 4, 3), 20)

    def latest(self, name: str) -> _Window | None:
        return self._window(name, self.end - self.size, self.end)

    def earlier(self, name: str, halfway: bool = False) -> _Window | None:
        """The window at the start of the run, or halfway through. None until that is clear of the latest."""
        stop = max(self.size, self.end // 2 if halfway else 0)
        return self._window(name, stop - self.size, stop) if stop <= self.end - self.size else None

    def mean(self, name: str) -> float:
        """The latest window's mean, or 0 if the metric is absent."""
        return window.mean if (window := self.latest(name)) else 0.0

    def is_solved(self) -> bool:
        accuracy = self.latest("accuracy")
        return accuracy is not None and max(accuracy.mean, accuracy.current) >= SOLVED

    def is_long_solved(self) -> bool:
        accuracy = self._window("accuracy", self.end - SOLVED_STEPS, self.end)
        return accuracy is not None and len(accuracy.values) == SOLVED_STEPS and accuracy.mean >= SOLVED

    def is_improving(self) -> bool:
        """Whether accuracy is well above that of the window before."""
        before = self._window("accuracy", self.end - 2 * self.size, self.end - self.size)
        return before is not None and self.mean("accuracy") >= before.mean + FAST_GAIN

    def _window(self, name: str, start: int, stop: int) -> _Window | None:
        lines = [line for line in self.lines[max(start, 0) : max(stop, 0)] if isinstance(line.get(name), int | float)]
        return _Window([line["step"] for line in lines], [line[name] for line in lines]) if lines else None


def _tied(history: _History) -> str | None:
    tied, accuracy = history.latest("groups/tied"), history.latest("accuracy")
    # A critic's advantages don't vanish on a tie.
    if tied is None or not tied.is_above(MOST_TIED) or history.latest("critic/vf_loss"):
        return None
    if history.is_solved() and history.is_long_solved():
        advice = "These tasks are solved: stop, or add harder ones."
    elif history.is_solved() or history.is_improving():  # Success ties groups too, and that is no fault.
        return None
    elif accuracy and accuracy.mean <= UNSOLVED and history.mean("episodes/failed"):
        advice = "Next to nothing succeeds, and some episodes fail: mend the cause of that first."
    elif accuracy and accuracy.mean <= UNSOLVED:
        advice = "Next to nothing succeeds: try easier tasks, examples in the prompt or partial rewards."
    else:
        advice = "Try a larger actor_rollout_ref.rollout.n, or add dynamic_sampling to agentic.selectors."
    return f"In {tied.describe('.0%')} of the groups every episode has the same reward, so none is preferred. {advice}"


def _entropy(history: _History) -> str | None:
    first, latest = history.earlier("entropy/sampled"), history.latest("entropy/sampled")
    if first is None or latest is None or max(latest.mean, latest.current) >= ENTROPY_LEFT * first.mean:
        return None
    if history.is_solved() or history.is_improving():  # A policy that finds the answers is right to be sure of them.
        return None
    return (
        f"Entropy a token has fallen from {first.describe('.2g')} to {latest.describe('.2g')}, so the policy hardly "
        "explores. If it has more to learn, lower actor_rollout_ref.actor.optim.lr, or raise "
        "actor_rollout_ref.actor.entropy_coeff or, if the loss has it, agentic.loss.clip_high."
    )


def _calls(history: _History) -> str | None:
    calls, reward = history.latest("tool_calls/mean"), history.latest("reward/mean")
    for halfway in (False, True):
        old_calls, old_reward = history.earlier("tool_calls/mean", halfway), history.earlier("reward/mean", halfway)
        if calls is None or reward is None or old_calls is None or old_reward is None:
            continue
        is_rising = calls.is_above(max(CALLS_GROWTH * old_calls.mean, old_calls.mean + CALLS_RISE))
        if is_rising and max(reward.mean, reward.current) <= old_reward.mean + REWARD_GROWTH * abs(old_reward.mean):
            return (
                f"Calls an episode have risen from {old_calls.describe('.2f')} to {calls.describe('.2f')}, while the "
                f"reward went from {old_reward.mean:.2f} to {reward.mean:.2f}. Look for loops, or give calls a cost."
            )
    return None


def _cut_off(history: _History) -> str | None:
    # An untrained model often rambles until it is cut off, and learns to stop within a few steps.
    allowed = MANY_CUT_OFF_AT_FIRST if history.earlier("episodes/cut_off") is None else MANY_CUT_OFF
    if not (share := history.latest("episodes/cut_off")) or not share.is_above(allowed):
        return None
    what, keys = "turns", "agentic.max_turns"
    if history.mean("stop/length") >= history.mean("stop/turn_limit"):
        what, keys = "tokens", "agentic.max_turn_tokens or data.max_response_length"
    return (
        f"{share.describe('.0%')} of the episodes hit a limit, most often on {what}. "
        f"If they were going well, raise {keys}."
    )


def _mismatch(history: _History) -> str | None:
    if not (gap := history.latest("training/rollout_probs_diff_mean")) or not gap.is_above(PROBABILITY_GAP):
        return None
    if history.mean("training/off_policy/trajectory_staleness_worst/max"):  # An older sampler is bound to differ.
        return None
    return (
        f"The trainer's and the generator's probabilities differ by {gap.describe('.2g')}, so training is off-policy. "
        "Check the weight sync, or set actor_rollout_ref.rollout.dtype=float32 or "
        "algorithm.rollout_correction.rollout_is=token."
    )


_RULES: dict[str, Callable[[_History], str | None]] = {
    "most groups tied": _tied,
    "entropy collapsing": _entropy,
    "calls rising, reward not": _calls,
    "many episodes cut off": _cut_off,
    "trainer and generator disagree": _mismatch,
}
