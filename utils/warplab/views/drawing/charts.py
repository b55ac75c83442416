"""Charts with axes: the style that Matplotlib draws them in, and how one becomes a `Picture`.

Matplotlib is imported when an image is first asked for, so the plain-text form does not wait for
it. A `draw` function runs only then: give it copies of whatever its caller could still change.
"""

import io
import math
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING, Any, Literal

from warplab.model.timing import format_seconds
from warplab.views.drawing.canvas import LETTER_WIDTH, SANS, WIDTH, Canvas, Picture, all_text
from warplab.views.drawing.colours import (
    BLUE,
    GREEN,
    GREY,
    HATCH_LINES,
    HATCHED,
    INK,
    PALE_GREY,
    PAPER,
    RULE,
)
from warplab.wording import shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes as Axes
else:
    Axes = Any

_STYLE: dict[str, Any] = {
    "font.family": "DejaVu Sans",
    "font.size": 12,
    "text.color": INK,
    "text.parse_math": False,
    "axes.axisbelow": True,
    "axes.edgecolor": RULE,
    "axes.formatter.limits": (-5, 8),
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.labelcolor": INK,
    "axes.labelpad": 8,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 13,
    "figure.constrained_layout.h_pad": 0.08,
    "figure.constrained_layout.w_pad": 0.22,
    "grid.color": PALE_GREY,
    "legend.columnspacing": 1.4,
    "legend.frameon": False,
    "lines.linewidth": 2,
    "lines.markeredgecolor": PAPER,
    "lines.markersize": 11,
    "svg.fonttype": "none",
    "xtick.color": RULE,
    "xtick.labelcolor": GREY,
    "ytick.color": RULE,
    "ytick.labelcolor": GREY,
}
_LETTER = _STYLE["font.size"] * LETTER_WIDTH[SANS]
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
LONGEST_NAME = 40


@dataclass(frozen=True)
class Plot:
    """One pair of axes. Lengths are in pixels, which here are also Matplotlib's points."""

    draw: Callable[[Axes], object]
    height: float
    margins: tuple[float, float, float, float] | None = None
    """Left, bottom, right and top, where plots must share a scale. Otherwise the labels decide."""
    width: float = WIDTH

    def render(self, format: str, salt: str = "", **options: Any) -> bytes:
        """Whatever the learner's rcParams are, and without pyplot. `salt` makes the SVG's ids."""
        from matplotlib import style
        from matplotlib.figure import Figure

        with style.context(["default", _STYLE, {"svg.hashsalt": salt}]), warnings.catch_warnings():
            # The browser draws an SVG's text, and has fonts for more scripts.
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
            size = self.width / 72, self.height / 72
            figure = Figure(size, 72, layout=None if self.margins else "constrained")
            if self.margins:
                left, bottom, right, top = self.margins
                across, up = self.width, self.height
                figure.subplots_adjust(left / across, bottom / up, 1 - right / across, 1 - top / up)
            self.draw(figure.subplots())
            image = io.BytesIO()
            figure.savefig(image, format=format, **options)
        return image.getvalue()


def chart(
    title: str,
    *plots: Plot,
    subtitle: str = "",
    text: str = "",
    notes: Sequence[str] = (),
    alt: str = "",
) -> Picture:
    """The plots one beneath another, between a heading and the notes. `text` is for a terminal."""
    alt, text = alt or f"{title}.", all_text(text, notes)

    def draw() -> bytes:
        canvas = Canvas()
        y = canvas.heading(title, subtitle) - 8
        for plot in plots:
            canvas.embed(y, _shapes(plot, salt=ascii((alt, text, y))))
            y += plot.height
        return canvas.picture(WIDTH, canvas.notes(y + 12, notes), alt).data

    return Picture(draw, "image/svg+xml", WIDTH, alt, text)


def _shapes(plot: Plot, salt: str) -> str:
    """Without the date, the style sheet and the numbered ids, which would clash in a notebook."""
    svg = plot.render("svg", salt, transparent=True).decode()
    shapes = svg[svg.index("<g ") : svg.rindex("</svg>")]
    shapes = re.sub(r'<g id="[^"]*"', "<g", shapes)
    return re.sub(r"(<text [^>]*)'DejaVu Sans'", rf"\1{SANS}", shapes)


def number_label(value: float, _position: object = None) -> str:
    if 1e-3 <= value < 1e6:
        return f"{value:,g}"
    digit, power = f"{value:.0e}".split("e")
    return f"{digit}×10".removeprefix("1×") + str(int(power)).translate(_SUPERSCRIPTS)


def time_axis(axes: Axes, seconds: float, label: str) -> None:
    axes.set(xlim=(0, seconds), xlabel=label)
    axes.locator_params(axis="x", nbins=9, steps=[1, 2, 5, 10])
    axes.xaxis.set_major_formatter(lambda tick, _: format_seconds(tick, 2) if tick else "0")


def log_axis(axes: Axes, name: Literal["x", "y"], values: Iterable[float], room: float = 1) -> None:
    """Over whole powers of ten, which reach past the finite values by the factor `room`."""
    from matplotlib.ticker import LogLocator, NullLocator

    finite = [value for value in values if math.isfinite(value)]
    low = math.floor(math.log10(min(finite) / room))
    high = max(low + 1, math.ceil(math.log10(max(finite) * room)))
    axes.set(**{f"{name}scale": "log", f"{name}lim": (10.0**low, 10.0**high)})
    axis = axes.xaxis if name == "x" else axes.yaxis
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high - low < 3 else (1,), numticks=10))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(number_label)


