"""The checks of solutions/13_tensor_cores.py."""
