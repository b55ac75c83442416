"""C's printf conversions, where Python's % operator differs from them."""

import math
import re
from collections.abc import Callable

_CONVERSION = re.compile(
    r"%(?P<flags>[-+ #0]*)(?P<width>\*|\d*)(?:\.(?P<precision>\*|\d*))?"
    r"(?P<length>hh|h|ll|l|z|j|t)?(?P<letter>[diouxXcspeEfFgGaA%])"
)
_INTEGER_BITS = {"hh": 8, "h": 16, None: 32}
MAX_WIDTH = 4096


def format_c(template: str, take: Callable[[str], float], string_at: Callable[[int], str]) -> str:
    """`take` gives the next value, by its code in the struct module, or raises IndexError."""

    def convert(match: re.Match[str]) -> str:
        flags, letter = match["flags"], match["letter"]
        if letter == "%":
            return "%"
        width = int(take("i") if match["width"] == "*" else match["width"] or 0)
        given = match["precision"]
        precision = -1 if given is None else int(take("i") if given == "*" else given or 0)
        flags += "-" * (width < 0)
        width, precision = min(abs(width), MAX_WIDTH), min(precision, MAX_WIDTH)

        prefix, pads_with_zeros = "", False
        if letter == "s":
            text = string_at(int(take("Q")))[: None if precision < 0 else precision]
        elif letter == "c":
            text = chr(int(take("i")) % 256)
        elif letter == "p":
            text = hex(int(take("Q")))
        elif letter in "diouxX":
            bits = _INTEGER_BITS.get(match["length"], 64)
            whole = int(take("q" if bits == 64 else "i"))
            prefix, text = _integer(whole, bits, letter, flags, precision)
            pads_with_zeros = precision < 0
        else:
            prefix, text = _real(value := take("d"), letter, flags, precision)
            pads_with_zeros = math.isfinite(value)

        if "-" in flags:
            return (prefix + text).ljust(width)
        if "0" in flags and pads_with_zeros:
            return prefix + text.rjust(width - len(prefix), "0")
        return (prefix + text).rjust(width)

    def convert_if_given(match: re.Match[str]) -> str:
        try:
            return convert(match)
        except IndexError:
            return match[0]

    return _CONVERSION.sub(convert_if_given, template)


def _sign(is_negative: bool, flags: str) -> str:
    return "-" if is_negative else "+" if "+" in flags else " " * (" " in flags)


def _integer(value: int, bits: int, letter: str, flags: str, precision: int) -> tuple[str, str]:
    """What comes before any padding zeros, and what comes after."""
    value, prefix = value % 2**bits, ""
    if letter in "di":
        is_negative = value >= 2 ** (bits - 1)
        value, prefix = 2**bits - value if is_negative else value, _sign(is_negative, flags)
    digits = format(value, letter if letter in "oxX" else "d") if value or precision else ""
    digits = digits.rjust(precision, "0")
    if "#" in flags and letter == "o" and not digits.startswith("0"):
        digits = "0" + digits
    return "0" + letter if "#" in flags and letter in "xX" and value else prefix, digits


def _real(value: float, letter: str, flags: str, precision: int) -> tuple[str, str]:
    prefix, size = _sign(math.copysign(1, value) < 0, flags), abs(value)
    if letter not in "aA":
        digits = 6 if precision < 0 else precision
        return prefix, f"%{'#' * ('#' in flags)}.*{letter}" % (digits, size)
    text = _hexadecimal(size, precision) if math.isfinite(size) else str(size)
    prefix += "0x" * math.isfinite(size)
    return (prefix.upper(), text.upper()) if letter == "A" else (prefix, text)


def _hexadecimal(size: float, precision: int) -> str:
    mantissa, exponent = size.hex().removeprefix("0x").split("p")
    if precision < 0:
        mantissa = mantissa.rstrip("0")
    else:
        kept = min(precision, len(mantissa) - 2)
        digits = f"{round(float.fromhex(mantissa) * 16**kept):0{kept + 1}x}"
        mantissa = f"{digits[0]}.{digits[1:].ljust(precision, '0')}"
    return f"{mantissa.removesuffix('.')}p{exponent}"
