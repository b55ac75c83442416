"""The drawings that explain an idea in the labs. They show no kernel's behaviour."""

import importlib
import pkgutil

from warplab.views.diagrams.parts import DIAGRAMS
from warplab.views.drawing.canvas import Picture

__all__ = ["DIAGRAMS", "diagram"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")


def diagram(name: str) -> Picture:
    if name not in DIAGRAMS:
        raise ValueError(f"There is no diagram {name!r}. There are: {', '.join(DIAGRAMS)}.")
    return DIAGRAMS[name]()
