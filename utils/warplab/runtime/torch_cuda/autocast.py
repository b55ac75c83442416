"""CUDA's autocast, by way of the CPU's, which has the same operations in low precision."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

_IN_FLOAT32 = frozenset(
    """acos asin cosh erfinv exp expm1 log log10 log2 log1p reciprocal rsqrt sinh tan pow __pow__
    __rpow__ softplus layer_norm rms_norm group_norm cosine_similarity pdist renorm logsumexp
    interpolate prod softmax softmin log_softmax cumprod cumsum sum norm normalize
    linalg_vector_norm linalg_matrix_norm""".split()  # noqa: SIM905
)
"""What the CPU's autocast lacks of the lists AT_FORALL_FP32* in PyTorch's autocast_mode.h."""


def is_in_use() -> bool:
    return bool(torch.is_autocast_enabled("cuda") or torch.is_autocast_enabled("cpu"))


def needs_float32(name: str, tensor: Any) -> bool:
    is_narrow = getattr(tensor, "dtype", None) in (torch.float16, torch.bfloat16)
    return name in _IN_FLOAT32 and is_narrow and torch.is_autocast_enabled("cuda")


@contextmanager
def with_cudas_settings() -> Iterator[None]:
    before = torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")
    _set(torch.is_autocast_enabled("cuda"), torch.get_autocast_dtype("cuda"))
    try:
        yield
    finally:
        _set(*before)


def _set(is_enabled: bool, dtype: torch.dtype) -> None:
    torch.set_autocast_enabled("cpu", is_enabled)
    torch.set_autocast_dtype("cpu", dtype)
