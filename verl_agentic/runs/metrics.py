"""Computes a step's metrics from its groups of episodes."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain
from statistics import fmean

from verl_agentic.episode import Episode, Group, Result, StopReason
from verl_agentic.rollout.decisions import DECISIONS, FALLBACK, REFUSED, RESAMPLED
from verl_agentic.rollout.layout import TokenSums, token_sums


def summarize(groups: Sequence[Group], environments: Sequence[str]) -> dict[str, float]:
    """Metrics for all groups, and under `env/NAME/` for each environment if there are several."""
    metrics = _summarize(groups)
    for name in environments if len(environments) > 1 else ():
        if own := [group for group in groups if group.task.environment == name]:
            metrics |= {f"env/{name}/{key}": value for key, value in _summarize(own).items()}
    return metrics


def _summarize(groups: Sequence[Group]) -> dict[str, float]:
    episodes = [episode for group in groups for episode in group.counted]
    metrics: dict[str, float] = {
        "episodes/count": len(episodes),
        "episodes/failed": sum(len(group.failed) for group in groups),
        "episodes/errors": sum("tracebacks" in episode.labels for group in groups for episode in group.episodes),
        "tokens/generated": sum(group.generated_tokens for group in groups),
    }
    if not episodes:
        return metrics
    series: dict[str, list[float]] = defaultdict(list)
    rewards, sums, unusual = dict[Episode, float](), list[TokenSums](), list[Result]()
    for episode in episodes:
        rewards[episode] = episode.total_reward
        sums.append(token_sums(episode))
        calls = 0
        for turn in episode.turns:
            calls += len(turn.calls)
            for result in turn.results:
                if result.status != "ok" or result.truncated:
                    unusual.append(result)
        series["accuracy"].append(episode.accuracy)
        series["reward/mean"].append(rewards[episode])
        series["tool_calls/mean"].append(calls)
        series["turns/mean"].append(len(episode.turns))
        series["tokens/response_mean"].append(sums[-1].response_tokens)
        series["episodes/forked"].append(episode.parent is not None)
        series["episodes/cut_off"].append(episode.stop is not None and episode.stop.cut_off)
        for name, value in episode.reward_parts.items():
            series[f"reward/parts/{name}"].append(value)
    series["groups/tied"] = [
        len({rewards[episode] for episode in group.counted}) == 1 for group in groups if len(group.counted) > 1
    ]
    metrics |= {name: fmean(values) for name, values in series.items() if values}
    if count := sum(each.logprob_count for each in sums):
        metrics["entropy/sampled"] = -sum(chain.from_iterable(each.logprobs for each in sums)) / count

    metrics |= _guard_metrics([episode for episode in episodes if DECISIONS in episode.labels])
    stops = Counter(episode.stop for episode in episodes)
    metrics |= {f"stop/{reason}": stops[reason] / len(episodes) for reason in StopReason if reason != "failure"}
    statuses = Counter(result.status for result in unusual)
    metrics |= {f"tool_calls/{status}": statuses[status] for status in ("invalid", "error", "timeout")}
    return metrics | {"tool_calls/truncated": sum(result.truncated for result in unusual)}


def _guard_metrics(episodes: Sequence[Episode]) -> dict[str, float]:
    """Shares of turns, and the accuracy if an episode that any guard stopped counts as wrong."""
    if not (turns := [turn for episode in episodes for turn in episode.turns]):
        return {}
    stopped = {REFUSED, RESAMPLED}
    unaided = [each.accuracy * all(stopped.isdisjoint(turn.signals) for turn in each.turns) for each in episodes]
    shares = {name: fmean(name in turn.signals for turn in turns) for name in (REFUSED, RESAMPLED, FALLBACK)}
    return {f"guards/{name}": value for name, value in (shares | {"unaided_accuracy": fmean(unaided)}).items()}
