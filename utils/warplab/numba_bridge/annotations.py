"""Notes added to a kernel's LLVM IR while Numba lowers it.

PTX has only flat addresses and made-up array names. So each indexing expression gets a
`checkindex` pseudo-instruction with the array's name, indices and shape, and each shared array a
comment with its name. The build that is counted and timed has all of them removed.
"""

import json
import re
from collections.abc import Callable
from typing import Any

from llvmlite import ir as llvm
from numba import cuda
from numba.cuda import cgutils, types
from numba.cuda.lowering import Lower

from warplab.ptx.source import ArrayLabel

_ARRAY_NOTE = "warplab.array "
_CHECK_LINE = re.compile(r'(?m)^.*asm sideeffect "checkindex.*\n')
_PLAIN_CHECK = re.compile(
    r' *call void asm sideeffect "checkindex\.[is]+\.x[0-9a-f]* [$\d, ]+;", "[l,]+"'
    r'\((?:i64 (?:%"[^"]*"|%[\w.$]+|-?\d+)(?:, )?)+\)(?:, !dbg !\d+)?\n'
)
_LOWER_INSTRUCTION = Lower.lower_inst


def annotating_lowerer(is_ours: Callable[[Any], bool]) -> Callable[[Any, Any], None]:
    """A replacement for Lower.lower_inst that annotates the functions which `is_ours` accepts."""

    def lower_inst(lowerer: Any, statement: Any) -> None:
        if not is_ours(lowerer.func_ir.func_id.func):
            return _LOWER_INSTRUCTION(lowerer, statement)
        lowerer.debuginfo.mark_location(lowerer.builder, lowerer.loc.line)
        _check_index(lowerer, statement)
        known = len(lowerer.module.globals)
        _LOWER_INSTRUCTION(lowerer, statement)
        for symbol in list(lowerer.module.globals)[known:]:
            if symbol.startswith("_cudapy_smem") and hasattr(statement, "target"):
                _name_array(lowerer, statement, symbol)
        return None

    return lower_inst


def with_checks_on_one_line(ir: str) -> str:
    """Older llvmlite, as on Colab, starts a new line for the operands of inline assembly."""
    return re.sub(r'(asm sideeffect "checkindex.*")\n\(', r"\1(", ir)


def without_checks(ir: str) -> str:
    return _CHECK_LINE.sub("", ir)


def require_plain_checks(ir: str) -> None:
    """Anything else on a check's line would run in one build and not in the other."""
    if not all(map(_PLAIN_CHECK.fullmatch, _CHECK_LINE.findall(ir))):
        raise ValueError("a line of the IR holds more than an index check")


def array_labels(ir: str) -> dict[str, ArrayLabel]:
    notes = map(json.loads, re.findall(re.escape(_ARRAY_NOTE) + "(.*)", ir))
    return {symbol: ArrayLabel(name, tuple(shape), size) for symbol, name, shape, size in notes}


def _own_name(function: Any, variable: Any) -> str:
    """The learner's name for a variable, which may be one of Numba's temporaries."""
    # An array that is named before a branch reaches its use through copies.
    copied = [variable.name]
    for name in copied:
        if not name.startswith("$"):
            return str(name.partition(".")[0])
        sources = function._definitions.get(name, ())
        copied += [s.name for s in sources if _kind(s) == "Var" and s.name not in copied]
    statements = (statement for block in function.blocks.values() for statement in block.body)
    for statement in statements:
        is_copy = _kind(statement) == "Assign" and _kind(statement.value) == "Var"
        if is_copy and statement.value.name == variable.name:
            return _own_name(function, statement.target)
    source = _definition(function, variable)
    match _kind(source):
        case "Global" | "FreeVar":
            return str(source.name)
        case "getattr":
            return f"{_own_name(function, source.value)}.{source.attr}"
        case "getitem" | "static_getitem":
            return f"{_own_name(function, source.value)}[...]"
    return "the array"


def _kind(node: Any) -> str:
    # By name: Numba and numba-cuda each have their own copy of these classes.
    return str(node.op) if type(node).__name__ == "Expr" else type(node).__name__


def _definition(function: Any, variable: Any) -> Any:
    return next(iter(function._definitions.get(variable.name, ())), None)


def _callee(lowerer: Any, node: Any) -> Any:
    if _kind(node) != "call":
        return None
    return getattr(lowerer.typeof(node.func.name), "typing_key", None)


def _name_array(lowerer: Any, statement: Any, symbol: str) -> None:
    array = lowerer.typeof(statement.target.name)
    sides = lowerer.fndesc.calltypes[statement.value].args[0]
    shape = [side.literal_value for side in getattr(sides, "types", [sides])]
    itemsize = lowerer.context.get_abi_sizeof(lowerer.context.get_data_type(array.dtype))
    note = [symbol, _own_name(lowerer.func_ir, statement.target), shape, itemsize]
    lowerer.builder.comment(_ARRAY_NOTE + json.dumps(note))


def _indexing(lowerer: Any, statement: Any) -> tuple[Any, Any] | None:
    """The array and index variables of `array[index]`: read, assigned or updated by an atomic."""
    node = statement.value if _kind(statement) == "Assign" else statement
    match _kind(node):
        case "SetItem":
            return node.target, node.index
        case "StaticSetItem":
            return node.target, node.index_var
        case "getitem":
            return node.value, node.index
        case "static_getitem":
            return node.value, node.index_var
        case "call" if len(node.args) >= 3:
            callee = _callee(lowerer, node)
            is_atomic = callee and callee in vars(cuda.atomic).values()
            if is_atomic and callee is not cuda.atomic.compare_and_swap:
                return node.args[0], node.args[1]
    return None


def _check_index(lowerer: Any, statement: Any) -> None:
    array, index = _indexing(lowerer, statement) or (None, None)
    if array is None or index is None:
        return
    array_type, index_type = lowerer.typeof(array.name), lowerer.typeof(index.name)
    is_tuple = isinstance(index_type, types.BaseTuple)
    index_types = list(index_type) if is_tuple else [index_type]
    if not isinstance(array_type, types.Array) or not index_types:
        return
    if not all(isinstance(axis, types.Integer | types.SliceType) for axis in index_types):
        return

    context, builder = lowerer.context, lowerer.builder
    loaded = lowerer.loadvar(index.name)
    indices = cgutils.unpack_tuple(builder, loaded, len(index_types)) if is_tuple else [loaded]
    record = context.make_array(array_type)(context, builder, lowerer.loadvar(array.name))
    sides = cgutils.unpack_tuple(builder, record.shape, array_type.ndim)
    operands, axes = [], ""
    for value, axis_type, side in zip(indices, index_types, sides, strict=False):
        if isinstance(axis_type, types.Integer):
            operands += [context.cast(builder, value, axis_type, types.int64), side]
            axes += "i"
        else:
            axes += "s"
    if operands:
        places = ", ".join(f"${number}" for number in range(len(operands)))
        name = _own_name(lowerer.func_ir, array)
        text = f"checkindex.{axes}.x{name.encode().hex()} {places};"
        signature = llvm.FunctionType(llvm.VoidType(), [llvm.IntType(64)] * len(operands))
        builder.asm(signature, text, ",".join("l" * len(operands)), operands, side_effect=True)
