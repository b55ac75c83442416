"""What an answer may return, as JSON and back. Reading builds only the types named here."""

import base64
import reprlib
import sys
from collections.abc import Iterator, Mapping, MappingView, Sequence
from decimal import Decimal
from fractions import Fraction
from itertools import islice
from typing import Any

import ml_dtypes
import numpy as np

from warplab.classroom.evidence.files import BadEvidence, require
from warplab.numba_bridge.tensors import is_tensor

_COLLECTIONS = {each.__name__: each for each in (tuple, list, set, frozenset)}
_SMALL_FLOATS = {
    name: np.dtype(getattr(ml_dtypes, name))
    for name in ("bfloat16", "float8_e4m3fn", "float8_e5m2")
}
_MOST_BITS = 4096
_LONGEST_RANGE = 2**20


def encode_bytes(data: bytes) -> str:
    return base64.b64encode(data).decode()


def decode_bytes(text: str) -> bytes:
    return base64.b64decode(text, validate=True)


def encode(value: Any) -> Any:
    """Anything that is not data keeps only its type's name and how it prints."""
    try:
        return _encode(value)
    except Exception:
        return _opaque(value)


def is_opaque(encoded: Any) -> bool:
    """Whether any part of it was not data."""
    if not isinstance(encoded, list):
        return False
    return encoded[:1] == ["opaque"] or any(map(is_opaque, encoded))


def _opaque(value: Any) -> list[str]:
    return ["opaque", type(value).__name__, reprlib.repr(value)]


def _each(values: Any) -> list[Any]:
    return [_encode(value) for value in values]


def _encode(value: Any) -> Any:
    pd = sys.modules.get("pandas")
    match value:
        case np.generic() if value.dtype.kind != "O":
            return ["scalar", _encode(np.asarray(value))]
        case int() if value.bit_length() > _MOST_BITS:
            return ["opaque", "int", "a huge number"]
        case None | bool() | int() | float() | str():
            return value
        case bytes():
            return ["bytes", encode_bytes(value)]
        case complex():
            return ["complex", value.real, value.imag]
        case Fraction():
            return ["fraction", *_each(value.as_integer_ratio())]
        case Decimal():
            return ["decimal", str(value)]
        case range() if len(value) > _LONGEST_RANGE:
            return _opaque(value)
        case range():
            return ["range", value.start, value.stop, value.step]
        case np.ndarray() if value.dtype.kind in "biufc" or value.dtype.name in _SMALL_FLOATS:
            return ["array", value.dtype.name, value.shape, encode_bytes(value.tobytes())]
        case np.ndarray():
            return ["objects", value.dtype.kind == "U", value.shape, _each(value.ravel().tolist())]
        case Mapping():
            return ["dict", _each(value), _each(value.values())]
        case _ if value is ...:
            return ["ellipsis"]
        case _ if is_tensor(value):
            return _encode_tensor(value)
        case _ if pd and isinstance(value, pd.Series):
            return ["series", _each(value.index), _each(value)]
        case _ if pd and isinstance(value, pd.DataFrame):
            columns = [_each(column) for _, column in value.items()]
            return ["table", _each(value.index), _each(value.columns), columns]
        case Sequence() | set() | frozenset() | MappingView():
            kinds = (name for name, kind in _COLLECTIONS.items() if isinstance(value, kind))
            return [next(kinds, "list"), _each(value)]
        case zip() | map():
            return ["iterator", type(value).__name__, _each(islice(value, _LONGEST_RANGE))]
        case Iterator() if type(value).__name__ == "generator":
            return ["iterator", "generator", _each(islice(value, _LONGEST_RANGE))]
        case _ if hasattr(value, "__array__"):
            return _encode(np.asarray(value))
    return _opaque(value)


def _encode_tensor(tensor: Any) -> list[Any]:
    import torch

    flat = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.detach().reshape(-1))
    data = encode_bytes(flat.view(torch.uint8).numpy().tobytes())
    gradient = _encode(tensor.grad) if tensor.is_leaf else None
    return ["tensor", str(tensor.dtype).removeprefix("torch."), list(tensor.shape), data, gradient]


def decode(encoded: Any) -> Any:
    match encoded:
        case None | bool() | int() | float() | str():
            return encoded
        case ["ellipsis"]:
            return ...
        case ["bytes", str(data)]:
            return decode_bytes(data)
        case ["complex", float(real), float(imaginary)]:
            return complex(real, imaginary)
        case ["fraction", int(numerator), int(denominator)]:
            return Fraction(numerator, denominator)
        case ["decimal", str(text)]:
            return Decimal(text)
        case ["range", int(start), int(stop), int(step)]:
            require(len(range(start, stop, step)) <= _LONGEST_RANGE, "a range is too long")
            return range(start, stop, step)
        case ["scalar", ["array" | "objects", *_] as array]:
            return decode(array)[()]
        case ["array", str(name), [*shape], str(data)]:
            dtype = _SMALL_FLOATS[name] if name in _SMALL_FLOATS else np.dtype(name)
            require(dtype.kind in "biufc" or name in _SMALL_FLOATS, "an array is not of numbers")
            return np.frombuffer(decode_bytes(data), dtype).reshape(shape).copy()
        case ["objects", bool(is_text), [*shape], [*items]]:
            objects = np.fromiter(map(decode, items), object).reshape(shape)
            return objects.astype(str) if is_text else objects
        case ["dict", [*keys], [*values]]:
            return dict(zip(map(decode, keys), map(decode, values), strict=True))
        case ["tensor", str(name), [*shape], str(data), gradient]:
            return _decode_tensor(name, shape, decode_bytes(data), decode(gradient))
        case ["series", [*index], [*values]]:
            import pandas as pd

            return pd.Series(list(map(decode, values)), list(map(decode, index)))
        case ["table", [*index], [*names], [*columns]]:
            import pandas as pd

            cells = {number: list(map(decode, column)) for number, column in enumerate(columns)}
            table = pd.DataFrame(cells, list(map(decode, index)))
            return table.set_axis(list(map(decode, names)), axis="columns")
        case [str(kind), [*items]] if kind in _COLLECTIONS:
            return _COLLECTIONS[kind](map(decode, items))
        case ["iterator", str(name), [*items]]:
            values = list(map(decode, items))
            return type(name, (), {"__iter__": lambda _: iter(values)})()
        case ["opaque", str(name), str(text)]:
            return type(name, (), {"__repr__": lambda _: text})()
    raise BadEvidence("a value is of no known kind")


def _decode_tensor(name: str, shape: list[int], data: bytes, gradient: Any) -> Any:
    import torch

    dtype = vars(torch).get(name)
    require(isinstance(dtype, torch.dtype), "a tensor is of no known type")
    flat = torch.empty(len(data), dtype=torch.uint8)
    flat.numpy()[:] = np.frombuffer(data, np.uint8)
    tensor = flat.view(dtype).reshape(shape)
    tensor.grad = gradient
    return tensor
