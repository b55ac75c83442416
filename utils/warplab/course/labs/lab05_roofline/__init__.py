"""The checks of solutions/05_roofline.py."""
