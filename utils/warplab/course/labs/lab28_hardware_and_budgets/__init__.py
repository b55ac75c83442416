"""The checks of solutions/28_hardware_and_budgets.py."""
