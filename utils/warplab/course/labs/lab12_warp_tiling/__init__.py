"""The checks of solutions/12_warp_tiling.py."""
