"""A lab's links, for a notebook that travels alone."""

import re
from collections.abc import Callable, Sequence

from warplab.course.notebooks.bundled import GLOSSARY_LINK, glossary, relinked
from warplab.course.notebooks.source import Cell

_ENTRY = re.compile(r"(?ms)^### ([^\n]+)\n(.*?)(?=^#{1,3} |\Z)")
_LINK_WITHIN = re.compile(r"\]\(#([\w-]+)\)")


def self_contained(cells: Sequence[Cell], address: Callable[[str], str | None]) -> list[Cell]:
    """The glossary entries that the cells link to come along, in one more cell.

    `address` gives the new target of every other link, or None to leave only its words.
    """
    used: set[str] = set()
    is_linked = any(GLOSSARY_LINK in cell.text for cell in cells)
    entries = _entries() if is_linked else {}

    def in_the_lab(target: str) -> str | None:
        file, _, anchor = target.partition("#")
        if file != GLOSSARY_LINK:
            return address(target)
        if anchor not in entries:
            return None
        used.add(anchor)
        return f"#term-{anchor}"

    def in_an_entry(target: str) -> str | None:
        file, _, anchor = target.partition("#")
        if file == GLOSSARY_LINK:
            return f"#term-{anchor}" if anchor in used else None
        return address(file.removeprefix("../labs/")) if file.startswith("../labs/") else None

    cells = relinked(cells, in_the_lab)
    if not used:
        return cells
    brought = (entry for anchor, entry in entries.items() if anchor in used)
    text = _LINK_WITHIN.sub(rf"]({GLOSSARY_LINK}#\1)", "\n\n".join(["## Glossary", *brought]))
    return [*cells, *relinked([Cell("markdown", text, {})], in_an_entry)]


def _entries() -> dict[str, str]:
    """By their anchors in the glossary. Colab finds a link's target by name, and Jupyter by id."""
    entries = {}
    for term, meaning in _ENTRY.findall(glossary()):
        anchor = re.sub(r"[^\w -]", "", term.strip().lower()).replace(" ", "-")
        target = f'<a name="term-{anchor}" id="term-{anchor}"></a>'
        # Headings are in lower case, so an entry for a name such as DRAM spells it itself.
        is_named = f"**{term.strip()}**" in meaning.lower()
        entries[anchor] = target + f"**{term}.** " * (not is_named) + meaning.strip()
    return entries
