"""The checks of solutions/16_hopper.py."""
