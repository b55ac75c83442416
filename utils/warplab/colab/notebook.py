"""A lab as a notebook for Colab."""

import json
from collections.abc import Sequence

from warplab.course.notebooks.ipynb import notebook_text
from warplab.course.notebooks.source import Cell

_ON_A_T4 = {"accelerator": "GPU", "colab": {"gpuType": "T4", "provenance": []}}


def colab_text(name: str, cells: Sequence[Cell]) -> str:
    """It asks for a T4, which Colab lets the learner do without."""
    notebook = json.loads(notebook_text(name, list(cells)))
    notebook["metadata"] |= _ON_A_T4
    return json.dumps(notebook, indent=1, ensure_ascii=False) + "\n"
