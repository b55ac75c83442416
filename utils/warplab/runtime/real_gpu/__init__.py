"""The machine's own GPU: whether it works, and its clock."""
