"""Python, with CUDA C++ in its strings and in %%cuda cells."""

import re
from collections.abc import Iterator
from typing import Any

from pygments.lexer import DelegatingLexer, Lexer
from pygments.lexers import CudaLexer, PythonLexer
from pygments.token import Comment, Error, Other, Text

from warplab.definitions.cuda_cells import cell_code

_LONG_STRING = re.compile(r'"""(.*?)"""', re.DOTALL)
# The rule of the JupyterLab extension.
_CPP = re.compile(r"__global__|__device__|#include <|constexpr int")
_RAW_CPP = re.compile(r";\s*(//.*)?$", re.MULTILINE)


class _CudaStrings(Lexer):
    """Leaves all else, as `Other`, to the lexer for Python."""

    def get_tokens_unprocessed(self, text: str) -> Iterator[tuple[int, Any, str]]:
        done = 0
        for string in _LONG_STRING.finditer(text):
            is_raw = text.endswith("r", 0, string.start())
            if _CPP.search(string[1]) or (is_raw and _RAW_CPP.search(string[1])):
                yield done, Other, text[done : string.start(1)]
                for offset, kind, word in CudaLexer().get_tokens_unprocessed(string[1]):
                    # A string may hold only a part of a kernel.
                    yield string.start(1) + offset, Text if kind is Error else kind, word
                done = string.end(1)
        yield done, Other, text[done:]


class PythonWithCuda(DelegatingLexer):
    def __init__(self, **options: Any) -> None:
        super().__init__(PythonLexer, _CudaStrings, **options)

    def get_tokens_unprocessed(self, text: str) -> Iterator[tuple[int, Any, str]]:
        if (code := cell_code(text)) is None:
            yield from super().get_tokens_unprocessed(text)
            return
        start = len(text) - len(code.lstrip("\n"))
        yield 0, Comment.Preproc, text[:start]
        for offset, kind, word in CudaLexer().get_tokens_unprocessed(text[start:]):
            yield start + offset, Text if kind is Error else kind, word
