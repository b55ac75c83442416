"""The functions that the driver gives to kernels."""
