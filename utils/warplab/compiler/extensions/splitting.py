"""Split a CUDA source into a half for g++ and a half for nvcc, each with the source's line numbers.

nvcc reads every header three times and cannot use a precompiled one, so PyTorch's cost it a
minute. The device half has the kernels and none of those headers. The host half only declares the
kernels, as if they were in another file, and the linker joins the two.

The text is not preprocessed. Whatever could then be misread with no error from a compiler raises
CannotSplit, and nvcc gets the whole source.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

_COMMENT_OR_LITERAL = re.compile(
    r'(?P<comment>//(?:\\\n|[^\n])*|/\*.*?\*/)|R"(?P<mark>[^\s(]*)\(.*?\)(?P=mark)"'
    r"""|"(?:\\.|[^"\\\n])*"|(?<!\w)'(?:\\.|[^'\\\n])+'""",
    re.S,
)
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w*)((?:\\\n|.)*)", re.M)
_SCOPE = re.compile(r'\s*(?:(?:inline\s+)?namespace\b\s*(?P<name>[\w:]*)|extern\s*"\s*")\s*')
_TYPE = re.compile(r"\s*(template\s*)?(struct|class|union|enum|typedef|using|namespace|concept)\b")
_HOST_HEADER = re.compile(r"<((torch|ATen|c10|pybind11)/.*|Python)\.h>|<cublas\w*\.h>")
_DEVICE_HEADER = re.compile(
    r"<(mma\.h|cooperative_groups.*|cuda_pipeline\w*\.h|cub/(block|warp).*)>"
)
_SHARED_HEADER = re.compile(
    r"<([a-z_]+|(std\w+|math|float|limits|assert|string|time|inttypes|unistd|cuda|vector_types"
    r"|cuda_(runtime|runtime_api|fp16|bf16|fp8)|math_constants|device_launch_parameters)\.h)>"
)
_DEVICE_LIBRARY = re.compile(r"\b(nvcuda|wmma|cooperative_groups|cub)\b")
_TORCH = r"\b(?:at|c10|torch)::"
# What kernels use of PyTorch, and the small headers that declare it.
_FOR_KERNELS = {
    r"\w*Half\b|BFloat16\b": ("c10/util/Half.h", "c10/util/BFloat16.h"),
    r"\w*TensorAccessor\w*|\w+PtrTraits": ("ATen/core/TensorAccessor.h",),
    r"acc_type\b": ("ATen/AccumulateType.h",),
    r"opmath_type\b": ("ATen/OpMathType.h",),
}
_FOR_THE_HOST = re.compile(
    rf"{_TORCH}(?!{'|'.join(_FOR_KERNELS)})|\b(py|pybind11)\b|\bTensor\b|\b(TORCH|AT)_\w"
)
_VARIABLE = r"(?!\w*(?:Idx|Dim|warpSize|_t)\b|cuda|npos)([a-z]\w*)"
_UNDEFINED_VARIABLE = re.compile(
    rf"""identifier "{_VARIABLE}" is undefined|'{_VARIABLE}' was not declared"""
)
_STANDARD_HEADERS = "cassert cfloat climits cstdint cstdio limits type_traits"


class CannotSplit(Exception):
    """The message says what the source has."""


@dataclass(frozen=True)
class Halves:
    host: str
    device: str
    templates: frozenset[str]
    """The names of the kernels that are templates."""

    def device_source(self, instances: Sequence[str]) -> tuple[str, str]:
        """What goes before and after the device half. `instances` are such as "scale<float>"."""
        text = self.device + "".join(instances)
        headers = _STANDARD_HEADERS.split() + ["algorithm"] * bool(
            re.search(r"std::m(in|ax)", text)
        )
        headers += ["cuda_fp16.h"] * ("half" in text) + ["cuda_bf16.h"] * ("bfloat16" in text)
        headers += ["c10/macros/Macros.h"] * bool(re.search(r"\bC10_|CUDA_KERNEL_ASSERT", text))
        for names, needed in _FOR_KERNELS.items():
            headers += needed * bool(re.search(names, text))
        before = "".join(f"#include <{header}>\n" for header in headers)
        before += "namespace c10 {} namespace at { using namespace c10; }\n"
        before += "namespace torch { using namespace at; }\n"
        addresses = "".join(f"(void*)&{name}, " for name in instances)
        return before, f"static void* warplab_kernels[] __attribute__((used)) = {{{addresses}0}};"


@dataclass(frozen=True)
class _Item:
    """A declaration or a definition that is in no function or class."""

    start: int
    body: int
    """Its first brace, or else its semicolon."""
    end: int


