"""Launches whose blocks are all resident at once, so that they can wait for each other."""

import math

from cuda.bindings.runtime import cudaError_t

from warplab.compiler.kernel import CompiledKernel
from warplab.numba_bridge.launches import Stage
from warplab.runtime.cudart.context import Context, CudaError, api
from warplab.runtime.cudart.launches import HostLaunch, prepare_launch, resident_blocks, run_launch
from warplab.runtime.device.staging import Staging


class CooperativeLaunch(HostLaunch):
    def pack(self, kernel: CompiledKernel, stage: Stage) -> list[bytes]:
        assert isinstance(stage, Staging)
        stage.is_cooperative = True
        return super().pack(kernel, stage)


@api("cudaLaunchCooperativeKernel")
def launch_cooperative_kernel(context: Context, stub: int, *words: int) -> None:
    launch, gpu = prepare_launch(context, stub, *words), context.device.gpu
    each = resident_blocks(context, stub, math.prod(launch.block), launch.shared_bytes)
    if (blocks := math.prod(launch.grid)) > each * gpu.sms:
        raise CudaError(
            cudaError_t.cudaErrorCooperativeLaunchTooLarge,
            f"all {blocks:,} blocks of {launch.name} must be resident at once, and the {gpu.name}"
            f" holds {each * gpu.sms:,}: {each} on each of its {gpu.sms} SMs. Size the grid with"
            " cudaOccupancyMaxActiveBlocksPerMultiprocessor, and use a grid-stride loop",
        )
    run_launch(context, CooperativeLaunch(**vars(launch)))
