"""Asynchronous copies: cp.async and TMA."""