def split(source: str, is_alone: bool) -> Halves:
    """`is_alone` if no other source has kernels, so that a private one can be made public."""
    text = _without_comments(source)
    bare = _without_literals(text)
    if found := re.search(r"__CUDACC\w*|__NVCC\w*|__COUNTER__", bare):
        raise CannotSplit(found[0])
    code = _DIRECTIVE.sub(lambda m: _blank(m[0]), bare)
    host, device = list(text), list(text)
    on_device, on_host = _read_directives(text, host, device)

    def remove(half: list[str], start: int, end: int) -> None:
        """Directives stay, so that each #if keeps its #endif."""
        for piece in re.finditer(r'"[^"]*"|[^\s"]+', code[start:end]):
            half[start + piece.start() : start + piece.end()] = _blank(piece[0])

    def make_public(start: int, end: int, replacement: str = "") -> None:
        if not is_alone:
            raise CannotSplit("a private kernel or namespace, beside other CUDA sources")
        for half in (host, device):
            half[start:end] = [replacement, *[""] * (end - start - 1)]

    kernels, templates, functions = set[str](), set[str](), set[str]()
    for item in _items(code):
        head, whole = code[item.start : item.body], code[item.start : item.end]
        outline = _outline(head)
        if "__global__" in whole[len(head) :]:
            raise CannotSplit("a kernel that is declared inside something else")
        if scope := _SCOPE.fullmatch(head):
            if scope["name"] == "":
                at = item.start + head.index("namespace")
                make_public(at, at + len("namespace"), "inline namespace warplab_anonymous")
        elif "__global__" in head:
            kernels.add(name := _name(outline))
            for word in re.finditer(r"\b(static|inline|__forceinline__)\b", head):
                make_public(item.start + word.start(), item.start + word.end())
            for bounds in re.finditer(r"__(launch_bounds|maxnreg)__", head):
                at = item.start + bounds.start()
                remove(host, at, _partner(code, code.index("(", at), "()", 1) + 1)
            if re.search(r"\btemplate\b", head):
                templates.add(name)
            is_instance = re.match(r"\s*template\b(?!\s*<)", head)
            remove(host, item.start if is_instance else item.body, item.end)
            host[item.end - 1] = ";"
        elif on_device.search(head) and (shared := on_host.search(head)):
            # Both halves define it.
            if not re.search(r"inline|INLINE|static|constexpr", head):
                host[item.start + shared.start()] = "inline " + shared[0][0]
        elif on_device.search(head) or _DEVICE_LIBRARY.search(head):
            remove(host, item.start, item.end)
        elif _is_for_both(outline) and not _FOR_THE_HOST.search(whole):
            for member in _items(code, item.body + 1, item.end) if code[item.body] == "{" else ():
                start = code[member.start : member.body]
                if on_device.search(start) and not on_host.search(start):
                    remove(host, member.body, member.end)
                    host[member.end - 1] = ";"
        elif on_device.search(whole):
            raise CannotSplit("device code inside a host function or beside tensors")
        else:
            functions.add(_name(outline))
            remove(device, item.start, item.end)
            _refuse_plain_calls(whole, kernels)
    launching = _with_plain_launches("".join(host), functions - kernels)
    return Halves(_tidy(launching), _tidy("".join(device)), frozenset(templates))


def is_the_sources_fault(message: str, source: str) -> bool:
    """Whether an error from a half is one of the usual slips, which nvcc would only confirm."""
    problem, _, lines = message.partition("\n")
    code = _without_literals(_without_comments(source))
    if missing := re.match(r"no source defines [\w:]*?(\w+)\(", problem):
        return not re.search(rf"__(global|device)__[^;{{}}]*\b{missing[1]}\b", code)
    if found := _UNDEFINED_VARIABLE.match(problem):
        name, code = found[1] or found[2], _DIRECTIVE.sub("", code)
        # Not a function or a type, which a header may declare, and nothing of the other half.
        items = _items(code, end=len(code))
        heads = " ".join(_outline(code[item.start : item.body]) for item in items)
        may_exist = rf"\b{name}\s*([(:\w]|[*&]+\s+\w+\s*=)|<{name}>|\({name}\s*\**\)\s*\w"
        return not re.search(rf"\b{name}\b", heads) and not re.search(may_exist, code)
    is_semicolon = re.match(r"expected (a \";\"|(',' or )?';' before)", problem)
    return bool(is_semicolon and "__" not in lines.replace("__global__", "")) or bool(
        re.match(r"'(const )?class at::Tensor' has no member named", problem)
    )


def _without_comments(text: str) -> str:
    return _COMMENT_OR_LITERAL.sub(lambda m: _blank(m[0]) if m["comment"] else m[0], text)


def _blank(text: str) -> str:
    return re.sub(r"[^\n]", " ", text)


def _without_literals(text: str) -> str:
    return _COMMENT_OR_LITERAL.sub(lambda m: f'"{_blank(m[0][1:-1])}"', text)


def _tidy(text: str) -> str:
    """So that an edit to one half leaves the other as it was, and as it is cached."""
    return text if 'R"' in text else re.sub(r"(?m) +$", "", text)


