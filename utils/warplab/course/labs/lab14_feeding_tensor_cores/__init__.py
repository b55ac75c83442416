"""The checks of solutions/14_feeding_tensor_cores.py."""
