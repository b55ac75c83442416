"""The checks of solutions/25_streams.py."""
