"""What is known about each GPU: its table entry, occupancy rules and published results."""

# ruff: noqa: F401

from warplab.hardware.choice import GPUChoice, find_gpu
from warplab.hardware.gpus import DEFAULT_GPU, FIGURES, GPU, GPUS, MAX_THREADS, WARP_SIZE
from warplab.hardware.occupancy import Occupancy, occupancy
from warplab.hardware.relatives import assumptions, recognise_gpu
