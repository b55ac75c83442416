"""Lets a result show itself without knowing how: warplab.views registers the renderings."""

import os
import sys
from functools import singledispatch
from importlib import import_module
from typing import Any


@singledispatch
def as_text(result: object) -> str:
    return object.__repr__(result)


@singledispatch
def as_html(result: object) -> str | None:
    return None


class Displayable:
    """It may have been made with no public name in use, so it first has the views registered."""

    def __repr__(self) -> str:
        import_module("warplab._public")
        return as_text(self)

    def _repr_html_(self) -> Any:
        import_module("warplab._public")
        return as_html(self)


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def on_colab() -> bool:
    """In one of its kernels, or in a program that was started there."""
    return "google.colab" in sys.modules or "COLAB_RELEASE_TAG" in os.environ


def show(*results: object) -> None:
    """Display each of the `results` in a notebook, or print each in a script."""
    for result in results:
        if in_notebook() and not isinstance(result, str):
            sys.modules["IPython"].display.display(result)
        else:
            print(result)
