"""Each intrinsic against its definition on Python's unbounded integers."""

import numpy as np
import pytest

import warplab as wl
from support.kernels.small_kernels import (
    assert_all_identical,
    inline_ptx,
    random_integers,
    run,
    use_gpu,
)

COUNT = 256


def signed(value, bits=32):
    return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def parts(value, bits, is_signed=False):
    pieces = [value >> shift & 2**bits - 1 for shift in range(0, 32, bits)]
    return [signed(piece, bits) for piece in pieces] if is_signed else pieces


def check(definitions, dtype, options=()):
    rng = np.random.default_rng(0)
    inputs = {name: random_integers(rng, dtype, COUNT) for name in "abc"}
    rows = list(zip(*(values.tolist() for values in inputs.values()), strict=True))
    modulus = np.iinfo(dtype).max + 1
    expected = {
        text: np.array([define(*row) % modulus for row in rows], dtype)
        for text, define in definitions.items()
    }
    assert_all_identical(expected, dtype, options=options, **inputs)


def ptx(opcode, *operands):
    places = ", ".join(f"%{n}" for n in range(len(operands) + 1))
    return inline_ptx(f"{opcode} {places};", "int", *(f'"r"({text})' for text in operands))


def test_32_bit_arithmetic():
    def dot(x, y, c):
        return c + sum(p * q for p, q in zip(x, y, strict=True))

    definitions = {
        "__umulhi(a, b)": lambda a, b, c: a * b >> 32,
        "__mulhi(a, b)": lambda a, b, c: signed(a) * signed(b) >> 32,
        "__mul24(a, b)": lambda a, b, c: signed(a, 24) * signed(b, 24),
        "__umul24(a, b)": lambda a, b, c: (a % 2**24) * (b % 2**24),
        "__sad(a, b, c)": lambda a, b, c: abs(signed(a) - signed(b)) + c,
        "__usad(a, b, c)": lambda a, b, c: abs(a - b) + c,
        "__hadd(int(a), int(b))": lambda a, b, c: signed(a) + signed(b) >> 1,
        "__urhadd(a, b)": lambda a, b, c: a + b + 1 >> 1,
        "__dp4a(a, b, c)": lambda a, b, c: dot(parts(a, 8), parts(b, 8), c),
        "__dp4a(int(a), int(b), int(c))": lambda a, b, c: dot(
            parts(a, 8, True), parts(b, 8, True), c
        ),
        "__dp2a_lo(a, b, c)": lambda a, b, c: dot(parts(a, 16), parts(b, 8)[:2], c),
        ptx("dp2a.hi.s32.u32", *"abc"): lambda a, b, c: dot(parts(a, 16, True), parts(b, 8)[2:], c),
        ptx("add.sat.s32", *"ab"): lambda a, b, c: np.clip(
            signed(a) + signed(b), -(2**31), 2**31 - 1
        ),
        ptx("mad.hi.u32", *"abc"): lambda a, b, c: (a * b >> 32) + c,
        ptx("mul24.hi.s32", *"ab"): lambda a, b, c: signed(a, 24) * signed(b, 24) >> 16,
        ptx("slct.u32.s32", *"abc"): lambda a, b, c: a if signed(c) >= 0 else b,
    }
    check(definitions, "u4")


def test_32_bit_fields_and_shifts():
    def permute(a, b, c):
        source = parts(a, 8) + parts(b, 8)
        return sum(source[c >> 4 * n & 7] << 8 * n for n in range(4))

    def nth_set_bit(a, b, c):
        above = [bit for bit in range(b % 32, 32) if a >> bit & 1]
        return above[c % 4] if c % 4 < len(above) else -1

    def insert(a, b, c):
        place = 2 ** (c % 37) - 1 << c % 41
        return b & ~place | a << c % 41 & place

    definitions = {
        "__popc(a)": lambda a, b, c: a.bit_count(),
        "__clz(a)": lambda a, b, c: 32 - a.bit_length(),
        "__ffs(a)": lambda a, b, c: (a & -a).bit_length(),
        "__brev(a)": lambda a, b, c: int(f"{a:032b}"[::-1], 2),
        "__byte_perm(a, b, c)": permute,
        "__fns(a, b % 32, c % 4 + 1)": nth_set_bit,
        "__funnelshift_l(a, b, c)": lambda a, b, c: (b << 32 | a) << c % 32 >> 32,
        "__funnelshift_rc(a, b, c)": lambda a, b, c: (b << 32 | a) >> min(c, 32),
        ptx("shl.b32", "a", "b % 300"): lambda a, b, c: a << b % 300,
        ptx("shr.s32", "a", "b"): lambda a, b, c: signed(a) >> b,
        ptx("bfind.s32", "a"): lambda a, b, c: max(signed(a), ~signed(a)).bit_length() - 1,
        ptx("bfe.u32", "a", "b % 40", "c % 40"): lambda a, b, c: (a >> b % 40) % 2 ** (c % 40),
        ptx("bfe.s32", "a", "b % 40", "c % 40"): lambda a, b, c: (
            c % 40 and signed(signed(a) >> b % 40, c % 40)
        ),
        ptx("bfi.b32", "a", "b", "c % 41", "c % 37"): insert,
        ptx("bmsk.clamp.b32", "a % 40", "b % 40"): lambda a, b, c: 2 ** (b % 40) - 1 << a % 40,
        ptx("szext.wrap.s32", *"ab"): lambda a, b, c: b % 32 and signed(a, b % 32),
        ptx("szext.clamp.u32", *"ab"): lambda a, b, c: a % 2 ** min(b, 32),
        inline_ptx("lop3.b32 %0, %1, %2, %3, 0xCA;", "int", '"r"(a)', '"r"(b)', '"r"(c)'): (
            lambda a, b, c: a & b | ~a & c
        ),
    }
    check(definitions, "u4")


