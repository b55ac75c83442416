"""Triton reads a kernel's helper functions once. Notice when they have changed since."""

import sys
from typing import Any

import wrapt

from warplab.definitions.frozen import Frozen, note_definition
from warplab.definitions.judging import settled
from warplab.definitions.reading import function_in
from warplab.triton_bridge.source import own_functions


def watch_for_edits(triton: Any) -> None:
    """Call it after `catch_launches`."""

    def define(initialise: Any, kernel: Any, args: Any, kwargs: Any) -> None:
        initialise(*args, **kwargs)
        if function := function_in(kernel):
            note_definition(function)

    def launch(run: Any, kernel: Any, args: Any, kwargs: Any) -> Any:
        known = settled()
        if known is None:
            _warn_once(kernel)
        elif id(kernel) not in known:
            known[id(kernel)] = kernel, kernel
            _refresh(kernel, [*args, *kwargs.values()])
        else:
            return run(*args, **kwargs)
        try:
            return run(*args, **kwargs)
        finally:
            if "_warplab_frozen" not in vars(kernel):
                _note_builds(kernel, [*args, *kwargs.values()])

    wrapt.wrap_function_wrapper(triton.JITFunction, "__init__", define)
    wrapt.wrap_function_wrapper(triton.JITFunction, "run", launch)
    wrapt.wrap_function_wrapper(triton.runtime.Autotuner, "run", launch)


def _jitted(kernel: Any, arguments: list[Any]) -> list[Any]:
    """Under any autotuner or heuristics, with the functions that it calls or is given."""
    while not hasattr(type(kernel), "cache_key") and hasattr(kernel, "fn"):
        kernel = kernel.fn
    return own_functions([kernel, *arguments])


def _note_builds(kernel: Any, arguments: list[Any]) -> None:
    """Even a failed launch leaves Triton with a record of each function's globals."""
    for each in [kernel, *_jitted(kernel, arguments)]:
        if "_warplab_frozen" not in vars(each) and (function := function_in(each)):
            vars(each)["_warplab_frozen"] = Frozen(function)


def _changes(kernel: Any) -> list[str]:
    frozen = vars(kernel).get("_warplab_frozen")
    return list(dict.fromkeys(read.name for read in frozen.changes())) if frozen else []


def _refresh(kernel: Any, arguments: list[Any]) -> None:
    """In place: Triton refuses a plain launch whose constant has changed, so none relies on it."""
    functions = _jitted(kernel, arguments)
    if not any(map(_changes, [kernel, *functions])):
        return
    for function in functions:
        function.hash, function.used_global_vals = None, {}
        function.device_caches.clear()
    for each in [kernel, *functions]:
        for key in ("_warplab_builds", "_warplab_frozen", "_warplab_has_warned"):
            vars(each).pop(key, None)
    # An autotuner's choices were for the old kernel.
    for choices in vars(kernel).get("_warplab_choices", {}).values():
        choices.clear()


def _warn_once(kernel: Any) -> None:
    is_plain = hasattr(type(kernel), "cache_key")
    if is_plain and "_warplab_has_warned" not in vars(kernel) and (names := _changes(kernel)):
        vars(kernel)["_warplab_has_warned"] = True
        print(
            f"warplab: {kernel.__name__} is out of date. Triton compiled it before you changed"
            f" {' and '.join(names)}. To update it, run its definition again.",
            file=sys.stderr,
        )
