"""The checks of solutions/11_register_tiling.py."""
