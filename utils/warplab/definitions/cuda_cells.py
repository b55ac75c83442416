"""Read a %%cuda cell without compiling it: its options, and the Python names that it binds."""

import ast
import keyword
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from warplab.errors import CellError

MAGICS = ("cuda", "cu", "cuda_run", "cuda_group_save", "cuda_group_run", "cuda_group_delete")
SOURCE_SUFFIXES = (".cu", ".cpp", ".c")
HEADER_SUFFIXES = (".h", ".cuh", ".hpp")

_RUNNING = "-c --compiler-args --args -p --profile --sample --keep-going -t --timeit"
_RUNNING += " -l --profiler -a --profiler-args"
_OPTIONS = {
    "cuda": f"-n --name --source --no-run --compile {_RUNNING}",
    "cuda_group_save": "-n --name -g --group",
    "cuda_group_run": f"-g --group {_RUNNING}",
    "cuda_group_delete": "-g --group",
}
_SHORT = {"-n": "--name", "-g": "--group", "-c": "--compiler-args", "-p": "--profile"}
_SHORT |= {"-t": "--timeit", "-l": "--profiler", "-a": "--profiler-args"}
_SWITCHES = ("--profile", "--sample", "--timeit", "--no-run", "--keep-going")
# Colab allows comments, such as a form's title, above a cell's magic.
_MAGIC = re.compile(rf"(?:[ \t]*(?:#.*)?\n)*[ \t]*%%({'|'.join(MAGICS)})(?!\S)(.*)")
_COMMENT_OR_TEXT = re.compile(
    r"""//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:\\.|[^"\\\n])*"?|'\\?.'""", re.DOTALL
)
_ATTRIBUTE = r"__\w+__\s*\((?:[^()]|\([^()]*\))*\)"
_KERNEL_OR_SCOPE = re.compile(
    rf"\b__global__\b(?:{_ATTRIBUTE}|[\w\s]){{0,200}}?\b(?!__\w+__\b)(?P<kernel>\w+)\s*\("
    r"|\bnamespace\s+(?P<namespace>[\w:]+)\s*\{|[{}]"
)


@dataclass(frozen=True)
class CudaCell:
    magic: str
    line: str
    """What follows the magic's name."""
    code: str
    """With blank lines in place of those up to the magic's, so that the numbers are the cell's."""
    options: dict[str, str] = field(init=False, compare=False)
    """By their long names, without the dashes."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "options", _options(self.magic, self.line))

    @property
    def kind(self) -> Literal["program", "kernels", "source", "files"]:
        """Those of "files" are nvcc4jupyter's, which save files or run what was saved."""
        name = self.options.get("name", "")
        if self.magic not in ("cuda", "cu") or name.endswith(SOURCE_SUFFIXES + HEADER_SUFFIXES):
            return "files"
        if "source" in self.options:
            return "source"
        return "program" if name or has_main(self.code) else "kernels"

    @property
    def names(self) -> list[str]:
        if self.kind == "kernels":
            return list(kernels_in(self.code))
        name = self.options.get("source") or self.options.get("name")
        if not name or self.kind == "files":
            return []
        if not name.isidentifier() or keyword.iskeyword(name):
            raise CellError(f"{name!r} cannot be the name of a Python variable.")
        return [name]


def is_cuda_cell(text: str) -> bool:
    return bool(_MAGIC.match(text))


def cell_code(text: str) -> str | None:
    """`CudaCell.code`, even if the options are wrong. None for any other cell."""
    found = _MAGIC.match(text)
    return found and "\n" * found[0].count("\n") + text[found.end() :]


def read_cell(text: str) -> CudaCell:
    if not (found := _MAGIC.match(text)):
        raise CellError("the text of a CUDA cell starts with the line %%cuda.")
    return CudaCell(found[1], found[2], cell_code(text) or "")


def names_in(text: str) -> list[str]:
    """Those that a cell binds: none if it is no CUDA cell, or has a wrong option."""
    with suppress(CellError):
        return read_cell(text).names
    return []


