"""Catch `kernel[grid](...)`, and the trials that `triton.autotune` makes."""

import math
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import wrapt

from warplab.errors import LaunchError, without_internals
from warplab.hardware import GPU
from warplab.hardware.gpus import Capability
from warplab.numba_bridge.tensor_methods import add_tensor_methods
from warplab.triton_bridge.arguments import OnGPU, map_arrays
from warplab.triton_bridge.compiling import TritonBuild, compile_triton
from warplab.triton_bridge.interpreter import ignore_interpreter, mention_interpreter
from warplab.triton_bridge.source import Unsuitable, compile_error, own_functions

OLDEST_SUPPORTED = (8, 0)
"""From Triton's README."""


def why_unsupported(gpu: GPU, is_real: bool) -> str | None:
    """Completes "because ...", if Triton cannot launch on this GPU."""
    if gpu.compute_capability < OLDEST_SUPPORTED:
        return f"Triton does not support the {gpu.name}"
    if is_real:
        import torch

        if not torch.cuda.is_available():
            return "Triton launches through PyTorch, and this PyTorch has no CUDA"
    return None


def is_triton_kernel(value: object) -> bool:
    return any(kind.__name__ == "KernelInterface" for kind in type(value).__mro__)


@dataclass(frozen=True)
class TritonCall:
    """A launch as it was written, after any autotuner and heuristics have added to it."""

    function: Any
    grid: Any
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    only_compiles: bool
    tritons_run: Callable[..., Any]
    stream: int | None = None
    """None is PyTorch's current stream."""

    @property
    def name(self) -> str:
        return str(self.function.__name__)

    @cached_property
    def bound(self) -> dict[str, Any]:
        """The arguments by name, without options such as num_warps."""
        own = {name: x for name, x in self.kwargs.items() if name in self.function.arg_names}
        try:
            bound = self.function.signature.bind(*self.args, **own)
        except TypeError as error:
            names = ", ".join(self.function.arg_names)
            raise LaunchError(f"{self.name} takes ({names}): {error}") from None
        bound.apply_defaults()
        return dict(bound.arguments)

    def sides(self) -> tuple[Any, ...]:
        grid = self.grid(self.bound) if callable(self.grid) else self.grid
        if not isinstance(grid, tuple | list) or any(isinstance(s, tuple) for s in grid):
            raise LaunchError(
                f"a Triton kernel takes only a grid, as a tuple: {self.name}[(programs,)](...)."
                " The threads of a program come from num_warps="
            )
        return tuple(grid)

    def build(self, capability: Capability) -> TritonBuild:
        options = {name: x for name, x in self.kwargs.items() if name not in self.bound}
        return compile_triton(self.function, self.bound | options, capability)

    def run_hooks(self) -> None:
        for hook in self.function.pre_run_hooks:
            hook(*self.args, **self.kwargs)

    def run_on_gpu(self) -> Any:
        from triton import CompilationError, OutOfResources

        on_gpu, names = OnGPU(), iter(self.function.arg_names)
        args = [map_arrays(on_gpu, x, next(names, "an argument")) for x in self.args]
        kwargs = {name: map_arrays(on_gpu, x, name) for name, x in self.kwargs.items()}
        # A function for the grid gets the learner's own arrays.
        grid = None if self.only_compiles else self.sides()
        try:
            result = self.tritons_run(*args, grid=grid, warmup=self.only_compiles, **kwargs)
        except CompilationError as error:
            functions = own_functions([self.function, *self.bound.values()])
            raise compile_error(error, functions) from None
        except OutOfResources as error:
            raise too_large(error.name, error.required, error.limit) from None
        on_gpu.copy_back()
        return result


class TooLarge(LaunchError):
    """A program does not fit in an SM, which makes an autotuner pass over that configuration."""


def too_large(resource: str, needed: int, limit: int) -> TooLarge:
    unit = "bytes of shared memory" if resource == "shared memory" else resource
    return TooLarge(
        f"a program needs {needed:,} {unit}, and this GPU allows {limit:,}. Use smaller blocks, or"
        f" lower {'num_warps' if resource == 'threads' else 'num_stages'}"
    )


