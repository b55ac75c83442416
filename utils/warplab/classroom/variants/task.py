"""What a student is told of their variant, as Markdown."""

import numpy as np

from warplab.classroom.variants.exercises import variant_exercise, variant_problem
from warplab.classroom.variants.rungs import Layout, Variant, find_variant, variants_of
from warplab.course.budgets import Budget, Requirement
from warplab.course.problems import matmul

_SIDES = {"A": "mk", "B": "kn", "C": "mn"}
_INDICES = {"A": ("row", "i"), "B": ("i", "col"), "C": ("row", "col")}
_EXAMPLE = {
    "A": np.array([[1, 2, 0, -1], [-3, 1, 2, 0]]),
    "B": np.array([[2, -1, 0], [1, -2, 3], [0, 4, -1], [1, 3, 2]]),
}


def task_text(exercise: str, variant: str) -> str:
    chosen, checked = find_variant(exercise, variant), variant_exercise(exercise, variant)
    layout, first = chosen.layout, checked.problems[0]
    rung = variants_of(exercise)
    multiple, is_cpp = rung.multiple, rung.is_cpp
    a, b, c = (_element(matrix, layout) for matrix in "ABC")
    table = [
        "| Array | Shape | Type | Layout |" + " Flat offset |" * is_cpp,
        "|:--|:--|:--|:--|" + ":--|" * is_cpp,
    ]
    for array in (*first.inputs, first.output):
        name = array.name
        sides = _SIDES[name][:: -1 if layout.transposes(name) else 1]
        order = "**column-major**" if array.order == "F" else "row-major"
        shape = " × ".join(sides) + ", **transposed**" * layout.transposes(name)
        offset = f" `{_element(name, layout)}` is `{name}[{_offset(name, layout)}]` |"
        table.append(f"| `{name}` | {shape} | {array.dtype} | {order} |" + offset * is_cpp)
    budgets = [f"- {_describe(budget)}" for budget in checked.budgets]
    parts = [
        f"**Your variant of `{exercise}` is `{variant}`.**",
        f"Write `{rung.answer}(A, B, C)`, which takes three device arrays and fills `C`."
        " m, n and k"
        + (f" are multiples of {multiple}." if multiple else " can be anything from 1 up."),
        "\n".join(table),
        "For each `row` below m and `col` below n, add up k products in float32. Then apply the"
        " *epilogue*, a last step between the finished sum and the store:",
        f"```\ns = the sum over i of {a} * {b}\n{c} = {chosen.epilogue.words}\n```",
        "For example, with m = 2, n = 3 and k = 4"
        + (" (smaller than any shape that is checked):" if multiple else ":"),
        f"```\n{_example(chosen)}\n```",
        "One launch of one kernel must do it all. A second launch, or a copy from one device array"
        " to another, fails the check.",
        *(["The budgets:\n\n" + "\n".join(budgets)] if budgets else []),
        rung.advice.replace("{X}", f"`{layout.turned[0]}`"),
    ]
    return "\n\n".join(parts) + "\n"


def _element(matrix: str, layout: Layout) -> str:
    return f"{matrix}[{', '.join(_INDICES[matrix][:: -1 if layout.transposes(matrix) else 1])}]"


def _offset(matrix: str, layout: Layout) -> str:
    direction = -1 if matrix in layout.turned else 1
    (slow, fast), (_, width) = _INDICES[matrix][::direction], list(_SIDES[matrix][::direction])
    return f"{slow} * {width} + {fast}"


def _describe(budget: Budget | Requirement) -> str:
    if isinstance(budget, Requirement):
        return budget.report
    return f"{budget.quantity}: at {'least' if budget.is_minimum else 'most'} {budget.limit:g}."


def _example(variant: Variant) -> str:
    layout = variant.layout
    arrays = {name: x.T if layout.transposes(name) else x for name, x in _EXAMPLE.items()}
    arrays["C"] = variant_problem(matmul(2, 3, 4), variant).formula(*arrays.values())
    lines = []
    for name, values in arrays.items():
        lines.append(f"{name} = [{', '.join(f'[{_numbers(row)}]' for row in values)}]")
        if layout.is_column_major(name):
            lines[-1] += f"  # in memory: {_numbers(values.ravel('F'))}"
    return "\n".join(lines)


def _numbers(values: np.ndarray) -> str:
    return ", ".join(f"{value:g}" for value in values)
