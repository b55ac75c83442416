"""Say why a GPU cannot be used, and what would cure it, for both `setup` and `doctor`."""

import ctypes
import os
import platform
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from warplab.compiler import toolkit
from warplab.display import on_colab

Version = tuple[int, int]

NOT_FOUND = "no NVIDIA GPU was found"
CUDA_12 = "change to CUDA 12's packages with `python -m warplab_setup --cuda 12`"
# From NVIDIA's CUDA Compatibility guide, "Minor Version Compatibility".
OLDEST_DRIVER = {12: 525, 13: 580}

_NO_GPU = ("driver library cannot be found", "NO_DEVICE", "STUB_LIBRARY", "libcuda.", "libcuda ")
_OLD_DRIVER = ("UNSUPPORTED_PTX", "UnsupportedPtx", "INSUFFICIENT_DRIVER", "InsufficientDriver")
_BUSY = ("OUT_OF_MEMORY", "OutOfMemory", "DEVICE_UNAVAILABLE", "DevicesUnavailable")


@dataclass(frozen=True)
class Machine:
    toolkit: Version | None = None
    driver: Version | None = None
    """The newest CUDA that the driver knows, or None without a driver."""
    visible_devices: str | None = None
    has_card: bool = False
    host: str = ""
    """Colab, WSL2 or container, if it is one of those."""


@dataclass(frozen=True)
class Reason:
    cause: str
    cure: str = ""
    is_fault: bool = False
    """False where having no GPU to use is ordinary."""

    def __str__(self) -> str:
        return f"{self.cause} ({self.cure})" if self.cure else self.cause


def explain(failure: str, machine: Machine) -> Reason:
    """`failure` is the error from looking for a GPU, or from the test launch on it."""

    def mentions(*signs: str) -> bool:
        return any(sign in failure for sign in signs)

    if mentions("NUMBA_DISABLE_CUDA"):
        return Reason("NUMBA_DISABLE_CUDA is set", "unset it to use a GPU")
    if mentions("SYSTEM_DRIVER_MISMATCH"):
        cure = "restart the machine, which is needed after an update of the driver"
        return Reason("the NVIDIA driver's parts are of different versions", cure, is_fault=True)
    if mentions(*_NO_GPU):
        return _not_found(machine)
    if mentions(*_OLD_DRIVER) or _is_a_major_version_behind(machine):
        return _old_driver(machine)
    if mentions(*_BUSY):
        cure = "shut down the other notebooks and programs that nvidia-smi lists"
        return Reason("the GPU is full or taken", cure, is_fault=True)
    summary = " ".join(failure.split())[:200].rstrip(".")
    return Reason(f"a test launch on the GPU failed ({summary})", is_fault=True)


def _is_a_major_version_behind(machine: Machine) -> bool:
    """Within a major version, an older driver still runs a newer toolkit's machine code."""
    return bool(machine.driver and machine.toolkit and machine.driver[0] < machine.toolkit[0])


def _old_driver(machine: Machine) -> Reason:
    driver, compilers = machine.driver, machine.toolkit
    if not (driver and compilers and driver < compilers):
        cause = "the NVIDIA driver is older than the CUDA packages"
        return Reason(cause, "update the driver", is_fault=True)
    cause = "the NVIDIA driver supports CUDA {}.{}, and the CUDA packages are {}.{}"
    cure = "update the driver" + " in Windows" * (machine.host == "WSL2")
    if driver[0] < compilers[0] and compilers[0] in OLDEST_DRIVER:
        cure += f" to {OLDEST_DRIVER[compilers[0]]} or later"
    else:
        cure += " until nvidia-smi shows CUDA {}.{} or later".format(*compilers)
    if driver[0] == 12 < compilers[0]:
        cure += f", or {CUDA_12}"
    if machine.host == "Colab":
        cure = "if a cell installed those, remove it, then Runtime > Disconnect and delete runtime"
    return Reason(cause.format(*driver, *compilers), cure, is_fault=True)


def _not_found(machine: Machine) -> Reason:
    if machine.driver and machine.visible_devices is not None:
        cause = f"CUDA_VISIBLE_DEVICES={machine.visible_devices!r} leaves no GPU in view"
        return Reason(cause, "unset it, or ask your cluster's scheduler for a GPU")
    if machine.host == "Colab":
        return Reason(NOT_FOUND, "for one, choose Runtime > Change runtime type > T4 GPU")
    return Reason(NOT_FOUND)


def how_to_reach_a_gpu(machine: Machine) -> str:
    """Advice that is too long, and too often beside the point, for the line of `setup`."""
    if machine.host == "WSL2":
        return "If this PC has an NVIDIA GPU, install its driver in Windows, and none in WSL2."
    if machine.host == "container":
        return (
            "If the host has an NVIDIA GPU, install the NVIDIA Container Toolkit there and start"
            " the container with --gpus all."
        )
    if machine.has_card and machine.driver:
        return "There is an NVIDIA card that the driver cannot reach. See what nvidia-smi says."
    if machine.has_card:
        return "There is an NVIDIA card with no driver. Install NVIDIA's, and restart the machine."
    return ""


def this_machine() -> Machine:
    """It never raises, since the course has to go on in the emulator."""
    compilers, has_card = None, False
    with suppress(Exception):
        compilers = toolkit.versions()[0]
    with suppress(OSError):
        vendors = Path("/sys/bus/pci/devices").glob("*/vendor")
        has_card = any(vendor.read_text().strip() == "0x10de" for vendor in vendors)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return Machine(compilers, _driver_version(), visible, has_card, _host())


def _driver_version() -> Version | None:
    # Not through cuda.bindings, which refuses the very drivers that are too old.
    number = ctypes.c_int()
    with suppress(OSError, AttributeError):
        if ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(number)) == 0:
            return (number.value // 1000, number.value % 1000 // 10) if number.value else None
    return None


def _host() -> str:
    if on_colab():
        return "Colab"
    if any(map(os.path.exists, ("/.dockerenv", "/run/.containerenv"))):
        return "container"
    return "WSL2" if "microsoft" in platform.release().lower() else ""
