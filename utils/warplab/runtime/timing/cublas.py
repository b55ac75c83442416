"""The cuBLAS figure that stands beside a result."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from warplab.hardware import GPU
from warplab.model.timing import Timing


@dataclass(frozen=True)
class Reference:
    dtype: str
    tflops: float
    kind: Literal["measured", "published", "peak"]
    note: str
    timing: Timing | None = None
    """When measured."""

    @property
    def name(self) -> str:
        what = "hardware peak" if self.kind == "peak" else f"cuBLAS, {self.kind}"
        return f"{self.dtype} {what}"


def published_reference(gpu: GPU, dtype: str, why_not_measured: str = "") -> Reference:
    """A published result, or failing that the peak."""
    excuse = why_not_measured and f"; not measured, because {why_not_measured}"
    if published := gpu.cublas.get(dtype):
        # Every float32 figure is below the float32 peak, and cuBLAS's default is no TF32.
        precision = ", no TF32" if dtype == "float32" else ""
        return Reference(
            dtype, published.tflops, "published", published.source + precision + excuse
        )
    peak, unit = (
        (gpu.fp32_tflops, "no TF32") if dtype == "float32" else (gpu.tensor_tflops, "tensor cores")
    )
    return Reference(dtype, peak, "peak", f"{unit}; no published cuBLAS figure{excuse}")


def measured_reference(dtype: str, size: int, timing: Timing) -> Reference:
    precision = "TF32 off" if dtype == "float32" else "float32 sums and result"
    note = f"through PyTorch, on the same inputs, {precision}"
    return Reference(dtype, 2 * size**3 / timing.seconds / 1e12, "measured", note, timing)


def cublas_product(a: Any, b: Any) -> Callable[[], Any]:
    """A function that multiplies these very arrays, into a float32 result of its own.

    It has run once. Raises ImportError or RuntimeError if PyTorch cannot do that on the GPU.
    """
    import torch

    if not torch.cuda.is_available():
        raise RuntimeError("this PyTorch cannot use the GPU")
    # The tensors share the arrays' memory.
    left, right = (torch.as_tensor(array, device="cuda") for array in (a, b))
    result = left.new_empty((a.shape[0], b.shape[1]), dtype=torch.float32)
    widening = {} if left.dtype == result.dtype else {"out_dtype": torch.float32}
    settings = torch.backends.cuda.matmul

    def product() -> Any:
        previous = settings.allow_tf32, settings.allow_fp16_reduced_precision_reduction
        settings.allow_tf32 = settings.allow_fp16_reduced_precision_reduction = False
        try:
            # PyTorch's default stream is the one that the timer's events are on.
            with torch.cuda.stream(torch.cuda.default_stream()):
                return torch.mm(left, right, **widening, out=result)
        finally:
            settings.allow_tf32, settings.allow_fp16_reduced_precision_reduction = previous

    product()
    return product
