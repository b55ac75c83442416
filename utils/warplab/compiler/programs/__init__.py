"""Whole CUDA C++ programs and libraries, built by nvcc and g++."""
