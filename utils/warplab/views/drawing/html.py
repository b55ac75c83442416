"""Builds all of warplab's HTML.

What a notebook shows has inline styles, which neither leak into it nor follow its theme. A whole
page has a style sheet, and uses classes.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path

from warplab.views.drawing.canvas import MONO, SANS, as_page, save_as
from warplab.views.drawing.colours import GREY, INK, PAPER, RULE


class Html(str):
    """Text that is already markup. Everything else is escaped."""


@dataclass(frozen=True, repr=False)
class Tables:
    """As HTML for a notebook and as text for a terminal."""

    html: str
    text: str

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return self.html

    def save(self, path: str | Path) -> None:
        page = as_page(self.html)
        save_as(Path(path), "text/html", page, page)


def tag(name: str, /, *contents: object, kind: str = "", **attributes: str) -> Html:
    """Contents that are not `Html` are escaped. `kind` is the element's class."""
    attributes |= {"class": kind} if kind else {}
    opening = "".join(f' {key}="{escape(value)}"' for key, value in attributes.items())
    inside = "".join(each if isinstance(each, Html) else escape(str(each)) for each in contents)
    return Html(f"<{name}{opening}>{inside}</{name}>")


def _without_maths(content: object) -> Html:
    # Notebooks would typeset whatever lies between two dollar signs.
    if isinstance(content, Html):
        return content
    return Html(escape(str(content)).replace("$", "<span>$</span>"))


def element(name: str, style: str, *contents: object) -> Html:
    """A `tag` for a notebook."""
    return tag(name, *map(_without_maths, contents), style=style)


def card(accent: str, *contents: object) -> Html:
    style = (
        f"background:{PAPER};color:{INK};font:13px/1.5 {SANS};border:1px solid {RULE};"
        f"border-left:5px solid {accent};border-radius:4px;padding:8px 12px;overflow-x:auto"
    )
    return element("div", style, *contents)


def heading(text: str, colour: str = INK) -> Html:
    return element("div", f"font-weight:600;font-size:14px;color:{colour}", text)


def paragraph(text: str, colour: str = INK) -> Html:
    """Indented lines are quoted source, and keep their spacing."""
    quoted = f"white-space:pre-wrap;font:12px/1.6 {MONO}"
    lines = [element("div", quoted if x.startswith("  ") else "", x) for x in text.split("\n")]
    return element("div", f"color:{colour};margin-top:3px", *lines)


def code(text: str, style: str = "") -> Html:
    """A line of code in a table. Where the page is narrow it wraps, under its own indentation."""
    # In pixels, since an untrusted notebook drops lengths in ch.
    indent = 14 + 4 * (len(text) - len(text.lstrip()))
    wrapping = (
        "white-space:pre-wrap;overflow-wrap:anywhere;box-sizing:border-box;min-width:160px;"
        f"padding-left:{indent}px;text-indent:-14px"
    )
    return element("div", f"font-family:{MONO};font-size:11px;{wrapping};{style}", text.strip())


def table(header: Sequence[str], rows: Iterable[Sequence[object]], left: Sequence[int]) -> Html:
    """Columns are right-aligned, except those in `left`."""

    def row(name: str, cells: Sequence[object], style: str) -> Html:
        aligned = (
            element(name, f"{style};text-align:{'left' if n in left else 'right'}", cell)
            for n, cell in enumerate(cells)
        )
        return element("tr", f"background:{PAPER}", *aligned)

    cell = f"border:0;padding:1px {4 if len(header) > 7 else 9}px;max-width:none"
    top = (
        f"{cell};color:{GREY};font-weight:500;vertical-align:bottom;border-bottom:1px solid {RULE}"
    )
    plain = f"{cell};color:{INK};white-space:nowrap;vertical-align:top"
    body = (row("td", cells, plain) for cells in rows)
    style = "border-collapse:collapse;margin:6px 0;font-size:12px;table-layout:auto;width:auto"
    return element("table", style, row("th", header, top), *body)


def page_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], numbers: Sequence[int] = ()
) -> Html:
    """For a whole page, whose style sheet has the classes "number" and "scroll"."""

    def row(name: str, cells: Sequence[object]) -> Html:
        kinds = ("number" * (place in numbers) for place in range(len(cells)))
        return tag("tr", *(tag(name, x, kind=kind) for x, kind in zip(cells, kinds, strict=True)))

    body = (row("td", cells) for cells in rows)
    return tag("div", tag("table", row("th", header), *body), kind="scroll")


def text_table(header: Sequence[str], rows: Iterable[Sequence[object]], left: Sequence[int]) -> str:
    lines = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if n in left else cell.rjust(width)
            for n, (cell, width) in enumerate(zip(line, widths, strict=True))
        ).rstrip()
        for line in lines
    )