def as_python(text: str, module: str = "wl") -> str:
    """The statement that stands for a CUDA cell outside IPython. Another cell stays as it is."""
    if not is_cuda_cell(text):
        return text
    names = names_in(text)
    # Where it can, each line keeps its number.
    is_plain = '"""' not in text and not re.search(r"[\r\0]", text)
    literal = f'r"""{text}\n"""' if is_plain else repr(text)
    return f"{', '.join(names)}{' = ' * bool(names)}{module}.cuda_cell({literal})"


def from_python(code: str) -> str:
    """The CUDA cell that this one statement stands for. Other code stays as it is."""
    if not re.search(r"""\bcuda_cell\(\s*r?["']+%%""", code):
        return code
    match ast.parse(code).body:
        case [
            ast.Assign(value=ast.Call(args=[ast.Constant(str(text))]))
            | ast.Expr(ast.Call(args=[ast.Constant(str(text))])) as statement
        ] if statement.lineno == 1:
            targets = getattr(statement, "targets", [])
            written = re.findall(r"\w+", " ".join(map(ast.unparse, targets)))
            if written != (names := read_cell(text).names):
                wanted = f"{', '.join(names)} = " * bool(names)
                raise CellError(f"this CUDA cell must start with `{wanted}wl.cuda_cell(`.")
            return text.rstrip()
    raise CellError("wl.cuda_cell(...) must be alone in its cell, with no comment above it.")


def names_bound(statement: ast.stmt) -> list[str]:
    """By the call that IPython makes of a CUDA cell."""
    match statement:
        case ast.Expr(
            ast.Call(
                ast.Attribute(attr="run_cell_magic"),
                [ast.Constant(str(magic)), ast.Constant(str(line)), ast.Constant(str(code))],
            )
        ) if magic in MAGICS:
            return names_in(f"%%{magic} {line}\n{code}")
    return []


def bare_code(code: str) -> str:
    """Without comments and string literals."""
    return _COMMENT_OR_TEXT.sub(" ", code)


def has_main(code: str) -> bool:
    return bool(re.search(r"\b(int|void|auto)\s+main\s*\(", bare_code(code)))


def kernels_in(code: str) -> dict[str, str]:
    """Each kernel's name in C++, with its namespaces, by its name in Python."""
    found, scopes = {}, list[str]()
    without_macros = re.sub(r"(?m)^[ \t]*#(?:.*\\\n)*.*", "", bare_code(code))
    for mark in _KERNEL_OR_SCOPE.finditer(without_macros):
        if name := mark["kernel"]:
            found[name + "_" * keyword.iskeyword(name)] = "".join(scopes[-1:]) + name
        elif mark[0] == "}":
            del scopes[-1:]
        else:
            inner = f"{mark['namespace']}::" if mark["namespace"] else ""
            scopes.append("".join(scopes[-1:]) + inner)
    return found


def split_words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        raise CellError(f"a quote is never closed in: {text.strip()}") from None


def _options(magic: str, line: str) -> dict[str, str]:
    """Not by argparse, which takes no value that starts with a dash, as in -c "-O3"."""
    allowed, words = _OPTIONS.get(magic, _OPTIONS["cuda"]).split(), split_words(line)
    options: dict[str, str] = {}
    while words:
        given, has_value, value = (word := words.pop(0)).partition("=")
        if given not in allowed and "profiler-args" in options:
            # Early versions of nvcc4jupyter took them without quotes.
            options["profiler-args"] += f" {shlex.quote(word)}"
            continue
        if given not in allowed:
            listed = ", ".join(each for each in allowed if each.startswith("--"))
            advice = f' Give nvcc its flags as -c "{word}".' * (word[:1] == "-" and "-c" in allowed)
            raise CellError(f"{magic} has no option {word}.{advice}\nIts options are {listed}.")
        option = _SHORT.get(given, given)
        if option not in _SWITCHES and not has_value:
            if not words:
                raise CellError(f"{given} needs a value after it.")
            value = words.pop(0)
        options[option.removeprefix("--")] = value
    for needed in ("group", "name") if magic.startswith("cuda_group") else ():
        if f"--{needed}" in allowed and not options.get(needed):
            raise CellError(f"{magic} needs --{needed}.")
    return options
