"""A lab as an .ipynb file, and whether somebody has worked in one."""

import hashlib
import json
from pathlib import Path
from typing import Any

from warplab.course.notebooks.source import Cell

FORMAT_VERSION = 1


def fingerprint(cells: list[dict[str, Any]]) -> str:
    written = [(cell["cell_type"], "".join(cell["source"])) for cell in cells]
    return hashlib.sha256(json.dumps(written).encode()).hexdigest()[:16]


def notebook_text(name: str, cells: list[Cell]) -> str:
    import nbformat.v4 as notebook

    makers = {"code": notebook.new_code_cell, "markdown": notebook.new_markdown_cell}
    made = [
        makers[cell.kind](cell.text, metadata=cell.metadata, id=f"cell-{number}")
        for number, cell in enumerate(cells)
    ]
    metadata = {
        "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"},
        "language_info": {"name": "python"},
        # The fingerprint tells a notebook that is out of date from one that somebody has worked in.
        "warplab": {"version": FORMAT_VERSION, "lab": name, "fingerprint": fingerprint(made)},
    }
    return str(notebook.writes(notebook.new_notebook(cells=made, metadata=metadata))) + "\n"


def origin_of(notebook: bytes) -> str | None:
    """The fingerprint that it was generated with. None if it is damaged, or not one of ours."""
    try:
        stamp = json.loads(notebook)["metadata"]["warplab"]
        return str(stamp["fingerprint"]) if stamp["version"] == FORMAT_VERSION else None
    except (ValueError, KeyError, TypeError, RecursionError):
        return None


def holds_work(path: Path) -> bool:
    """Whether somebody has changed this notebook's cells since it was generated."""
    if path.suffix != ".ipynb" or not path.exists():
        return False
    if (origin := origin_of(notebook := path.read_bytes())) is None:
        return True
    try:
        cells = json.loads(notebook)["cells"]
        # Running the last cell adds an empty one.
        filled = [cell for cell in cells if "".join(cell["source"]).strip()]
        return origin not in (fingerprint(cells), fingerprint(filled))
    except (KeyError, TypeError):
        return True
