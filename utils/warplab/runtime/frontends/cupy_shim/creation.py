"""CuPy's ways to make an array. NumPy makes the values, and they are copied to the device."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from warplab.runtime.frontends.cupy_shim.arrays import (
    array,
    asarray,
    asnumpy,
    device,
    from_host,
    ndarray,
    refusal,
)

_FILLED = ("zeros", "ones", "full", "arange", "linspace", "eye", "identity")
_DISTRIBUTIONS = (
    "rand",
    "randn",
    "random",
    "random_sample",
    "standard_normal",
    "normal",
    "uniform",
)
_GENERATOR_METHODS = ("random", "standard_normal", "uniform", "integers")

_state = np.random.RandomState()


def _uploading(make: Callable[..., Any]) -> Callable[..., ndarray]:
    def made(*arguments: Any, **options: Any) -> ndarray:
        with device().within():
            return from_host(make(*arguments, **options))

    return made


def _empty(shape: Any, dtype: Any = float, order: Any = "C") -> ndarray:
    return ndarray(shape, dtype, order=order)


def _empty_like(a: Any, dtype: Any = None, order: Any = "K", shape: Any = None) -> ndarray:
    if order in "KA":
        order = "F" if a.flags["F_CONTIGUOUS"] and not a.flags["C_CONTIGUOUS"] else "C"
    return _empty(a.shape if shape is None else shape, a.dtype if dtype is None else dtype, order)


def _full_like(a: Any, fill_value: Any, *arguments: Any, **options: Any) -> ndarray:
    result = _empty_like(a, *arguments, **options)
    result.fill(fill_value)
    return result


def _draw(name: str, *arguments: Any, dtype: Any = float, **options: Any) -> ndarray:
    return _uploading(np.asarray)(getattr(_state, name)(*arguments, **options), dtype)


class _Generator:
    def __init__(self, seed: Any = None) -> None:
        self._numpy = np.random.default_rng(seed)

    def __getattr__(self, name: str) -> Callable[..., ndarray]:
        if name not in _GENERATOR_METHODS:
            return refusal(f"cupy.random.Generator.{name}")
        return _uploading(getattr(self._numpy, name))


CREATION: dict[str, Any] = {
    "ndarray": ndarray,
    "empty": _empty,
    "array": array,
    "asarray": asarray,
    "asnumpy": asnumpy,
    "ascontiguousarray": partial(asarray, order="C"),
    "asfortranarray": partial(asarray, order="F"),
    "copy": lambda a, order="K": a.copy(order),
    "empty_like": _empty_like,
    "full_like": _full_like,
    "zeros_like": lambda a, *arguments, **options: _full_like(a, 0, *arguments, **options),
    "ones_like": lambda a, *arguments, **options: _full_like(a, 1, *arguments, **options),
    **{name: _uploading(getattr(np, name)) for name in _FILLED},
}
# A seed makes these repeatable, but they are not the numbers that cuRAND would give.
RANDOM: dict[str, Any] = {
    "seed": _state.seed,
    "default_rng": _Generator,
    "randint": partial(_draw, "randint", dtype=int),
    **{name: partial(_draw, name) for name in _DISTRIBUTIONS},
}
