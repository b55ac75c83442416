"""Read this folder's tables, in which each figure is a pair: its value and where it is from."""

import tomllib
from collections.abc import Mapping
from importlib import resources
from typing import Any


def read_table(name: str, package: str = "warplab.hardware") -> dict[str, Any]:
    return tomllib.loads(resources.files(package).joinpath(name).read_text("utf-8"))


_SOURCES = read_table("sources.toml")


def spelled_out(remark: str, sources: Mapping[str, str] = _SOURCES) -> str:
    """A remark is "assumed: why", or a key of `sources`, perhaps with ": " and a note."""
    mark, _, note = remark.partition(": ")
    if mark == "assumed":
        return remark
    return f"sourced: {sources[mark]}" + (f" ({note})" if note else "")


def as_fields(entry: Mapping[str, Any], sources: Mapping[str, str] = _SOURCES) -> dict[str, Any]:
    """Each figure's value, and under "sources" where each is from."""
    origins = {figure: spelled_out(remark, sources) for figure, (_, remark) in entry.items()}
    return {figure: value for figure, (value, _) in entry.items()} | {"sources": origins}