def count_axis(axes: Axes, counts: Sequence[int], label: str) -> list[int]:
    """A logarithmic x axis. Gives those of the rising `counts` that have room for a tick."""
    axes.set(xscale="log", xlabel=label)
    low, high = axes.get_xlim()
    pixels, ticks = axes.bbox.width / math.log(high / low), list(counts[:1])
    for count in counts[1:]:
        if pixels * math.log(count / ticks[-1]) >= _LETTER * max(8, len(f"{count:,} ")):
            ticks.append(count)
    axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    axes.minorticks_off()
    return ticks


def name_rows(axes: Axes, names: Iterable[object], notes: Iterable[str] = ()) -> None:
    """Row 0 is at the top. Each has its name on the left, and any note on the right."""
    labels = [shortened(str(name), LONGEST_NAME) for name in names]
    axes.set_yticks(range(len(labels)), labels, color=INK)
    axes.set_ylim(max(len(labels), 1) - 0.5, -0.5)
    axes.tick_params("y", length=0, pad=8)
    axes.grid(False, axis="y")
    for row, note in enumerate(notes):
        label(axes, note, (1, row), (10, 0), xycoords=axes.get_yaxis_transform())


def label(
    axes: Axes, words: str, point: tuple[float, float], offset: tuple[float, float], **options: Any
) -> None:
    """Text beside a point, on paper so that a line behind it does not strike it out."""
    side = "left" if offset[0] > 0 else "right" if offset[0] < 0 else "center"
    paper = {"facecolor": PAPER, "edgecolor": "none", "pad": 1}
    options = {"ha": side, "va": "center", "bbox": paper, "annotation_clip": False, **options}
    axes.annotate(words, point, offset, textcoords="offset points", **options)


def label_clear_of_lines(axes: Axes, labels: Iterable[tuple[str, tuple[float, float]]]) -> None:
    """Each text as near to its point as the lines, markers and earlier texts allow.

    The plot needs `margins`, so that nothing moves afterwards.
    """
    from matplotlib.transforms import Bbox

    paths = [axes.transData.transform_path(line.get_path()) for line in axes.lines]
    boxes = [line.get_window_extent() for line in axes.lines if line.get_marker() != "None"]

    def is_clear(box: Bbox) -> bool:
        is_inside = axes.bbox.contains(*box.min) and axes.bbox.contains(*box.max)
        is_crossed = any(path.intersects_bbox(box, filled=False) for path in paths)
        return is_inside and not is_crossed and not box.count_overlaps(boxes)

    for words, point in labels:
        (x, y), wide = axes.transData.transform(point), _LETTER * len(words) + 4
        places = {
            (across, up): Bbox.from_bounds(x + across - wide / 2, y + up - 8, wide, 16)
            for up in sorted(range(-140, 141, 4), key=abs)
            for across in (wide / 2 + 8, -wide / 2 - 8, wide / 5, -wide / 5)
        }
        offset = next((at for at, box in places.items() if is_clear(box)), next(iter(places)))
        boxes.append(places[offset])
        leader = {"arrowstyle": "-", "color": GREY, "lw": 0.7} if abs(offset[1]) > 12 else None
        label(axes, words, point, offset, ha="center", arrowprops=leader)


def _paint(fill: str, edge: object) -> dict[str, Any]:
    if fill == HATCHED:
        return {"facecolor": PAPER, "edgecolor": HATCH_LINES, "hatch": "////", "linewidth": 0.5}
    return {"facecolor": fill, "edgecolor": edge, "linewidth": 0.6}


def bars(
    axes: Axes, row: int, spans: Sequence[tuple[float, float, str]], fill: str, edge: str = PAPER
) -> None:
    """Each span is a start, a length, and words that are shown if they fit. Set `xlim` first."""
    pixel = axes.get_xlim()[1] / axes.bbox.width
    extents = [(start, max(length, pixel)) for start, length, _ in spans if length > 0]
    # An edge in the paper's colour would cover a thin bar.
    edges = ["none" if edge == PAPER and length < 3 * pixel else edge for _, length in extents]
    axes.broken_barh(extents, (row - 0.39, 0.78), **_paint(fill, edges))
    ink = PAPER if fill in (BLUE, GREEN) else INK
    for start, length, words in spans:
        if words and length > pixel * 1.15 * _LETTER * len(words):
            axes.text(start + length / 2, row, words, color=ink, ha="center", va="center_baseline")


def legend(axes: Axes, entries: Iterable[tuple[Any, object]], **options: Any) -> None:
    """Each entry is a line or a fill, and its name. It lies above the axes unless told where."""
    from matplotlib.patches import Patch

    keys, names = zip(*entries, strict=True)
    handles = [Patch(**_paint(key, GREY)) if isinstance(key, str) else key for key in keys]
    labels = [shortened(str(name), LONGEST_NAME) for name in names]
    columns = int(axes.bbox.width / (_LETTER * fmean(map(len, labels)) + 46))
    above = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": columns, "borderpad": 0}
    # Matplotlib 3.9 would leave out a name that starts with an underscore.
    drawn = axes.legend(handles, [" "] * len(handles), **(options or above))
    for text, words in zip(drawn.texts, labels, strict=True):
        text.set_text(words)
