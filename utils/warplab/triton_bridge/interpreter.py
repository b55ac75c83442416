"""Make TRITON_INTERPRET do nothing. Triton's interpreter would run kernels with no check."""

import gc
import os
import sys
from functools import cache
from typing import Any


def ignore_interpreter(triton: Any) -> None:
    """Whenever the variable is set: functions that were made for the interpreter are made again."""
    # Assigning to the knob would change the environment of other programs too.
    vars(triton.knobs.runtime)["interpret"] = False
    if not (interpreter := sys.modules.get("triton.runtime.interpreter")):
        return
    # Python changes an object's class only to one whose first base is laid out alike.
    alike = type("Kernel", (triton.runtime.KernelInterface,), {})
    jit_function = type("JITFunction", (alike, triton.JITFunction), {})
    # In place, since tl.sum and the learner's own kernels are known under many names by now.
    for function in [x for x in gc.get_objects() if type(x) is interpreter.InterpretedFunction]:
        python, options = function.fn, function.kwargs
        compiled = triton.JITFunction(python, **options)
        compiled.pre_run_hooks = function.pre_run_hooks
        function.__class__, function.__dict__ = jit_function, vars(compiled)
        method = vars(triton.language.tensor).get(python.__name__)
        closure = getattr(method, "__closure__", None) or ()
        if any(cell.cell_contents is function for cell in closure):
            setattr(triton.language.tensor, python.__name__, function)


def mention_interpreter() -> None:
    if os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "y", "yes", "on", "true"):
        _say_it_is_ignored()


@cache
def _say_it_is_ignored() -> None:
    print(
        "warplab: TRITON_INTERPRET is set, and is ignored. warplab runs Triton's kernels without a"
        " GPU too, and Triton's interpreter would skip its fault checks, counters and times.",
        file=sys.stderr,
    )
