"""Random C++ functions with no undefined behaviour, for a GPU and a host to agree on."""

import random

INTEGER_TYPES = [
    f"{sign} {size}" for sign in ("signed", "unsigned") for size in ("char", "short", "int")
] + ["long long", "unsigned long long"]

# Arithmetic that could overflow is done unsigned, and converted back.
HELPERS = """
typedef unsigned long long u64;
#define WRAPPING(name, op) template <class T> FUNCTION T name(T a, T b) \\
    { return sizeof(T) == 8 ? T(u64(a) op u64(b)) : T(unsigned(a) op unsigned(b)); }
WRAPPING(add, +) WRAPPING(sub, -) WRAPPING(mul, *)
template <class T> FUNCTION T quotient(T a, T b) { return b == 0 || b == T(-1) ? a : T(a / b); }
template <class T> FUNCTION T modulo(T a, T b) { return b == 0 || b == T(-1) ? a : T(a % b); }
template <class T> FUNCTION T left(T a, T b) { return T(u64(a) << (b & (8 * sizeof(T) - 1))); }
template <class T> FUNCTION T right(T a, T b) { return T(a >> (b & (8 * sizeof(T) - 1))); }
template <class T> FUNCTION T least(T a, T b) { return a < b ? a : b; }
template <class T> FUNCTION T most(T a, T b) { return a > b ? a : b; }
template <class T> FUNCTION T rotate(T a, T b) { return left(a, b) | right(a, sub(T(0), b)); }
template <class T> FUNCTION T whole(double a) { return a > -1 && a < 127 ? T(a) : T(7); }
"""
_CALLS = ["add", "sub", "mul", "quotient", "modulo", "left", "right", "least", "most", "rotate"]
_COMPARISONS = ["<", "<=", ">", ">=", "==", "!="]


def integer_expression(rng: random.Random, depth: int, names="abc") -> str:
    type_ = rng.choice(INTEGER_TYPES)
    if depth == 0:
        constant = rng.getrandbits(rng.choice([2, 3, 5, 8, 16, 32, 64]))
        return f"({type_}){rng.choice(names) if rng.random() < 0.75 else f'{constant}ull'}"
    x, y = (integer_expression(rng, rng.choice([depth - 1, depth // 2]), names) for _ in "xy")
    return rng.choice(
        [f"{name}<{type_}>({x}, {y})" for name in _CALLS]
        + [f"({x} {symbol} {y})" for symbol in "&|^"]
        + [f"(~{x})", f"({x} {rng.choice(_COMPARISONS)} {y} ? {x} : ({type_}){rng.choice(names)})"]
    )


def float_expression(rng: random.Random, depth: int) -> str:
    type_, suffix = rng.choice([("float", "f"), ("double", "")])
    if depth == 0:
        return f"({type_}){rng.choice(['a', 'b', 'c', 'a', 'b', 'c', repr(rng.uniform(-9, 9))])}"
    x, y, z = (f"({type_}){float_expression(rng, d)}" for d in (depth - 1, depth // 2, 0))
    unary = ["sqrt", "fabs", "floor", "ceil", "trunc", "rint", "round"]
    return rng.choice(
        [f"({x} {symbol} {y})" for symbol in "+-*/+-*"]
        + [f"{rng.choice(unary)}{suffix}({x})"] * 2
        + [f"fma{suffix}({x}, {y}, {z})", f"(-{x})", f"fmod{suffix}({x}, {z})"]
        + [f"({'!' * rng.randrange(2)}({x} {rng.choice(_COMPARISONS)} {y}) ? {z} : {y})"]
        + [f"({type_})whole<{rng.choice(INTEGER_TYPES)}>({x})"]
    )


def statements(rng: random.Random, depth: int, in_loop=False, callees=()) -> str:
    """Code that updates a, b, c and an array `kept`, and that always ends."""

    def value():
        return integer_expression(rng, 1)

    def condition():
        return f"((({rng.choice('abc')} >> {rng.randrange(8)}) & 3) {rng.choice(['==', '>'])} 1)"

    def inner(loops=in_loop):
        return f"{{ {statements(rng, depth - 1, loops, callees)} }}"

    def loop():
        i, limit = f"i{depth}", f"int({rng.choice('abc')} % 5)"
        if rng.random() < 0.5:
            return f"for (int {i} = 0, n = {limit}; {i} < n; {i}++) {{ c += {i}; {inner(True)} }}"
        return f"{{ int {i} = {limit}; do {inner(True)} while ({i}-- > 0); }}"

    def switch():
        ends = [rng.choice(["break;", "break;", ""]) for _ in range(6)]
        cases = (f"case {n}: b += {value()}; {end}" for n, end in enumerate(ends))
        return f"switch ({rng.choice('abc')} % 8) {{ {' '.join(cases)} default: {inner()} }}"

    makers = [
        lambda: f"{rng.choice('abc')} {rng.choice('+^')}= {value()};",
        lambda: f"kept[{rng.choice('abc')} % 4] += {value()};",
        lambda: f"if ({condition()} && {condition()}) return a ^ kept[b % 4];",
    ]
    if callees:
        makers.append(lambda: f"a += {rng.choice(callees)}(b, c, a);")
    if in_loop:
        makers += [lambda: f"if {condition()} {rng.choice(['break', 'continue'])};"] * 2
    if depth:
        makers += [loop, loop, loop, switch, lambda: f"if {condition()} {inner()} else {inner()}"]
        makers += [lambda: f"if ({condition()} || {condition()}) {inner()}"]
    return " ".join(rng.choice(makers)() for _ in range(rng.randint(2, 3)))
