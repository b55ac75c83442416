"""Write the lists of labs from the lab.toml files: in the README, in lab 00, and as links."""

import re
from collections.abc import Sequence
from itertools import groupby, pairwise
from operator import attrgetter
from pathlib import Path

from warplab.course.catalogue import Lab

_README_TABLE = re.compile(r"(?m)^(\| Lab \| You learn \|\n.*\n)(?:\|.*\n)*")
_MAP_HEADING = "# | Lab | You learn to |\n# |:--|:--|\n"
_MAP_TABLE = rf"{re.escape(_MAP_HEADING)}(?:# \|.*\n)*"


def readme_with_table(readme: str, labs: Sequence[Lab]) -> str:
    rows = []
    for part, members in groupby(labs, attrgetter("part")):
        rows += [f"| **{part}** | |\n"] * (part != labs[0].part)
        rows += [
            f"| [{lab.number} {lab.title}](labs/{lab.name}.ipynb) | {lab.topics} |\n"
            for lab in members
        ]
    return _README_TABLE.sub(lambda table: table[1] + "".join(rows), readme)


def with_listings(sources: dict[Path, str], labs: Sequence[Lab]) -> dict[Path, str]:
    """The labs' sources, with the map in the first, and in each a link to the next."""
    paths = {path.stem: path for path in sources}
    texts = dict(sources)
    for lab, following in pairwise(labs):
        texts[paths[lab.name]] = _with_link(texts[paths[lab.name]], following)
    texts[paths[labs[0].name]] = _with_map(texts[paths[labs[0].name]], labs[1:])
    return texts


def _with_map(source: str, labs: Sequence[Lab]) -> str:
    """Each part has a table, under a paragraph that is written by hand or else is only its name."""
    end = 0
    for part, members in groupby(labs, attrgetter("part")):
        rows = (f"# | [{lab.name}]({lab.name}.ipynb) | {lab.learn_to} |\n" for lab in members)
        table = _MAP_HEADING + "".join(rows)
        if old := re.search(rf"\*\*{re.escape(part)}\.?\*\*(?s:.*?)({_MAP_TABLE})", source):
            start, end = old.span(1)
        else:
            start, table = end, f"#\n# **{part}**\n#\n{table}"
        source, end = source[:start] + table + source[end:], start + len(table)
    return source


def _with_link(source: str, following: Lab) -> str:
    """As a new last cell, unless the author has written a link."""
    if f"]({following.name}.ipynb)" in source:
        return source
    link = f"[lab {following.number}]({following.name}.ipynb)"
    return f"{source}\n# %% [markdown]\n# Next is {link}: {following.title}.\n"
