"""The checks of solutions/08_cuda_cpp.py."""
