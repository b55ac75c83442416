"""PyTorch's C++ extensions, built for the emulator from the headers of any build of PyTorch."""
