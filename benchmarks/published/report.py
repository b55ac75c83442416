"""The scores as a page of the manual, and as a plot."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from matplotlib.figure import Figure

from published.ladders import LEFT_OUT
from published.scoring import Score, distinct_pairs, gpu_of, median_error, misordered, worst_factor
from warplab.model.timing import format_seconds
from warplab.views.drawing.colours import BLUE, GREEN, GREY, ORANGE, PALE_GREY, RED

_MARKS = {
    "matmul": (BLUE, "o", "float32 matmuls"),
    "transpose": (ORANGE, "s", "transposes"),
    "reduction": (GREEN, "^", "reductions"),
    "tensor": (RED, "D", "tensor-core matmuls"),
}


def _by_kind(scores: Sequence[Score]) -> dict[str, list[Score]]:
    kinds = {kind: [s for s in scores if s.case.ladder.kind == kind] for kind in _MARKS}
    return {kind: members for kind, members in kinds.items() if members}


def summary(scores: Sequence[Score]) -> list[str]:
    lines = [
        "| | Rows | GPUs | Median error | Worst | Pairs in the right order |",
        "|---|--:|--:|--:|--:|--:|",
    ]
    groups = {_MARKS[kind][2]: members for kind, members in _by_kind(scores).items()}
    for name, members in (groups | {"**all**": list(scores)}).items():
        pairs, gpus = len(distinct_pairs(members)), {score.case.ladder.gpu for score in members}
        lines.append(
            f"| {name} | {len(members)} | {len(gpus)} | {median_error(members):.1%}"
            f" | {worst_factor(members):.2f}× | {pairs - len(misordered(members))} of {pairs} |"
        )
    for slow, fast in misordered(scores):
        gain = slow.case.row.seconds / fast.case.row.seconds
        lines += [
            "",
            f"In the wrong order: in {slow.case.ladder.name}, `{fast.case.row.step}` is published"
            f" as {gain:.2f} times as fast as `{slow.case.row.step}`, and predicted as"
            f" {slow.seconds / fast.seconds:.2f}.",
        ]
    return lines


def page(scores: Sequence[Score]) -> str:
    lines = [
        "# The time model against published results",
        "",
        "`make score` writes this page. A ladder is one source's series of kernels, and each is",
        "predicted with constants that were fitted to the other ladders only. The kernels are",
        "warplab's own, in `benchmarks/published`, and follow the published designs. A pair is",
        "two steps of a ladder whose published times differ by 15% or more. The note above each",
        "table says which facts were read from the source, and which are assumed. [The model's",
        "page](../accuracy.md#against-published-results) says where the model is weak.",
        "",
        *summary(scores),
        "",
        "![Predicted against published times, and their ratios by ladder](scores.png)",
    ]
    for _, group in groupby(scores, lambda score: score.case.ladder.name):
        members = list(group)
        ladder = members[0].case.ladder
        lines += ["", f"## {ladder.name}: {gpu_of(ladder).name}", ""]
        lines += [f"Source: {ladder.source}. {ladder.note}", ""]
        lines += ["| Step | Size | Published | Predicted | Ratio |", "|---|---|--:|--:|--:|"]
        for score in members:
            row = score.case.row
            times = f"{format_seconds(row.seconds, 3)} | {format_seconds(score.seconds, 2)}"
            lines.append(f"| {row.step} | {row.size} | {times} | {score.ratio:.2f} |")
    lines += ["", "## Rows left out", "", "| Reason | Rows |", "|---|---|"]
    for group in LEFT_OUT:
        rows = "; ".join(f"{name}: {', '.join(steps)}" for name, steps in group.steps.items())
        lines.append(f"| {' '.join(group.reason.split())} | {rows} |")
    return "\n".join(lines) + "\n"


def plot(scores: Sequence[Score], path: Path) -> None:
    figure = Figure(figsize=(11, 5), layout="constrained")
    times, ratios = figure.subplots(1, 2)
    ladders = {s.case.ladder.name: gpu_of(s.case.ladder).name for s in scores}
    ends = [f(score.case.row.seconds for score in scores) * by for f, by in ((min, 0.4), (max, 2))]
    times.fill_between(ends, [x / 2 for x in ends], [x * 2 for x in ends], color=PALE_GREY)
    times.plot(ends, ends, color=GREY, linewidth=1)
    ratios.axvspan(0.8, 1.2, color=PALE_GREY)
    ratios.axvline(1, color=GREY, linewidth=1)
    for kind, members in _by_kind(scores).items():
        colour, marker, label = _MARKS[kind]
        style = {"color": colour, "marker": marker, "s": 22, "alpha": 0.8, "zorder": 3}
        published = [score.case.row.seconds for score in members]
        times.scatter(published, [score.seconds for score in members], label=label, **style)
        rows = [list(ladders).index(score.case.ladder.name) for score in members]
        ratios.scatter([score.ratio for score in members], rows, **style)
    times.set(xscale="log", yscale="log", xlim=ends, ylim=ends, title="Shaded: within 2×")
    times.set(xlabel="published time (s)", ylabel="predicted time (s)")
    times.legend(frameon=False)
    ratios.set(xscale="log", xlabel="predicted time / published time", title="Shaded: within 20%")
    ratios.set_xticks(ticks := [0.5, 0.7, 1, 1.4, 2], [f"{tick:g}" for tick in ticks])
    ratios.set_yticks(range(len(ladders)), [f"{name} ({gpu})" for name, gpu in ladders.items()])
    ratios.minorticks_off()
    ratios.invert_yaxis()
    figure.savefig(path, dpi=90, metadata={"Software": None})
