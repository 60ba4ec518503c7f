"""Writes the recorded results into the manual: a list and a plot."""

import re
from pathlib import Path

from benchmarks.arena.claims import CONTROLS, Entrant, entrant, method_file
from benchmarks.arena.contest import COSTS, Result
from benchmarks.arena.families import FAMILIES
from benchmarks.arena.results import outcome, recorded

PAGE = Path(__file__).parents[2] / "docs" / "arena.md"
PLOT = PAGE.parent / "images" / "arena.png"
COLOURS = {"holds": "#1a7f37", "not shown": "#6e7781", "costs accuracy": "#bf8700", "reversed": "#cf222e"}

Entry = tuple[Entrant, Result]


def write_manual() -> None:
    PAGE.write_text(page(), "utf-8")
    _plot()


def page() -> str:
    """With the text between its marks written anew."""
    lists = "\n\n".join([*(_section(name, own) for name, own in _by_family().items()), _untested()])
    marks = r"(<!-- results: begin -->\n).*(<!-- results: end -->)"
    return re.sub(marks, lambda found: f"{found[1]}{lists}\n{found[2]}", PAGE.read_text("utf-8"), flags=re.DOTALL)


def _entries() -> list[Entry]:
    return [(entrant(method_file(name)), result) for name, result in recorded().items()]


def _by_family() -> dict[str, list[Entry]]:
    """The largest effect first."""
    entries = _entries()
    found = {name: [entry for entry in entries if entry[0].claim.tasks == name] for name in FAMILIES}
    return {name: sorted(own, key=lambda entry: -_scaled(entry, "effect")) for name, own in found.items() if own}


def _section(family: str, entries: list[Entry]) -> str:
    lines = [f"**`{family}`.** {FAMILIES[family].about}", ""]
    for verdict in COLOURS:
        if own := [_gain(*entry) for entry in entries if outcome(entry[1]) == verdict]:
            lines.append(f"- {'**Holds:**' if verdict == 'holds' else verdict.capitalize() + ':'} {', '.join(own)}")
    return "\n".join(lines)


def _gain(each: Entrant, result: Result) -> str:
    claim = each.claim
    baseline = "itself" if claim.baseline == each.name else claim.baseline
    notes = [
        "control" * (each.name in CONTROLS),
        (baseline + "†" * bool(claim.baseline_overrides)) * (baseline != "grpo" or bool(claim.baseline_overrides)),
        claim.measure * (claim.measure != "accuracy"),
    ]
    if outcome(result) == "costs accuracy":
        notes.append(f"accuracy {result['method']['accuracy'] - result['baseline']['accuracy']:+.2f}")
    gain = f"`{each.name}` {result['effect']:+.2f}±{result['high'] - result['effect']:.2f}"
    return f"{gain} ({', '.join(filter(None, notes))})" if any(notes) else gain


def _untested() -> str:
    reasons = (f"- `{each.name}`: {each.claim.untestable}" for each, _ in _entries() if each.claim.untestable)
    return "\n".join(["**Not tested.**", "", *reasons])


def _scaled(entry: Entry, key: str) -> float:
    """A saving is a share of the baseline's cost, so that it fits on one axis with gains in accuracy."""
    measure, result = entry[0].claim.measure, entry[1]
    return result[key] / (result["baseline"][measure] if measure in COSTS else 1)


def _plot() -> None:
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    rows: list[str | Entry] = []
    for family, entries in _by_family().items():
        rows += [family, *entries]
    cut = next(index for index, row in enumerate(rows) if isinstance(row, str) and index >= len(rows) / 2 - 2)
    figure = Figure(figsize=(11, 0.2 * max(cut, len(rows) - cut) + 1), layout="constrained")
    for axes, own in zip(figure.subplots(1, 2, sharex=True), (rows[:cut], rows[cut:]), strict=True):
        axes.set_yticks(range(len(own)), [row if isinstance(row, str) else row[0].name for row in own], fontsize=9)
        for place, (row, label) in enumerate(zip(own, axes.get_yticklabels(), strict=True)):
            if isinstance(row, str):
                label.set_fontweight("bold")
                axes.axhline(place - 0.5, color="#d0d7de", linewidth=0.8)
            else:
                effect, colour = _scaled(row, "effect"), COLOURS[outcome(row[1])]
                axes.errorbar(effect, place, xerr=_scaled(row, "high") - effect, fmt="o", color=colour, markersize=4)
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set(ylim=(max(cut, len(rows) - cut), -0.6), xlabel="Gain in accuracy, or share of calls or turns saved")
        axes.tick_params(left=False)
        axes.spines[["top", "right", "left"]].set_visible(False)
    keys = [Line2D([], [], color=colour, marker="o", label=name) for name, colour in COLOURS.items()]
    figure.legend(handles=keys, loc="outside upper center", ncols=len(keys), frameon=False)
    figure.savefig(PLOT, dpi=100)