Trial = Callable[[], object]


class LaunchHandler(Protocol):
    def launch(self, call: TritonCall) -> Any: ...
    def check_trial(self, call: TritonCall, restored: Collection[str]) -> None:
        """Before an autotuner repeats a call. It resets only the `restored` arguments."""

    def tuning_key(self) -> Hashable | None:
        """What an autotuner's choices hold for. None is the real GPU, where Triton times them."""

    def own_choices(self, tuner: object) -> dict[Any, Any] | None:
        """A cache for the autotuner, if its choices must not outlast what the handler is doing."""

    def timer(self, measure: Callable[[Trial], float]) -> Callable[[Trial], float]:
        """What times the configurations of one search, given Triton's own way to."""


def catch_launches(triton: Any, handler: LaunchHandler) -> None:
    """From now on, every launch goes to `handler`."""
    first_trial: list[Collection[str]] = []
    """Until a configuration's first launch: the arguments that its autotuner resets."""

    def launch(run: Any, function: Any, args: Any, kwargs: Any) -> Any:
        kwargs = dict(kwargs)
        grid, only_compiles = kwargs.pop("grid"), kwargs.pop("warmup")
        call = TritonCall(function, grid, args, kwargs, only_compiles, run)
        mention_interpreter()
        with without_internals():
            if first_trial:
                handler.check_trial(call, first_trial.pop())
            return handler.launch(call)

    def try_configuration(bench: Any, tuner: Any, args: Any, kwargs: Any) -> Any:
        # What a hook of the learner's own resets cannot be seen.
        hooks = tuner.user_defined_pre_hook, tuner.user_defined_post_hook, kwargs["config"].pre_hook
        first_trial[:] = [] if any(hooks) else [(*tuner.reset_to_zero, *tuner.restore_value)]
        try:
            return bench(*args, **kwargs)
        finally:
            first_trial.clear()

    def tune(run: Any, tuner: Any, args: Any, kwargs: Any) -> Any:
        key, state = handler.tuning_key(), vars(tuner)
        choices = state.setdefault("_warplab_choices", {None: tuner.cache})
        saves_choices, measure = state.setdefault(
            "_warplab_settings", (tuner.cache_results, tuner._do_bench)
        )
        # A prediction must not decide for another GPU, nor be saved as if it were measured.
        tuner.cache, tuner.cache_results = choices.setdefault(key, {}), saves_choices and not key
        if (own := handler.own_choices(tuner)) is not None:
            tuner.cache = own
        timer = handler.timer(lambda trial: _measure(measure, trial))
        tuner.do_bench = lambda trial, quantiles: [_milliseconds(timer, trial)] * len(quantiles)
        reset = tuner.pre_hook
        if own is not None and not tuner.user_defined_pre_hook:
            # Only the call that tunes ends by zeroing, and a check must hold for later calls too.
            tuner.pre_hook = lambda given, reset_only=False: reset_only or reset(given)
        try:
            with without_internals():
                return run(*args, **kwargs)
        finally:
            tuner.pre_hook = reset

    wrapt.wrap_function_wrapper(triton.JITFunction, "run", launch)
    wrapt.wrap_function_wrapper(triton.runtime.Autotuner, "run", tune)
    wrapt.wrap_function_wrapper(triton.runtime.Autotuner, "_bench", try_configuration)
    add_tensor_methods()
    ignore_interpreter(triton)


def _measure(chosen: Any, trial: Trial) -> float:
    from triton.runtime import driver

    median = (chosen or driver.active.get_benchmarker())(trial, quantiles=(0.5, 0.2, 0.8))
    return float(median[0] if isinstance(median, list | tuple) else median) / 1000


def _milliseconds(timer: Callable[[Trial], float], trial: Trial) -> float:
    try:
        return 1000 * timer(trial)
    except (TooLarge, Unsuitable):
        return math.inf