def test_64_and_128_bit_arithmetic():
    wide = "((unsigned __int128)a << 64 | b)"
    definitions = {
        "__umul64hi(a, b)": lambda a, b, c: a * b >> 64,
        "__mul64hi(a, b)": lambda a, b, c: signed(a, 64) * signed(b, 64) >> 64,
        "__popcll(a)": lambda a, b, c: a.bit_count(),
        "__clzll(a)": lambda a, b, c: 64 - a.bit_length(),
        "__brevll(a)": lambda a, b, c: int(f"{a:064b}"[::-1], 2),
        f"({wide} + c) >> 64": lambda a, b, c: (a << 64 | b) + c >> 64,
        f"({wide} - c) >> 64": lambda a, b, c: (a << 64 | b) - c >> 64,
        f"({wide} * c) >> 64": lambda a, b, c: (a << 64 | b) * c >> 64,
        f"{wide} / (c | 1)": lambda a, b, c: (a << 64 | b) // (c | 1),
    }
    check(definitions, "u8", options=("--device-int128",))


def test_the_carry_belongs_to_its_thread_across_a_branch():
    text = (
        "{ .reg .pred p; .reg .u32 low; setp.lt.u32 p, %1, %3; add.cc.u32 low, %1, %2;"
        " @p sub.cc.u32 low, 1, 0; @p add.cc.u32 low, %2, %3; addc.u32 %0, 0, 0; }"
    )
    call = inline_ptx(text, "int", '"r"(a)', '"r"(b)', '"r"(c)')
    check({call: lambda a, b, c: (b + c if a < c else a + b) >> 32}, "u4")


@pytest.mark.parametrize(("opcode", "deciding", "passing"), [("and", 0, -1), ("or", -1, 0)])
def test_an_unset_side_does_not_matter_when_the_other_decides(opcode, deciding, passing):
    body = f"__shared__ volatile int unset[32]; out[t] = {ptx(opcode + '.b32', 'unset[t]', 'x')};"
    out = np.ones(32, np.int32)
    run(body, out=out, x=np.int32(deciding))
    np.testing.assert_array_equal(out, deciding)
    with pytest.raises(wl.UninitializedError):
        run(body, out=out, x=np.int32(passing))


@pytest.mark.parametrize("gpu", ["T4", "H100"])
def test_arithmetic_on_packed_bytes_and_shorts(gpu):
    use_gpu(gpu)

    def each(function, bits, is_signed=False):
        def define(a, b, c):
            results = map(function, parts(a, bits, is_signed), parts(b, bits, is_signed))
            return sum(value % 2**bits << n * bits for n, value in enumerate(results))

        return define

    definitions = {
        "__vadd4(a, b)": each(lambda x, y: x + y, 8),
        "__vsub2(a, b)": each(lambda x, y: x - y, 16),
        "__vaddus4(a, b)": each(lambda x, y: min(x + y, 255), 8),
        "__vsubss2(a, b)": each(lambda x, y: max(-32768, min(x - y, 32767)), 16, True),
        "__vmaxs2(a, b)": each(max, 16, True),
        "__vadd2(a, b)": each(lambda x, y: x + y, 16),
        "__vimin_s16x2_relu(a, b)": each(lambda x, y: max(min(x, y), 0), 16, True),
        "__vimax_s32_relu(a, b)": each(lambda x, y: max(x, y, 0), 32, True),
        "__vabsdiffs4(a, b)": each(lambda x, y: abs(x - y), 8, True),
        "__vabsss4(a)": each(lambda x, y: min(abs(x), 127), 8, True),
        "__vminu2(a, b)": each(min, 16),
        "__vminu4(a, b)": each(min, 8),
        "__vavgu4(a, b)": each(lambda x, y: x + y + 1 >> 1, 8),
        "__vabsdiffu4(a, b)": each(lambda x, y: abs(x - y), 8),
        "__vabsdiffs2(a, b)": each(lambda x, y: abs(x - y), 16, True),
        "__vcmpgts4(a, b)": each(lambda x, y: -(x > y), 8, True),
        "__vsadu4(a, b)": lambda a, b, c: sum(parts(each(lambda x, y: abs(x - y), 8)(a, b, c), 8)),
    }
    check(definitions, "u4")
