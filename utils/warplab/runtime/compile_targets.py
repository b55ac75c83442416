"""Compile for a GPU, and tell a wrong kernel from one that needs another GPU or toolkit."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

from warplab.compiler import nvidia, toolkit
from warplab.compiler.kernel import CompiledKernel
from warplab.errors import CompileError
from warplab.hardware import GPU, find_gpu
from warplab.hardware.gpus import Capability

_NEWER = ("T4", "A100", "L4", "H100", "B200")

Compiler = Callable[[Capability], CompiledKernel]


def choose_target(gpu: GPU, known: Sequence[Capability], cuda: tuple[int, int]) -> Capability:
    """Of those `known` to a toolkit, the GPU's own, or an older one whose machine code it runs."""
    capability = gpu.compute_capability
    if usable := [each for each in known if each[0] == capability[0] and each <= capability]:
        return max(usable)
    problem = "CUDA {}.{} cannot compile for the {} (compute capability {}.{})".format(
        *cuda, gpu.name, *capability
    )
    if capability < min(known):
        raise CompileError(
            f"{problem}, because CUDA 13 dropped it. Use an environment with CUDA 12's compilers"
            " (numba-cuda[cu12]), or choose a newer GPU such as the T4."
        )
    raise CompileError(
        f"{problem}, because it is older than that GPU. Install newer compilers"
        " (numba-cuda[cu12] or numba-cuda[cu13]), or choose an older GPU such as the H100."
    )


def target(gpu: GPU) -> Capability:
    return choose_target(gpu, toolkit.architectures(), toolkit.versions()[0])


def caveat(gpu: GPU) -> str:
    """One sentence if the machine code that is counted is not the GPU's own, or nothing."""
    if (chosen := target(gpu)) != gpu.compute_capability:
        return "The compilers predate it, so code is built for sm_{}{}.".format(*chosen)
    if chosen < (7, 5) and not toolkit.volta_program("nvdisasm"):
        return "Instruction counts are those of sm_75, because no CUDA 12 nvdisasm is installed."
    return ""


def compile_for(gpu: GPU, compile_: Compiler) -> CompiledKernel:
    capability = target(gpu)
    try:
        kernel = compile_(capability)
    except CompileError as error:
        known = [each for each in toolkit.architectures() if each > capability]
        newer = [g for g in map(find_gpu, _NEWER) if g.compute_capability in known]
        # Hopper has instructions that its successor dropped.
        if not any(_compiles(other, compile_) for other in newer[-2:]):
            raise
        oldest = next(other for other in newer if _compiles(other, compile_))
        problem, *details = str(error).splitlines()
        needed = "{}.{}".format(*oldest.compute_capability)
        lines = [
            f"the {gpu.name} lacks something that this kernel uses: {problem}",
            *(line for line in details if line.startswith("  ")),
            f'It compiles for compute capability {needed}. Try wl.setup(gpu="{oldest.name}").',
        ]
        raise CompileError("\n".join(lines)) from None
    if toolkit.is_for_volta(kernel.build.cubin) and not toolkit.volta_program("nvdisasm"):
        return _with_turing_machine_code(kernel)
    return kernel


@lru_cache(maxsize=128)
def _with_turing_machine_code(kernel: CompiledKernel) -> CompiledKernel:
    """Volta's PTX, registers and errors, counted in the nearest machine code that can be read."""
    if not (ptxas := toolkit.volta_program("ptxas")):
        raise CompileError(
            "a Volta GPU needs CUDA 12's nvdisasm or ptxas, and neither is installed."
            " Try: pip install --upgrade nvidia-cuda-nvcc-cu12"
        )
    cubin = nvidia.assemble(ptxas, kernel.build.ptx, "75")
    return replace(kernel, build=replace(kernel.build, cubin=cubin))


def _compiles(gpu: GPU, compile_: Compiler) -> bool:
    try:
        compile_(gpu.compute_capability)
    except CompileError:
        return False
    return True
