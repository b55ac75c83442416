"""Carry on after faults, accept known races, and report both: `--keep-going`."""
