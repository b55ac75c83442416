"""The standard C and C++ headers, which nvcc takes from the host's compiler and NVRTC lacks.

They are offered only to a source that does not compile without them. Much code for NVRTC declares
its own uint64_t or INFINITY, and that must not clash with these.
"""

import re

_MATH = """
    acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2 expm1 fabs
    fdim floor fma fmax fmin fmod frexp hypot ilogb ldexp lgamma llrint llround log log10 log1p log2
    logb lrint lround modf nearbyint nextafter pow remainder remquo rint round scalbn sin sinh sqrt
    tan tanh tgamma trunc
"""
_CONSTANTS = {
    "INFINITY": "(1.0f / 0.0f)",
    "NAN": "(0.0f / 0.0f)",
    "HUGE_VALF": "(1.0f / 0.0f)",
    "HUGE_VAL": "(1.0 / 0.0)",
    "M_E": "2.718281828459045",
    "M_LOG2E": "1.4426950408889634",
    "M_LOG10E": "0.4342944819032518",
    "M_LN2": "0.6931471805599453",
    "M_LN10": "2.302585092994046",
    "M_PI": "3.141592653589793",
    "M_PI_2": "1.5707963267948966",
    "M_PI_4": "0.7853981633974483",
    "M_1_PI": "0.3183098861837907",
    "M_2_PI": "0.6366197723675814",
    "M_2_SQRTPI": "1.1283791670955126",
    "M_SQRT2": "1.4142135623730951",
    "M_SQRT1_2": "0.7071067811865476",
}
_HOST_ONLY = """
    chrono ctime errno.h fstream iomanip iostream map memory random sstream stdbool.h stdexcept
    string sys/time.h time.h unistd.h vector
"""
"""Empty: a file of kernels often includes them, and a kernel can use nothing in them."""
_FROM_LIBCUDACXX = (
    "array cfloat climits cstddef cstdint functional limits tuple type_traits utility"
)


def _macros(values: dict[str, str]) -> str:
    return "".join(f"#ifndef {n}\n#define {n} {value}\n#endif\n" for n, value in values.items())


def _in_std(names: str) -> str:
    return f"namespace std {{ {' '.join(f'using ::{name};' for name in names.split())} }}"


def _from_libcudacxx(header: str) -> str:
    names = "namespace cuda { namespace std {} }\nnamespace std { using namespace ::cuda::std; }"
    return f"#include <cuda/std/{header}>\n{names}"


# NVRTC itself declares the functions that a kernel can call, such as printf, memcpy and sqrtf.
_TEXTS = {
    **dict.fromkeys(_HOST_ONLY.split(), ""),
    **{name: _from_libcudacxx(name) for name in _FROM_LIBCUDACXX.split()},
    **{f"{name}.h": f"#include <cuda/std/c{name}>" for name in ("float", "limits", "stdint")},
    **dict.fromkeys(("assert.h", "cassert", "stdio.h", "string.h"), ""),
    "stddef.h": "#include <cuda/std/cstddef>",
    "inttypes.h": "#include <stdint.h>",
    "cinttypes": "#include <cstdint>",
    "sys/types.h": "typedef unsigned short ushort;\ntypedef unsigned int uint;\n"
    "typedef unsigned long ulong;\ntypedef long ssize_t;",
    "math.h": _macros(_CONSTANTS),
    "stdlib.h": _macros({"EXIT_SUCCESS": "0", "EXIT_FAILURE": "1", "RAND_MAX": "2147483647"}),
    "cmath": "#include <math.h>\n"
    + _in_std(f"{_MATH} {'f '.join(_MATH.split())}f abs isfinite isinf isnan signbit size_t"),
    "cstdio": _in_std("printf size_t"),
    "cstdlib": "#include <stdlib.h>\n" + _in_std("abs labs llabs malloc free size_t"),
    "cstring": _in_std("memcpy memset size_t"),
    "algorithm": "namespace std {\n"
    "template <class T> constexpr const T& min(const T& a, const T& b) { return b < a ? b : a; }\n"
    "template <class T> constexpr const T& max(const T& a, const T& b) { return a < b ? b : a; }\n"
    "template <class T> constexpr const T& clamp(const T& x, const T& low, const T& high)\n"
    "{ return x < low ? low : high < x ? high : x; }\n}",
}
HEADERS = {name: f"#pragma once\n{text}\n" for name, text in _TEXTS.items()}

# nvcc includes most of these in every source.
_DECLARED_IN = {
    "math.h": "|".join(_CONSTANTS),
    "sys/types.h": "ushort|uint|ulong|ssize_t",
    "stdint.h": r"u?int(\d+|ptr)_t|U?INT\d+_(MAX|MIN)",
    "float.h": r"(FLT|DBL)_(MAX|MIN|EPSILON)",
    "limits.h": r"U?(CHAR|SHRT|INT|LONG|LLONG)_(MAX|MIN)|CHAR_BIT",
}


def wanted_by(log: str) -> list[str] | None:
    """The headers to include before a source that failed with `log`. None if they cannot help."""
    undefined = re.findall(r'identifier "(\w+)" is undefined', log)
    first = [
        header
        for header, names in _DECLARED_IN.items()
        if any(re.fullmatch(names, name) for name in undefined)
    ]
    missing = re.findall(r'(?:cannot|could not) open source file "(.*?)"', log)
    return first if first or HEADERS.keys() & missing else None
