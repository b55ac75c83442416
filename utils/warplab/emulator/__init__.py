"""Runs PTX on the CPU, finds its faults and counts what it does.

One instruction is one NumPy operation over every thread of a batch of blocks.
docs/emulator-design.md explains the design.
"""