def _read_directives(
    text: str, host: list[str], device: list[str]
) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Sorts the includes. Gives the words that mark device code, and those that mark host code."""
    on_device = ["__device__", "__constant__", "__shared__", "__managed__", "C10_(HOST_)?DEVICE"]
    on_host = ["__host__", "C10_HOST_DEVICE"]
    for line in _DIRECTIVE.finditer(text):
        kind, rest = line[1], line[2].strip()
        if kind == "include":
            header = re.sub(r'^"(.*/.*|cuda\w*\.h)"$', r"<\1>", rest)
            if _HOST_HEADER.fullmatch(header):
                device[slice(*line.span())] = _blank(line[0])
            elif _DEVICE_HEADER.fullmatch(header):
                host[slice(*line.span())] = _blank(line[0])
            elif not _SHARED_HEADER.fullmatch(header):
                raise CannotSplit(f"#include {rest}")
        elif "if" in kind and re.search(r"\b(TORCH|AT|C10|PY\w*|CUDA_VERSION)_?", rest):
            raise CannotSplit(f"#{kind} {rest}")
        elif kind == "define":
            words = [re.search(rf"\b({'|'.join(each)})\b", rest) for each in (on_device, on_host)]
            if "__global__" in rest or (words[0] and "{" in rest):
                raise CannotSplit("a macro that defines device code")
            for each, word in zip((on_device, on_host), words, strict=True):
                each += re.findall(r"^\w+", rest) * bool(word)
    device_words, host_words = (rf"\b({'|'.join(each)})\b" for each in (on_device, on_host))
    return re.compile(device_words), re.compile(host_words)


def _items(code: str, start: int = 0, end: int | None = None) -> Iterator[_Item]:
    """The opening of a namespace is an item too, and is followed by the items in it."""
    depth, body = 0, None
    for sign in re.compile(r"[{}();]").finditer(code, start, end or len(code)):
        at, is_over = sign.start(), False
        if sign[0] == "{" and not depth and body is None:
            body, is_over = at, bool(_SCOPE.fullmatch(code[start:at]))
            depth += not is_over
        elif sign[0] in "({":
            depth += 1
        elif sign[0] == ";":
            is_over = not depth
        elif not depth:
            start = at + 1
        elif not (depth := depth - 1) and sign[0] == "}":
            is_over = _is_function(_outline(code[start:body]))
        if is_over:
            yield _Item(start, at if body is None else body, at + 1)
            start, body = at + 1, None
    if end is None and (depth or code[start:].strip()):
        raise CannotSplit("a bracket or a declaration that never ends")


def _outline(head: str) -> str:
    """With @ for each pair of round brackets, and without the arguments of templates."""
    head = re.sub(r"\boperator\s*(\(\s*\)|[^\w\s(]+)", "operator", head)
    for pattern, mark in ((r"\([^()]*\)", "@"), (r"<[^<>]*>", " ")):
        while (flat := re.sub(pattern, mark, head)) != head:
            head = flat
    return re.sub(
        r"\b(__launch_bounds__|__attribute__|__align__|alignas|C10_LAUNCH\w+)\s*@", "", head
    )


def _is_function(outline: str) -> bool:
    return "@" in outline and "=" not in outline and not _TYPE.match(outline)


def _name(outline: str) -> str:
    found = re.search(r"(\w+)\s*@", outline) if _is_function(outline) else None
    return found[1] if found else ""


def _is_for_both(outline: str) -> bool:
    """A type or a constant. A variable stays in the host half, so that there is only one of it."""
    is_constant = re.search(r"\bconst\b", outline) and "*" not in outline.partition("=")[0]
    return bool(
        _TYPE.match(outline)
        or re.search(r"\b(constexpr|static_assert)\b", outline)
        or (is_constant and not _is_function(outline))
    )


def _refuse_plain_calls(code: str, kernels: set[str]) -> None:
    """g++ would accept them."""
    for name in kernels:
        if re.search(rf"(?<![\w.]){name}\s*(<(?!\s*<)((?!<\s*<)[^;()])*>)?\s*\(", code):
            raise CannotSplit(f"a call of {name} with no <<< >>>")


def _with_plain_launches(text: str, host_functions: set[str]) -> str:
    """Each <<< >>> as the two calls that nvcc makes of it."""
    bare = _without_literals(text)
    chevrons = re.finditer(r"<\s*<\s*<([^;]*?)>\s*>\s*>(?=[\s\\]*\()", bare)
    for launch in reversed(list(chevrons)):
        before = bare[: launch.start()].rstrip(" \t\n\\")
        if before.endswith(">"):
            flat = re.sub(r"\([^()]*\)", lambda m: _blank(m[0]), before)
            before = before[: _partner(flat, len(flat) - 1, "><", -1)].rstrip()
        name = re.search(r"[\w:]*$", before[-200:])
        if not name or not name[0] or name[0].rpartition(":")[2] in host_functions:
            raise CannotSplit("a launch of something that is not plainly a kernel")
        start = len(before) - len(name[0])
        end = _partner(bare, bare.index("(", launch.end()), "()", 1) + 1
        call = text[start : launch.start()] + text[launch.end() : end]
        configure = f"__cudaPushCallConfiguration({text[slice(*launch.span(1))]})"
        text = f"{text[:start]}({configure} ? (void)0 : {call}){text[end:]}"
    return text


def _partner(text: str, at: int, pair: str, step: int) -> int:
    depth = 0
    for place in range(at, len(text) if step > 0 else -1, step):
        depth += (text[place] == pair[0]) - (text[place] == pair[1])
        if not depth:
            return place
    raise CannotSplit("a bracket that is never closed")
