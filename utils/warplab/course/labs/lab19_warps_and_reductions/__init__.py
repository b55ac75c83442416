"""The checks of solutions/19_warps_and_reductions.py."""
