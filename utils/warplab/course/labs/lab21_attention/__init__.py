"""The checks of solutions/21_attention.py."""
