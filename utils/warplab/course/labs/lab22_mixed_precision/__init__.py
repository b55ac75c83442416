"""The checks of solutions/22_mixed_precision.py."""
