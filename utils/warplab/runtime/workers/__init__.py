"""Several processes that stand for several GPUs."""
