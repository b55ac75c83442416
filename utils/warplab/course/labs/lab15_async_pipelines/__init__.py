"""The checks of solutions/15_async_pipelines.py."""
