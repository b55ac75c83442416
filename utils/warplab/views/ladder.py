"""The ladder as a table and a plot."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from warplab.hardware.instructions import TENSOR_CORES
from warplab.model.constants import MEDIAN_ERROR
from warplab.model.timing import Timing, format_seconds, origin, significant
from warplab.runtime.timing.cublas import Reference
from warplab.views.drawing import charts, html
from warplab.views.drawing.canvas import Picture
from warplab.views.drawing.colours import BLUE, GREY, ORANGE, PAPER, RED

if TYPE_CHECKING:
    import pandas as pd

_TEXT_COLUMNS = ("rung", "inputs", "limited by", "clock", "when")


@dataclass(frozen=True)
class Result:
    name: str
    lab: str
    dtype: str
    timing: Timing
    tflops: float
    speedup: float | None
    """Over the rung before."""
    is_yours: bool = False
    is_saved: bool = False

    @property
    def label(self) -> str:
        whose = " (your best)" if self.is_saved else " (yours)" * self.is_yours
        return f"{self.lab} {self.name}{whose}"


@dataclass(frozen=True)
class Missing:
    """A rung that the GPU cannot run."""

    name: str
    lab: str
    dtype: str
    needs: str
    gpu_with_it: str

    @property
    def label(self) -> str:
        return f"{self.lab} {self.name}"


def _when(row: Result) -> str:
    return "saved" if row.is_saved else row.timing.age or "now"


def _rate(row: Result, digits: int) -> str:
    return significant(row.tflops, digits) + "*" * bool(row.timing.age)


def _clock(timing: Timing) -> str:
    if not timing.clock_mhz:
        return "unknown"
    return f"{timing.clock_mhz:,} MHz" + f", {timing.throttled_by}" * bool(timing.throttled_by)


def _conditions(row: Result) -> dict[str, object]:
    return {
        "spread": row.timing.spread,
        "clock MHz": row.timing.clock_mhz,
        "throttled by": row.timing.throttled_by,
        "when": _when(row),
    }


def _condition_cells(row: Result) -> list[str]:
    spread = row.timing.spread
    return ["" if spread is None else format_seconds(spread, 2), _clock(row.timing), _when(row)]


def _about(reference: Reference) -> str:
    if not (timing := reference.timing):
        return reference.note
    return f"{reference.note}; clock {_clock(timing)}; {timing.age or 'now'}"


@dataclass(frozen=True, repr=False)
class Ladder:
    """Results of one kind, on one GPU and at one size, and cuBLAS for each input type."""

    size: int
    results: Sequence[Result]
    references: dict[str, Reference]
    notes: Sequence[str] = ()
    missing: Sequence[Missing] = ()
    saved: Sequence[Result] = ()
    """The learner's best from other runs, timed alike."""
    kind_and_gpu: tuple[str, str] = ("", "")
    """For a ladder with no results, as in a handout whose reference kernels are left out."""
    refusal: Sequence[str] = ()
    """Why the learner's kernel, which passes its check, has no time at this size."""

    @property
    def kind(self) -> str:
        return self.results[0].timing.kind if self.results else self.kind_and_gpu[0]

    @property
    def gpu(self) -> str:
        return self.results[0].timing.gpu if self.results else self.kind_and_gpu[1]

    @property
    def title(self) -> str:
        return f"{self.size}³ matmul, {origin(self.kind, self.gpu)}"

    @property
    def caveat(self) -> str:
        """What the shares of the references are, unless both sides of each were measured."""
        nouns = {"published": "a published figure", "peak": "the hardware's peak"}
        kinds = {reference.kind for reference in self.references.values()}
        under = " or ".join(noun for kind, noun in nouns.items() if kind in kinds)
        if self.kind == "measured":
            return under and f"A share of {under} is no comparison on your own GPU."
        is_above = any(r.tflops > self.references[r.dtype].tflops for r in self.results)
        return (
            f"Each share is a prediction over {under}. Against published results, the model's"
            f" median error is {MEDIAN_ERROR:.0%}."
        ) + is_above * " Over 100% is no win: the two differ in clock and in method."

    @property
    def _rows(self) -> list[Result | Missing]:
        rows: list[Result | Missing] = [*self.results, *self.saved, *self.missing]
        return sorted(rows, key=lambda row: row.lab)

    def _lack(self, rung: Missing) -> str:
        return f"the {self.gpu} has no {rung.needs}"

    @property
    def table(self) -> "pd.DataFrame":
        """A rung that the GPU cannot run has no figures, and a column "not run" says why."""
        import pandas as pd

        def figures(row: Result | Missing) -> dict[str, object]:
            if isinstance(row, Missing):
                return {"not run": self._lack(row)}
            return {
                f"{self.kind} seconds": row.timing.seconds,
                f"{self.kind} TFLOP/s": row.tflops,
                "speed-up": row.speedup,
                "reference": self.references[row.dtype].name,
                "share of reference": row.tflops / self.references[row.dtype].tflops,
                **({"limited by": row.timing.bound} if row.timing.bound else {}),
                **(_conditions(row) if self.kind == "measured" else {}),
            }

        return pd.DataFrame(
            {"rung": row.label, "inputs": row.dtype, "gpu": self.gpu, **figures(row)}
            for row in self._rows
        )

    @property
    def _digits(self) -> int:
        return 3 if self.kind == "measured" else 2

    def _figures(self, row: Result | Missing) -> list[str]:
        if isinstance(row, Missing):
            return [f"no {row.needs}", *[""] * (3 + len(self._last_columns))]
        return [
            row.timing.duration + row.timing.omission,
            significant(row.tflops, self._digits),
            f"{significant(row.speedup, 2)}×" if row.speedup else "",
            f"{significant(100 * row.tflops / self.references[row.dtype].tflops, 2)}%",
            *(_condition_cells(row) if self.kind == "measured" else [row.timing.bound or ""]),
        ]

    @property
    def _last_columns(self) -> list[str]:
        return ["spread", "clock", "when"] if self.kind == "measured" else ["limited by"]

    def _cells(self) -> tuple[list[str], list[list[str]], list[int]]:
        header = ["rung", "inputs", f"{self.kind} time", "TFLOP/s", "speed-up", "of reference"]
        header += self._last_columns
        rows = [[row.label, row.dtype, *self._figures(row)] for row in self._rows]
        return header, rows, [n for n, name in enumerate(header) if name in _TEXT_COLUMNS]

    def _remarks(self) -> list[str]:
        """On how the measurements were made."""
        timings = [row.timing for row in self.results]
        timings += [ref.timing for ref in self.references.values() if ref.timing]
        remarks = [
            f"The time of {row.label} includes Python's: {row.timing.includes_host}."
            for row in self.results
            if row.timing.includes_host
        ]
        if any(timing.throttled_by for timing in timings):
            remarks.append(
                "A word beside a clock is what throttled the GPU: it lowered its clock to stay"
                " within a limit. Such a time varies with how warm the GPU is."
            )
        if any(timing.age for timing in timings):
            remarks.append(
                "Earlier measurements on this GPU are used again, to keep it cool. To repeat them,"
                " give wl.ladder fresh=True, or `warplab ladder` --fresh."
            )
        return remarks

    def _footnotes(self) -> list[str]:
        references = [
            f"Reference: {ref.name}, {ref.tflops:,.4g} TFLOP/s ({_about(ref)})."
            for ref in self.references.values()
        ]
        lacks = [
            f"{rung.label} is not run, because {self._lack(rung)}. The {rung.gpu_with_it} has"
            f" {'them' if rung.needs == TENSOR_CORES else 'it'}."
            for rung in self.missing
        ]
        return [*references, *filter(None, [self.caveat]), *self._remarks(), *lacks, *self.notes]

    def __repr__(self) -> str:
        table = html.text_table(*self._cells())
        return "\n".join([self.title, table, *self.refusal, *self._footnotes()])

    def _repr_html_(self) -> str:
        notes = (html.paragraph(note, GREY) for note in self._footnotes())
        parts = [html.heading(self.title), html.table(*self._cells())]
        if self.refusal:
            parts += [html.heading(self.refusal[0], RED), *map(html.paragraph, self.refusal[1:])]
        return html.card(RED if self.refusal else BLUE, *parts, *notes)

    def plot(self) -> Picture:
        """Each rung's speed, beside the references."""
        timed = [row for row in self._rows if isinstance(row, Result)]
        title = self.title + " (* earlier)" * any(row.timing.age for row in timed)
        # One line for each rung, with the learner's point beside the reference's.
        lines = list(dict.fromkeys(f"{row.lab} {row.name}" for row in self._rows))
        plot = charts.Plot(
            lambda axes: self._draw(axes, title, lines, timed), 170 + 36 * len(lines), width=660
        )
        rates = [f"{row.label} {_rate(row, self._digits)}" for row in timed]
        rates += [f"{rung.label} not run" for rung in self.missing]
        alt = f"{title}, in TFLOP/s: {', '.join(rates)}."
        return Picture(lambda: plot.render("png", dpi=133), "image/png", 760, alt)

    def _draw(self, axes: charts.Axes, title: str, lines: list[str], timed: list[Result]) -> None:
        # Points, because a bar's length means nothing on a logarithmic axis.
        speeds = [each.tflops for each in timed] + [r.tflops for r in self.references.values()]
        charts.log_axis(axes, "x", speeds)
        charts.name_rows(axes, lines)
        axes.grid(True, axis="y")
        self._draw_points(axes, lines, timed)
        for rung in self.missing:
            words, place = f"not run: {self._lack(rung)}", (0, lines.index(rung.label))
            charts.label(
                axes, words, place, (10, 0), xycoords=axes.get_yaxis_transform(), color=GREY
            )
        for reference, style in zip(self.references.values(), ("--", ":"), strict=False):
            label = f"{reference.name}: {reference.tflops:,.4g}"
            label += " (earlier)" * bool(reference.timing and reference.timing.age)
            axes.axvline(reference.tflops, color=GREY, linewidth=1.5, linestyle=style, label=label)
        error = f"; the model's median error is {MEDIAN_ERROR:.0%}" * (self.kind == "predicted")
        axes.set(xlim=(min(speeds) / 6, max(speeds) * 5), title=title)
        axes.set_xlabel(f"{self.kind} TFLOP/s (logarithmic{error})")
        axes.figure.legend(loc="outside lower center", ncols=2)

    def _draw_points(self, axes: charts.Axes, lines: list[str], timed: list[Result]) -> None:
        styles: dict[bool, dict[str, Any]] = {
            False: {"label": "the course's kernel", "color": BLUE, "marker": "o", "s": 180},
            True: {"label": "yours", "color": ORANGE, "marker": "D", "s": 64, "edgecolor": PAPER},
        }
        for is_yours, style in styles.items():
            if chosen := [row for row in timed if row.is_yours == is_yours]:
                places = [lines.index(f"{row.lab} {row.name}") for row in chosen]
                axes.scatter([row.tflops for row in chosen], places, zorder=4, **style)
        for place, line in enumerate(lines):
            # The slower of two has its figure on the left, and the faster on the right.
            points = sorted(
                (row for row in timed if f"{row.lab} {row.name}" == line),
                key=lambda row: (row.tflops, row.is_yours),
            )
            for row, side in zip(points, (-1, 1), strict=False):
                words = "yours " * row.is_yours + _rate(row, self._digits)
                charts.label(axes, words, (row.tflops, place), (14 * side, 0))
