"""Notebook cells of CUDA C++: whole programs, kernels, and nvcc4jupyter's magics."""
