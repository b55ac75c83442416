"""CUDA C++ kernels, their arguments and their launches."""
