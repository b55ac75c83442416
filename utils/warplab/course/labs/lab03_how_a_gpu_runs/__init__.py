"""The checks of solutions/03_how_a_gpu_runs.py."""
