"""Choose among the signatures that a kernel was declared with."""

from collections.abc import Sequence
from typing import Any

from numba.cuda import types

from warplab.errors import LaunchError
from warplab.numba_bridge.compatibility import also

Types = tuple[Any, ...]


def declared_types(kernel: Any, given: Types) -> Types:
    declared = list(kernel.overloads)
    theirs = TypeError(f"No matching definition for argument type(s) {_listed(given)}")
    if len(declared) == 1:
        # Numba checks nothing here, and a GPU would misread an array of another type.
        if all(_is_readable(kernel, *pair) for pair in zip(given, declared[0], strict=True)):
            return tuple(declared[0])
    else:
        for option in declared:
            kernel.typingctx.install_possible_conversions(given, option)
        try:
            return tuple(declared[kernel._tm.select_overload(given, declared, True, False)])
        except TypeError as error:
            if "mbiguous" in str(error):
                raise _ambiguity(kernel, given, error) from None
    problem = (
        f"{kernel.py_func.__name__} is declared for"
        f" {' or '.join(f'({_listed(option)})' for option in declared)},"
        f" but the launch passes ({_listed(given)})"
    )
    if any(_differs_in_layout(*pair) for o in declared for pair in zip(given, o, strict=False)):
        problem += (
            ". The last letter is the layout: C is row-major, F is column-major or transposed, and"
            " A is any. Pass a row-major copy, or declare the array without ::1, as in [:, :]"
        )
    raise also(LaunchError(problem), theirs)


def _differs_in_layout(given: Any, declared: Any) -> bool:
    are_arrays = isinstance(given, types.Array) and isinstance(declared, types.Array)
    return are_arrays and declared.layout not in ("A", given.layout)


def _ambiguity(kernel: Any, given: Types, theirs: TypeError) -> LaunchError:
    try:
        signatures = kernel.nopython_signatures
        kernel.typingctx.resolve_overload(kernel.py_func, signatures, given, {}, False)
    except TypeError as detailed:
        theirs = detailed
    problem = f"({_listed(given)}) fits several signatures of {kernel.py_func.__name__} equally"
    return also(LaunchError(problem), theirs)


def _is_readable(kernel: Any, given: Any, declared: Any) -> bool:
    if isinstance(declared, types.CPointer):
        return isinstance(given, types.Integer | types.CPointer)
    if isinstance(given, types.Array) and isinstance(declared, types.Array):
        given = given.copy(readonly=not declared.mutable)
    return kernel.typingctx.can_convert(given, declared) is not None


def _listed(argument_types: Sequence[Any]) -> str:
    return ", ".join(map(str, argument_types))
