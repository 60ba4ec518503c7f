"""Writes a comparison's table, JSON record and plot, with means over seeds and their intervals."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from verl_agentic.comparison.results import VariantOutcome
from verl_agentic.errors import InputError, nearest
from verl_agentic.evaluation.statistics import estimate_over_runs
from verl_agentic.runs.files import write_atomically

VERSION = 1
"""That of `results.json`."""
DEFAULT_METRICS = ("eval/accuracy", "eval/cost_of_pass", "eval/tool_calls/mean", "reward/mean")
COSTS = {"tokens generated": "tokens/generated", "seconds": "time/step"}
"""Summed over a run's steps. Equal budgets don't make these equal."""

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
_COLOURS = ("#444444", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_DASHES = ("-", "--", ":", "-.")


def write_report(outcomes: Sequence[VariantOutcome], wanted: Sequence[str], out: Path) -> str:
    """Writes the three files for the `wanted` metrics, or the default ones. Returns the text for the terminal."""
    metrics = _choose_metrics(outcomes, wanted)
    table = _table(outcomes, metrics)
    try:
        write_atomically(out / "table.md", [table])
        write_atomically(out / "results.json", [json.dumps(_as_record(outcomes, metrics), indent=2)])
        draw(outcomes, {metric: metric for metric in metrics}, out / "curves.png")
    except OSError as error:
        raise InputError(f"--out: cannot write to {out}: {error.strerror}") from None
    spread = "One seed each gives no intervals, so a difference may be luck"
    if any(len(outcome.seeds) > 1 for outcome in outcomes):
        spread = "Means over seeds, with 95% intervals"
    budget = f"The budget is {outcomes[0].budget.episodes:,} episodes a run"
    return f"\n{spread}. {budget}.\n\n{table}\nWrote table.md, results.json and curves.png to {out}."


def _choose_metrics(outcomes: Sequence[VariantOutcome], wanted: Sequence[str]) -> list[str]:
    lines = [line for outcome in outcomes for own in outcome.seeds.values() for line in own]
    known = {name for line in lines for name, value in line.items() if value is not None}
    for name in wanted:
        if name not in known:
            raise InputError(f"--metrics: the runs are finished, but none has '{name}'. {nearest(name, known)}")
    return [name for name in dict.fromkeys(wanted or DEFAULT_METRICS) if name in known]


def _table(outcomes: Sequence[VariantOutcome], metrics: Sequence[str]) -> str:
    """Markdown that also reads well as plain text."""
    rows = [["variant", "seeds", *metrics, *COSTS]]
    for outcome in outcomes:
        scores = [interval_text(list(outcome.scores(metric).values())) for metric in metrics]
        costs = [f"{outcome.cost(metric):,.0f}" for metric in COSTS.values()]
        rows.append([outcome.variant.replace("|", r"\|"), str(len(outcome.seeds)), *scores, *costs])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "".join(f"| {' | '.join(map(str.ljust, row, widths))} |\n" for row in rows)


def interval_text(per_run: Sequence[float]) -> str:
    if len(per_run) < 2:
        return _number(per_run[0]) if per_run else "-"
    estimate = estimate_over_runs(per_run)
    return f"{_number(estimate.mean)} ± {_number(estimate.high - estimate.mean)}"


def _as_record(outcomes: Sequence[VariantOutcome], metrics: Sequence[str]) -> dict[str, Any]:
    def summary(scores: dict[int, float]) -> dict[str, Any]:
        values = list(scores.values())
        alone = {"mean": values[0] if values else None, "low": None, "high": None}
        return (asdict(estimate_over_runs(values)) if len(values) > 1 else alone) | {"seeds": scores}

    variants = [
        {
            "name": outcome.variant,
            "budget": asdict(outcome.budget),
            "metrics": {metric: summary(outcome.scores(metric)) for metric in metrics},
            "costs": {metric: outcome.cost(metric) for metric in COSTS.values()},
        }
        for outcome in outcomes
    ]
    return {"version": VERSION, "variants": variants}


def _number(value: float) -> str:
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.1e}" if 0 < abs(value) < 5e-4 else f"{value:.3f}"


def draw(outcomes: Sequence[VariantOutcome], titles: Mapping[str, str], path: Path) -> None:
    """Plots a panel for each metric in `titles`, under its title."""
    columns = 2 if len(titles) == 4 else min(len(titles), 3)
    rows = math.ceil(len(titles) / columns)
    figure = Figure(figsize=(max(4.2 * columns, 6), 3.1 * rows + 0.6), layout="constrained")
    for place, (metric, title) in enumerate(titles.items(), 1):
        axes = figure.add_subplot(rows, columns, place)
        _draw_panel(axes, outcomes, metric)
        axes.set_title(_plain(title), fontsize=11, loc="left")
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", alpha=0.25)
    lines = [Line2D([], [], **_style(index)) for index in range(len(outcomes))]
    names = [_plain(outcome.variant) for outcome in outcomes]
    figure.legend(lines, names, loc="outside lower center", ncols=min(len(names), 2 * columns + 1), frameon=False)
    figure.savefig(path, dpi=110)


def _draw_panel(axes: Axes, outcomes: Sequence[VariantOutcome], metric: str) -> None:
    curves = [outcome.curve(metric) for outcome in outcomes]
    if max(map(len, curves)) > 1:
        _draw_curves(axes, outcomes, curves)
    else:
        _draw_points(axes, outcomes, curves)


def _draw_curves(axes: Axes, outcomes: Sequence[VariantOutcome], curves: Sequence[dict[int, list[float]]]) -> None:
    by_step = len({outcome.budget.steps for outcome in outcomes}) == 1
    for index, (outcome, curve) in enumerate(zip(outcomes, curves, strict=True)):
        places = [step if by_step else outcome.budget.episodes_by(step) for step in curve]
        estimates, style = [estimate_over_runs(values) for values in curve.values()], _style(index)
        axes.plot(places, [each.mean for each in estimates], marker="o" if len(curve) < 9 else "", ms=4, **style)
        lows, highs = [each.low for each in estimates], [each.high for each in estimates]
        axes.fill_between(places, lows, highs, color=style["color"], alpha=0.1, linewidth=0)
    axes.set_xlabel("step" if by_step else "episodes")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=6))
    # Intervals of few seeds can be far wider than all that was seen, and would flatten the curves.
    seen = [value for curve in curves for values in curve.values() for value in values]
    margin = 0.08 * (max(seen) - min(seen)) or 0.05
    axes.set_ylim(min(seen) - margin, max(seen) + margin)


def _draw_points(axes: Axes, outcomes: Sequence[VariantOutcome], curves: Sequence[dict[int, list[float]]]) -> None:
    """For a metric that was measured once: the variants side by side, each with its seeds."""
    for index, curve in enumerate(curves):
        for values in curve.values():
            estimate, colour = estimate_over_runs(values), _style(index)["color"]
            axes.errorbar(index, estimate.mean, estimate.high - estimate.mean, fmt="o", color=colour, capsize=4)
            axes.plot([index + 0.15] * len(values), values, ".", color=colour, alpha=0.5)
    names = [_plain(outcome.variant) for outcome in outcomes]
    axes.set_xticks(range(len(names)), names, rotation=0 if len("".join(names)) < 32 else 30)
    axes.set_xlim(-0.5, len(names) - 0.5)


def _style(index: int) -> dict:
    turn, place = divmod(index, len(_COLOURS))
    return {"color": _COLOURS[place], "linestyle": _DASHES[turn % len(_DASHES)]}


def _plain(text: str) -> str:
    """Matplotlib would read text between dollar signs as a formula."""
    return text.replace("$", r"\$")
