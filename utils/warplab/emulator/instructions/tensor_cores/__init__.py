"""Tensor-core instructions, and the layouts of their operands."""
