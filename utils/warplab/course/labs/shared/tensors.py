"""Inputs for the checks that use PyTorch, which is imported only when one runs."""

from typing import Any


def random_tensors(seed: int, *shapes: tuple[int, ...]) -> list[Any]:
    import torch

    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(shape, generator=generator) for shape in shapes]
