"""A plain word for the C++ mistakes that a Python programmer makes."""

import re

# By what the compiler says; the second pattern, if any, must be on the learner's line.
_ADVICE = [
    ('"CUtensorMap" is undefined', "", "Add #include <cuda.h>."),
    (
        "linkage specification is not allowed",
        "template",
        'A template cannot be extern "C". Leave that out, and name the kernel as in "k<4>".',
    ),
    ("must have class type", r"\.", "A pointer has no .size or .shape. Sizes come as parameters."),
    (
        "pointer-to-object type",
        r"\]\s*\[",
        "A pointer takes one index, the flat offset: X[row * columns + col].",
    ),
    ("unrecognized preprocessing directive", "", "A comment starts with // in C++."),
    (
        '"cuda" is undefined',
        "",
        "C++ has no `cuda.` prefix and no grid(). A thread's position along x is"
        " blockIdx.x * blockDim.x + threadIdx.x, and the barrier is __syncthreads().",
    ),
    (
        'expected a "("',
        r"^\s*(if|for|while)\s+[^\s(]",
        "C++ wants brackets and braces, and no colon: if (i < n) { ... }, or"
        " for (int i = 0; i < n; ++i) { ... }.",
    ),
    ('operand of "*" must be a pointer', r"\*\*", "C++ has no ** for powers. Write x * x."),
    (
        "modifiable lvalue",
        r"\]\s*[-+*/]?=",
        "The left side cannot be assigned to. Is it a const input, or a whole row of an array?",
    ),
    (
        "must have arithmetic or unscoped enum type",
        "",
        "Is a pointer used as a number? There is no arithmetic on whole arrays: write x[i].",
    ),
    (
        "must have a constant value",
        "__shared__",
        "The size of a shared array must be a number or a constexpr. blockDim is neither.",
    ),
    (
        "is undefined",
        "",
        "A variable needs a declaration with its type, and lasts only to the end of its braces.",
    ),
    (
        "no instance of overloaded function",
        "_matrix_sync",
        "The corner must be a pointer of the fragment's type: A + offset, or &tile[row][col].",
    ),
]
_COMMA = (
    "C++ does not index with a comma: it ignores all but the last index. Write"
    " X[row * columns + col] for a pointer, and tile[row][col] for an array with two axes."
)


def comma_advice(line: str) -> str | None:
    code = line.split("//")[0]
    while (simpler := re.sub(r"\([^()\[\]]*\)", "0", code)) != code:
        code = simpler
    has_comma = re.search(r"(?<!return)(?<!auto)(?<=\w) ?\[[^][()<>]*,[^][()<>]*\]", code)
    return _COMMA if has_comma else None


def advice_for(problem: str, line: str) -> str | None:
    known = (text for said, shape, text in _ADVICE if said in problem and re.search(shape, line))
    return comma_advice(line) or next(known, None)
