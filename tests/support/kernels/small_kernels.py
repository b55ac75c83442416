"""Run a few lines of CUDA C++ or PTX on NumPy arrays."""

import ml_dtypes
import numpy as np

import warplab as wl

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
C_TYPES = {
    np.dtype(code): name
    for code, name in {
        "i1": "signed char",
        "u1": "unsigned char",
        "i2": "short",
        "u2": "unsigned short",
        "i4": "int",
        "u4": "unsigned",
        "i8": "long long",
        "u8": "unsigned long long",
        "f2": "__half",
        "f4": "float",
        "f8": "double",
        BFLOAT16: "__nv_bfloat16",
    }.items()
}
_HEADERS = {np.dtype("f2"): "#include <cuda_fp16.h>\n", BFLOAT16: "#include <cuda_bf16.h>\n"}


def use_gpu(name):
    wl.setup(gpu=name, backend="emulator")


def run(body, *, prelude="", grid=1, block=32, shared=0, options=(), **arguments):
    """Launch a kernel whose parameters are `arguments`. In it, `t` numbers the grid's threads."""
    values = {name: np.asarray(value) for name, value in arguments.items()}
    parameters = [f"{C_TYPES[v.dtype]}{'*' * bool(v.ndim)} {name}" for name, v in values.items()]
    headers = sorted({_HEADERS.get(value.dtype, "") for value in values.values()})
    source = (
        f'{"".join(headers)}{prelude}\nextern "C" __global__ void kernel({", ".join(parameters)})'
        f" {{\nconst int t = blockIdx.x * blockDim.x + threadIdx.x;\n{body}\n}}"
    )
    kernel = wl.RawKernel(source, "kernel", options)
    kernel((grid,), (block,), tuple(arguments.values()), shared_mem=shared)


def evaluate(expressions, dtype, *, prelude="", options=(), block=None, **inputs):
    """Each expression's value in each thread, which holds one element of every input."""
    (count,) = {len(values) for values in inputs.values()}
    results = np.zeros((len(expressions), count), dtype)
    lines = [f"if (t >= {count}) return;"]
    lines += [f"auto {name} = all_{name}[t];" for name in inputs]
    lines += [f"results[{row * count} + t] = {text};" for row, text in enumerate(expressions)]
    arrays = {f"all_{name}": values for name, values in inputs.items()}
    block = block or min(count, 256)
    shape = {"grid": -(-count // block), "block": block}
    run("\n".join(lines), prelude=prelude, options=options, results=results, **shape, **arrays)
    return dict(zip(expressions, results, strict=True))


def inline_ptx(text, result, *operands):
    """A C++ expression for PTX whose %0 has the C++ type `result`. An operand is `"r"(a)`."""
    letter = {"float": "f", "double": "d", "short": "h", "long long": "l"}.get(result, "r")
    inputs = ", ".join(operands)
    return f'[&] {{ {result} d; asm volatile("{text}" : "={letter}"(d) : {inputs}); return d; }}()'


def random_integers(rng, dtype, count):
    """Of every magnitude, with the ends of the range and small numbers well represented."""
    limits = np.iinfo(dtype)
    values = rng.integers(limits.min, limits.max, count, dtype, endpoint=True)
    values >>= (rng.integers(0, limits.bits, count) * rng.integers(0, 2, count)).astype(dtype)
    edges = np.array([0, 1, 2, limits.max, limits.max - 1, limits.min, limits.min + 1], dtype)
    return np.where(rng.random(count) < 0.2, rng.choice(edges, count), values)


def random_floats(rng, dtype, count, exponents=20, specials=True):
    values = rng.standard_normal(count) * 2.0 ** rng.integers(-exponents, exponents + 1, count)
    edges = [0.0, -0.0, 1.0, -1.0, 0.5, 1.5, 2.5, -2.5] + [np.inf, -np.inf, np.nan] * specials
    with np.errstate(over="ignore"):
        return np.where(rng.random(count) < 0.2, rng.choice(edges, count), values).astype(dtype)


def assert_identical(actual, expected, label=""):
    """Equal, down to the sign of zero. Any NaN equals any other."""
    expected = np.broadcast_to(np.asarray(expected).astype(actual.dtype), actual.shape)
    if actual.dtype.kind not in "iu":
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        signs = [np.signbit(values[expected == 0]) for values in (actual, expected)]
        np.testing.assert_array_equal(*signs, err_msg=f"sign of zero in {label}")
    np.testing.assert_array_equal(actual, expected, err_msg=label)


def assert_all_identical(expected, dtype, **arguments):
    """`expected` gives the values of each C++ expression."""
    for text, actual in evaluate(list(expected), dtype, **arguments).items():
        assert_identical(actual, expected[text], text)
