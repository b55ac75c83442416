"""The operations that PyTorch's dispatcher is asked for. Importing this imports PyTorch."""

import math
import os
import re
import sys
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from traceback import walk_stack
from typing import Any

import pandas as pd
import torch

try:
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import tree_leaves
    from torch.utils.flop_counter import flop_registry
except ImportError as error:
    message = f"warplab cannot listen to the dispatcher of PyTorch {torch.__version__}: {error}"
    raise ImportError(message) from None

COLUMNS = ["part", "operation", "inputs", "flops", "bytes"]

_TORCH = str(Path(torch.__file__).parent) + os.sep
_TABLE = "packaged/ATen/native/native_functions.yaml"
_NO_DATA_MOVED = re.compile(r"_unsafe_view|(new_)?empty.*|lift_fresh")


def _tensors(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def _bytes(tensor: torch.Tensor) -> int:
    """An axis with a stride of 0 repeats what is stored once."""
    sides = (side for side, step in zip(tensor.shape, tensor.stride(), strict=True) if step)
    return int(math.prod(sides) * tensor.element_size())


def _caller() -> str:
    codes = (frame.f_code for frame, _ in walk_stack(sys._getframe()))
    return next((c.co_name for c in codes if not c.co_filename.startswith((_TORCH, __file__))), "")


class _OperationLog(TorchDispatchMode):
    def __init__(self, views: bool) -> None:
        super().__init__()
        self.views = views
        self.rows: list[tuple[str, str, str, int, int]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        name = func.overloadpacket.__name__
        moves_data = not (func.is_view or _NO_DATA_MOVED.fullmatch(name))
        if moves_data or self.views:
            named = [value for key, value in kwargs.items() if key != "out"]
            inputs = _tensors([args, named])
            # As in x * x, a tensor that is given twice is fetched once.
            used = [*{id(tensor): tensor for tensor in inputs}.values(), *_tensors(result)]
            count = flop_registry.get(func.overloadpacket)
            shapes = ", ".join("×".join(map(str, tensor.shape)) or "1" for tensor in inputs)
            flops = count(*args, **kwargs, out_val=result) if count else 0
            self.rows.append((_caller(), name, shapes, flops, sum(map(_bytes, used)) * moves_data))
        return result


def operations(fn: Callable[..., object], *args: Any, views: bool = False) -> pd.DataFrame:
    """Run `fn(*args)`, and give a row for each operation that moves data, or with `views` for all.

    `part` is the Python function that asked for it. `flops` follows PyTorch's own counter, which
    has formulas for matmuls and convolutions. `bytes` takes each input and output once.
    """
    if not callable(fn):
        raise TypeError(f"The first argument is a function that calls PyTorch, not {fn!r}.")
    with _OperationLog(views) as log:
        fn(*args)
    return pd.DataFrame(log.rows, columns=COLUMNS)


def implementations(operation: str) -> str:
    """A line that names an operation's C++ function for each device, from PyTorch's own table."""
    try:
        table = resources.files("torchgen").joinpath(_TABLE).read_text("utf-8")
    except (ImportError, OSError):
        return f"{operation}: PyTorch {torch.__version__} comes without its table of functions."
    functions = _functions(operation, table).items()
    return f"{operation}: " + ", ".join(f"{function} on {device}" for device, function in functions)


def _functions(operation: str, table: str) -> dict[str, str]:
    pattern = rf"^- func: {re.escape(operation)}\(.*\n((?:  .*\n)*)"
    if not (entry := re.search(pattern, table, re.MULTILINE)):
        raise ValueError(f"PyTorch's table has no operation called {operation!r}.")
    if delegate := re.search(r"structured_delegate: (\S+)", entry[1]):
        return _functions(delegate[1], table)
    found = {
        key: function
        for keys, function in re.findall(r"^    (\w[\w, ]*): (\w+)", entry[1], re.MULTILINE)
        for key in keys.split(", ")
    }
    by_device = {device: found[device] for device in ("CPU", "CUDA") if device in found}
    return by_device or {"any device": found.get("CompositeExplicitAutograd", operation)}
