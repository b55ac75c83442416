"""An nvcc command line as people write it, with the program's own arguments after it."""

# ruff: noqa: SIM905

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

SOURCE_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx", ".c")
_LINKED_SUFFIXES = (".o", ".a", ".so")
# Each flag with a value, by its short name, and its long name where that differs.
_LONG_NAMES = {
    "o": "output-file",
    "I": "include-path",
    "D": "define-macro",
    "U": "undefine-macro",
    "L": "library-path",
    "l": "library",
    "O": "optimize",
    "t": "threads",
    "m": "machine",
    "include": "pre-include",
    "isystem": "system-include",
    "ccbin": "compiler-bindir",
    "Xcompiler": "compiler-options",
    "Xlinker": "linker-options",
    "Xptxas": "ptxas-options",
    "Xnvlink": "nvlink-options",
    "arch": "gpu-architecture",
    "code": "gpu-code",
    "gencode": "generate-code",
    "rdc": "relocatable-device-code",
    "G": "device-debug",
    "g": "debug",
    "w": "disable-warnings",
    "v": "verbose",
    "lineinfo": "generate-line-info",
    "res-usage": "resource-usage",
    "dlto": "dlink-time-opt",
}
_SHORT_NAMES = {long: short for short, long in _LONG_NAMES.items()}
_WITH_VALUE = """o I D U L l O t m x include isystem ccbin Xcompiler Xlinker Xptxas Xnvlink Xcudafe
    Xfatbin arch code gencode rdc std maxrregcount ftz prec-div prec-sqrt fmad default-stream Werror
    cudart cudadevrt dopt diag-suppress diag-error diag-warn ftemplate-depth split-compile keep-dir
    ftemplate-backtrace-limit static-global-template-stub""".split()
_SWITCHES = """G g w v lineinfo res-usage dlto use_fast_math extended-lambda expt-extended-lambda
    expt-relaxed-constexpr extra-device-vectorization restrict src-in-ptx keep run m64 Wreorder
    allow-unsupported-compiler forward-unknown-to-host-compiler forward-unknown-to-host-linker
    Wno-deprecated-gpu-targets Wno-deprecated-declarations Wdefault-stream-launch""".split()
_NO_PROGRAM = "c compile dc device-c dlink ptx cubin fatbin E M MM lib shared".split()
_WITHOUT_EFFECT = "v t m m64 keep keep-dir run src-in-ptx cudart cudadevrt dlto".split()
# nvcc itself wants these after -Xcompiler.
_FOR_THE_HOST = re.compile(r"-(pthread|f(openmp|PIC|pic|fast-math|no-\S+)|march=\S+|W[a-z]\S+)")
_JOINED = re.compile(r"-([IDULl])(.+)|-([Otm])(\d+)")
_USUAL_LIBRARIES = r"m|pthread|dl|rt|g?omp|stdc\+\+|(cu|nv|npp|nccl|GL|glut)\w*"


@dataclass
class CommandLine:
    sources: list[Path] = field(default_factory=list)
    objects: list[Path] = field(default_factory=list)
    """Files that only the linker reads."""
    options: list[tuple[str, str]] = field(default_factory=list)
    """Each flag by its short name with no dash, and its value."""
    arguments: list[str] = field(default_factory=list)

    def values(self, name: str) -> list[str]:
        return [value for each, value in self.options if each == name]

    def flags(self, without: Sequence[str] = (), only: Sequence[str] = ()) -> list[str]:
        """As nvcc takes them."""
        kept = [each for each in self.options if each[0] not in without]
        kept = [each for each in kept if not only or each[0] in only]
        return [f"-{name}={value}" if name in _WITH_VALUE else f"-{name}" for name, value in kept]

    @property
    def name(self) -> str:
        """The program's argv[0]."""
        name = (self.values("o") or [self.sources[0].stem])[-1]
        return name if "/" in name else f"./{name}"


def parse(words: Sequence[str]) -> CommandLine:
    """With no `--`, the program's arguments begin at the first word that is not plainly nvcc's."""
    command, rest = CommandLine(), list(words)
    is_divided = "--" in rest
    while rest and rest[0] != "--":
        word, must_be_ours = rest[0], is_divided or not command.sources
        if flag := read_flag(rest):
            name, value, count = flag
            must_be_ours |= name == "l" and bool(command.values("L"))
            if not (must_be_ours or _is_plainly_for_nvcc(name, value, count)):
                break
            _add(command, word, name, value)
            del rest[:count]
        elif word.endswith(SOURCE_SUFFIXES) and not word.startswith("-"):
            command.sources.append(Path(rest.pop(0)))
        elif word.endswith(_LINKED_SUFFIXES) and not word.startswith("-"):
            command.objects.append(Path(rest.pop(0)))
        elif must_be_ours:
            kind = "a flag that warplab knows" if word.startswith("-") else "a source"
            suffixes = " ".join(SOURCE_SUFFIXES)
            raise ValueError(
                f"{word} is not {kind}. Give nvcc's flags and the sources ({suffixes}), then --,"
                " then the program's arguments."
            )
        else:
            break
    if not command.sources:
        raise ValueError("name a source to build, such as program.cu")
    command.arguments = rest[is_divided:]
    return command


def read_flag(words: Sequence[str]) -> tuple[str, str, int] | None:
    """The flag of nvcc's that the words begin with: its name, its value, and its count of words."""
    word = words[0]
    if not (spelled := re.fullmatch(r"--?(\w[\w-]*)(?:=(.*))?", word, re.S)):
        name, value = "", None
    else:
        name, value = _SHORT_NAMES.get(spelled[1], spelled[1]), spelled[2]
    if name in _WITH_VALUE:
        if value is not None:
            return name, value, 1
        return (name, words[1], 2) if len(words) > 1 and words[1] != "--" else None
    if name in (*_SWITCHES, *_NO_PROGRAM) and value is None:
        return name, "", 1
    if word.startswith("-Wl,"):
        return "Xlinker", word[4:], 1
    if _FOR_THE_HOST.fullmatch(word):
        return "Xcompiler", word, 1
    if joined := _JOINED.fullmatch(word):
        return joined[1] or joined[3], joined[2] or joined[4], 1
    return None


def _is_plainly_for_nvcc(name: str, value: str, count: int) -> bool:
    """A program may well have its own -v, -t 4, --threads=8, -length=5 or -o result.txt."""
    shapes = {
        "o": r"(.*/)?[^.]+(\.(out|exe|x))?",
        "l": _USUAL_LIBRARIES,
        "O": r"\d",
        "x": r"cu|c|c\+\+",
        "D": r"[A-Za-z_].*",
        "U": r"[A-Z_]\w*",
        "std": r"c\+\+\w+",
        "code": r".*(sm|compute)_.*",
    }
    if name in shapes:
        return bool(re.fullmatch(shapes[name], value, re.S))
    if name in ("I", "L"):
        return not re.fullmatch(r"[\d.=]*\d", value)
    return name not in ("v", "t", "w", "keep", "run", *_NO_PROGRAM) and (
        name != "m" or (value, count) == ("64", 1)
    )


def _add(command: CommandLine, word: str, name: str, value: str) -> None:
    if name in _NO_PROGRAM:
        raise ValueError(f"with {word}, nvcc makes no program. Leave it out, and name all sources.")
    if name == "l":
        command.options += [(name, library) for library in value.split(",")]
    elif name not in _WITHOUT_EFFECT:
        command.options.append((name, value))
