"""The checks of solutions/27_many_gpus.py."""
