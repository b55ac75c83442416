"""torch.utils.cpp_extension's `load` and `load_inline` on the emulator.

An extension's host code is loaded into this process, linked to the stand-in for libcudart. Its
tensors are CPU tensors, so its kernels are given host pointers, which `tensors` turns into emulated
addresses. Only `patching` can be imported without importing PyTorch and Numba.
"""
