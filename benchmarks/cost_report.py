"""The cost benchmark's raw results as Markdown tables and a chart. Every figure is a median over the runs."""

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import mean, median
from typing import Any

from cost_agents import AGENTS, ALTERNATING, BASELINE, CROWD

Runs = list[dict[str, Any]]
LONG = "Turnkeeper, long"
SPAN = 30
"""Cost "at a turn" is the mean of this many turns, so that it includes its share of summaries."""
_EARLY = slice(30 - SPAN // 2, 30 + SPAN // 2)
_WARM_UP = 12
_LATE = slice(-SPAN, None)
_MARK = "<!-- figures written by benchmarks/cost.py -->"


def tables(results: dict[str, Runs]) -> str:
    parts = [_alternating(results[ALTERNATING])]
    if first := next((results[name] for name in AGENTS if results.get(name)), None):
        parts += [f"Each in a process of its own, for {len(first[0]['cpu'])} turns:", _agents(results)]
    if runs := results.get("Turnkeeper"):
        parts.append(f"Turnkeeper recalled old messages in {median(run['recalls'] for run in runs):.0%} of the turns.")
    if runs := results.get(LONG):
        rows = [
            [name, *(f"{_at(runs, key, turns):.1f} {unit}" for turns in (_EARLY, _LATE)), _growth(runs, key)]
            for name, key, unit in (("CPU a turn", "cpu", "ms"), ("Memory", "memory", "MB"))
        ]
        parts.append(f"Long runs: {len(runs)}.")
        parts.append(_table(["Turnkeeper", "Turn 30", f"Turn {len(runs[0]['cpu']):,}", "Ratio (range)"], rows))
    if runs := results.get(CROWD):
        counts = [len(runs[0]["memory"]) * tenths // 10 for tenths in (1, 3, 5, 8, 10)]
        peaks = [f"{median(max(run['memory'][:count]) for run in runs):.0f} MB" for count in counts]
        parts.append(
            _table(["Sessions in one process", *(f"{count:,}" for count in counts)], [["Peak memory", *peaks]])
        )
    if runs := results.get("start-up"):
        seconds = {name: median(run[name] for run in runs) for name in runs[0]}
        baseline = next(iter(seconds.values()))
        rows = [[name, f"{spent:.2f} s", f"{spent / baseline:.2f}x"] for name, spent in seconds.items()]
        parts.append(_table(["Start-up", "CPU", "Ratio"], rows))
    if sizes := [name for name in results if name.endswith(" sessions") and name != CROWD]:
        rows = [
            [f"{act} 100 sessions", *(f"{median(run[act] for run in results[size]):.1f} ms" for size in sizes)]
            for act in results[sizes[0]][0]
        ]
        parts.append(_table(["CPU, among", *sizes], rows))
    return "\n\n".join(parts)


def update_page(results: dict[str, Runs], path: Path) -> None:
    before, _, after = path.read_text("utf-8").split(_MARK)
    path.write_text(f"{before}{_MARK}\n\n{tables(results)}\n\n{_MARK}{after}", "utf-8")


def _alternating(runs: Runs) -> str:
    """The first turns are left out, since whichever agent starts pays for the imports that both use."""
    ours, theirs = ([mean(run[name][_WARM_UP:]) for run in runs] for name in ("Turnkeeper", BASELINE))
    ratios = [own / other for own, other in zip(ours, theirs, strict=True)]
    spread = f"{median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
    row = ["CPU a turn", str(len(runs)), f"{median(ours):.1f} ms", f"{median(theirs):.1f} ms", spread]
    return _table(["Alternating in one process", "Runs", "Turnkeeper", BASELINE, "Ratio (range)"], [row])


def _agents(results: dict[str, Runs]) -> str:
    def beside(name: str, figure: Callable[[dict[str, Any]], float], form: str) -> str:
        own, baseline = (median(map(figure, results.get(each) or results[name])) for each in (name, BASELINE))
        return form.format(own) + (f" ({own / baseline:.2f}x)" if BASELINE in results else "")

    names = [name for name in AGENTS if results.get(name)]
    rows = [
        [
            name,
            str(len(results[name])),
            beside(name, lambda run: mean(run["cpu"][1:]), "{:.1f} ms"),
            *(f"{_at(results[name], 'cpu', turns):.0f} ms" for turns in (_EARLY, _LATE)),
            f"{disk / 1000:,.1f} kB" if (disk := median(run["disk"] for run in results[name])) else "stores nothing",
            beside(name, lambda run: run["prompt"], "{:,.0f}"),
        ]
        for name in names
    ]
    last = len(results[names[0]][0]["cpu"])
    head = ["Agent", "Runs", "CPU a turn", "at turn 30", f"at turn {last}", "Disk a turn", "Fresh prompt bytes"]
    return _table(head, rows)


def _at(runs: Runs, key: str, turns: slice) -> float:
    return median(mean(run[key][turns]) for run in runs)


def _growth(runs: Runs, key: str) -> str:
    ratios = [mean(run[key][_LATE]) / mean(run[key][_EARLY]) for run in runs]
    return f"{median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))


def draw_chart(results: dict[str, Runs], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "cost", "font.size": 10})
    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.subplots()
    for name in (name for name in AGENTS if results.get(name) and "recall off" not in name):
        runs = results[name]
        starts = range(0, len(runs[0]["cpu"]), SPAN)
        costs = [_at(runs, "cpu", slice(max(start, 1), start + SPAN)) for start in starts]
        axes.plot(
            [start + SPAN / 2 for start in starts], costs, label=name, linewidth=3 if name == "Turnkeeper" else 1.5
        )
    axes.set(xlabel="Turn", ylabel="CPU a turn (ms)", xlim=(0, None), ylim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    axes.legend(frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
