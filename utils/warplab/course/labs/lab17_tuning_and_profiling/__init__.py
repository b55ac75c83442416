"""The checks of solutions/17_tuning_and_profiling.py."""
