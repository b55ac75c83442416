"""PyTorch's `cuda` device, emulated for `warplab run` and `pytest --warplab`.

A tensor on it is an ordinary CPU tensor whose storage has a mark, so views share the mark, and
kernels and C++ code can use the memory. A TorchFunctionMode answers `device` and `is_cuda` from the
mark, and turns `device="cuda"` into the CPU. During a call on the device, a TorchDispatchMode marks
the results, and refuses operands that are on the CPU.

- `placement.is_on_cuda(tensor)` says whether a tensor is on the device; `put_on_cuda` marks it.
- `operators.native_call()` surrounds an extension's C++, whose new tensors may be on the device.
- `streams.current_number()` is the number of the stream that launches go to.
- `offering.offer_cuda(stack)` provides the device until the stack closes.

Only `placement` and `offering` can be imported without importing PyTorch.
"""
