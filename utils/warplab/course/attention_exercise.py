"""How much memory an attention needs. Lab 21's notebook imports this."""

from collections.abc import Callable

from warplab.runtime.recording import ArraySpec, record

HEAD_WIDTH = 64


def attention_arrays(heads: int, length: int) -> list[ArraySpec]:
    shape = heads, length, HEAD_WIDTH
    return [ArraySpec(name, shape, "float16") for name in ("Q", "K", "V", "out")]


def memory_needed(attend: Callable[..., object], length: int) -> int:
    """The bytes of one head's arguments to `attend(Q, K, V, out)`, and of all that it allocates."""
    if length < 1:
        raise ValueError(f"A text has at least one token, and not {length}.")
    return sum(record(attend, attention_arrays(1, length)).allocations.values())
