"""The real compilers' errors, as a learner reads them."""

import re
from pathlib import Path

import pytest

from warplab.compiler.programs import command_line, program
from warplab.compiler.programs.building import link_library
from warplab.errors import KernelError
from warplab.hardware import find_gpu

pytestmark = pytest.mark.slow

TEMPLATE = "template <class T> T f(T x) { return x.size; }\n\nint n = f(1);"
CASES = [
    ({"a.cu": "void f() {\n  int x = 1\n  x++;\n}"}, r"line 2 .*line 3 .*semicolon missing.* 2\?"),
    ({"a.cu": "__global__ void k(float* x) {\n x[0][1] = 0; }"}, r"line 2 .*takes one index"),
    ({"a.cu": TEMPLATE}, r"line 1 .*template, used at\n  line 3"),
    ({"a.cu": '#include "b.h"', "b.h": "\nint x = y;"}, r"line 2   int x = y;  \(b.h\)"),
    ({"a.cu": "#include <curand_mtgp99.h>"}, r"Unsupported.*curand_mtgp99.h.*line 1"),
    ({"a.cu": '#include "mine.h"'}, r"mine.h: No such file.*line 1.*-I"),
    ({"a.cu": '__global__ void k() {\n asm("bad.op;"); }'}, r"line 2   asm"),
    ({"a.cu": "__global__ void k() { k<<<1, 1>>>(); }"}, r"Unsupported.*dynamic parallelism"),
    ({"a.cpp": "void k();\nint main() { k<<<1, 1>>>(); }"}, r"line 2 .*ends in \.cu"),
    ({"a.cpp": "#include <utility>\nvoid f(const int& a) {\n std::exchange(a, 1); }"}, "line 3 "),
    ({"a.cpp": "int g(int);\nint main() { return g(1); }"}, r"no source defines g\(int\).*line 2"),
    ({"a.c": "int f() {}"}, "no main function"),
    ({"a.c": "int main() {}", "b.c": "int main() {}"}, r"main is defined in two.*b\.c.*a\.c"),
    ({"$(touch ran).c": "int main() {}"}, r"cannot take a path with '\$'"),
]


@pytest.mark.parametrize(("files", "pattern"), CASES, ids=range(len(CASES)))
def test_an_error_is_short_and_on_the_learners_line(files, pattern, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WARPLAB_CACHE", str(tmp_path / "cache"))
    for name, text in files.items():
        Path(name).write_text(text + "\n")
    command = command_line.parse([name for name in files if not name.endswith(".h")])
    with pytest.raises(KernelError) as caught:
        units = program.compile_for_emulator(command, find_gpu("T4"))
        link_library([unit.path for unit in units], program.emulator_link_flags(command))
    message = f"{caught.typename}: {caught.value}"
    assert re.search(pattern, message, re.S), message
    assert len(message.splitlines()) <= 5 and not Path("ran").exists()
