"""The checks of solutions/10_bank_conflicts.py."""
