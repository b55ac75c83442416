"""The checks of solutions/20_fusion.py."""
