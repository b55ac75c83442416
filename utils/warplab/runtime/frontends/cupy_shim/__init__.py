"""CuPy on the emulator: RawKernel, array creation and copies. The rest says that it needs a GPU."""
