"""Production code may patch other libraries. Its own objects offer a parameter or a `with`."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "utils/warplab"
PATCHERS = ("patch", "patch.object", "patch.multiple", "patch.dict", "setattr", "delattr")
# These hold another library's objects in variables, so the source does not show whose they are.
ADAPTERS = {
    "numba_bridge/compiling.py",
    "numba_bridge/driver.py",
    "runtime/frontends/cupy_shim/patching.py",
    "runtime/torch_cuda/patching.py",
    "triton_bridge/driver.py",
}


def root_of(node):
    """`a`, of `a.b[0].c()`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return getattr(node, "id", None)


def imported(tree):
    """The top-level package from which each name comes."""
    origins = {}
    for node in ast.walk(tree):
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            source = alias.name if isinstance(node, ast.Import) else node.module or ""
            name = alias.asname or alias.name.partition(".")[0]
            origins[name] = "warplab" if getattr(node, "level", 0) else source.partition(".")[0]
    return origins


def is_data(target):
    """The contents of an array, or the prototype of a C function."""
    is_slice = isinstance(getattr(target, "slice", None), ast.Slice)
    return is_slice or getattr(target, "attr", "") in ("argtypes", "restype")


def self_patches(source, is_adapter=False):
    tree = ast.parse(source)
    origins = imported(tree)
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            if origins.get(root_of(node)) == "warplab" and not is_data(node):
                yield ast.unparse(node)
        elif isinstance(node, ast.Call) and node.args:
            function = ast.unparse(node.func).rpartition("mock.")[2]
            origin = origins.get(root_of(node.args[0]))
            is_unknown = origin is None and function.startswith("patch") and not is_adapter
            if function in PATCHERS and (origin == "warplab" or is_unknown):
                yield ast.unparse(node)


def test_the_package_patches_nothing_of_its_own():
    files = {path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob("*.py")}
    found = [
        f"{name}: {each}"
        for name, path in files.items()
        for each in self_patches(path.read_text("utf-8"), name in ADAPTERS)
    ]
    assert found == []


@pytest.mark.parametrize(
    ("statement", "is_found"),
    [
        ("patch.object(session, 'gpu', 1)", True),
        ("mock.patch('warplab.check', 1)", True),
        ("setattr(warplab, 'check', 1)", True),
        ("current().mode = 1", True),
        ("LABS['07'] = 1", True),
        ("patch.object(torch.Tensor, 'numpy', 1)", False),
        ("self.mode = LABS['07']", False),
    ],
)
def test_what_counts_as_a_patch(statement, is_found):
    source = f"import torch, warplab\nfrom warplab.somewhere import LABS, current\n{statement}"
    assert any(self_patches(source)) == is_found
