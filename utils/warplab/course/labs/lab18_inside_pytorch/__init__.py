"""The checks of solutions/18_inside_pytorch.py."""
