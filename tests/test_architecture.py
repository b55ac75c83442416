import ast
import re
import subprocess
import sys
import tomllib
from collections import Counter
from functools import cache
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from conftest import SLOW

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "utils/warplab"
PAGE = (ROOT / "docs/architecture.md").read_text("utf-8")


def rows_under(heading):
    """The names in the first column of each row of the manual's table, which is thus the rule."""
    section = PAGE.partition(f"{heading}\n")[2].partition("\n#")[0]
    return [re.findall(r"`(\w+)`", cell) for cell in re.findall(r"(?m)^\|([^|]*)", section)]


LAYERS = [name for row in rows_under(PAGE.splitlines()[0]) for name in row]
MOST_FILES = 22
# Users import the modules of `course` by path. The others have a file or two for each lab.
LARGE_FOLDERS = {
    "utils/warplab/course",
    "utils/warplab/answers",
    "tests/labs",
}

# Where the name that is imported is not the distribution's.
DISTRIBUTIONS = {
    "cuda.bindings": "cuda-bindings",
    "cuda.core": "numba-cuda",  # whose errors come from there, in the versions that have it
    "cuda.pathfinder": "cuda-pathfinder",
    "cupy": "cupy-cuda12x",
    "markdown_it": "markdown-it-py",
    "numba.cuda": "numba-cuda",
    "pynvml": "nvidia-ml-py",
}
RUN_AS_PROGRAMS = {"jupyterlab", "nvidia-cuda-nvdisasm"}


@cache
def imports_in(path):
    """Those inside functions too."""
    found, package = [], ".".join(path.relative_to(ROOT).parts[1:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            found += [f"{module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            found += [alias.name for alias in node.names]
    return found


def imports(part):
    for path in [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]:
        yield from imports_in(path)


def distributions_imported():
    """By the package and the labs."""
    found = set()
    for path in [*ROOT.glob("utils/**/*.py"), *ROOT.glob("solutions/*.py")]:
        for name in imports_in(path):
            top = name.split(".")[0]
            if not (top.startswith("warplab") or top in sys.stdlib_module_names):
                known = (
                    each for key, each in DISTRIBUTIONS.items() if f"{name}.".startswith(f"{key}.")
                )
                found.add(next(known, canonicalize_name(top)))
    return found


def names_in(requirements):
    return {canonicalize_name(Requirement(line).name) for line in requirements}


def parts_used_by(part):
    return {name.split(".")[1] for name in imports(part) if name.startswith("warplab.")}


def test_every_part_has_a_layer():
    parts = {path.stem for path in PACKAGE.iterdir() if not path.name.startswith(("_", "py."))}
    assert parts == {*LAYERS, "answers"}


def test_imports_go_one_way():
    for position, part in enumerate(LAYERS):
        assert parts_used_by(part) <= set(LAYERS[: position + 1]), part
    assert "compiler" not in parts_used_by("emulator")


@pytest.mark.parametrize("part", ["emulator", "runtime", "course"])
def test_within_a_part_each_row_imports_only_from_itself_and_those_above(part):
    rows = {name: number for number, row in enumerate(rows_under(f"### {part}")) for name in row}
    paths = (path.relative_to(PACKAGE / part) for path in PACKAGE.glob(f"{part}/**/*.py"))
    present = {path.parts[0].removesuffix(".py") for path in paths} - {"__init__"}
    assert present == set(rows), f"docs/architecture.md must list each folder and module of {part}."
    from_below = [
        f"{part}/{name} imports {used}"
        for name, number in rows.items()
        for used in imports(f"{part}/{name}")
        if used.startswith(f"warplab.{part}.") and rows.get(used.split(".")[2], 0) > number
    ]
    assert from_below == []


def test_a_folder_has_about_twenty_files_at_most():
    paths = (p for top in ("utils", "tests", "tools") for p in ROOT.glob(f"{top}/**/*.py"))
    sizes = Counter(path.parent.relative_to(ROOT).as_posix() for path in paths)
    assert {folder for folder, size in sizes.items() if size > MOST_FILES} <= LARGE_FOLDERS


@pytest.mark.parametrize("start", SLOW)
def test_what_is_listed_as_slow_is_still_there(start):
    path, _, test = start.partition("::")
    found = list(ROOT.glob(f"tests/{path}*"))
    assert found and (not test or f"def {test}" in found[0].read_text("utf-8"))


def test_no_modules_import_each_other():
    def name_of(path):
        return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)

    modules = {name_of(path).removesuffix(".__init__"): path for path in PACKAGE.rglob("*.py")}
    graph = {
        module: {name if name in modules else name.rpartition(".")[0] for name in imports_in(path)}
        for module, path in modules.items()
    }
    TopologicalSorter(graph).prepare()  # its CycleError names the modules


def test_the_declared_dependencies_are_those_in_use():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras, imported = project["optional-dependencies"], distributions_imported()
    for_learners = names_in([*project["dependencies"], *extras["lab"], *extras["cluster"]])
    assert imported - for_learners == {"pytest"}  # whose plugin only pytest itself loads
    assert for_learners - imported <= RUN_AS_PROGRAMS


def test_only_the_bridge_touches_numba_cudas_internals():
    for part in set(LAYERS) - {"numba_bridge"}:
        assert [name for name in imports(part) if name.startswith("numba.cuda.")] == [], part


def test_the_classroom_imports_no_single_lab():
    assert [name for name in imports("classroom") if ".labs.lab" in name] == []


def test_only_its_bridge_imports_triton():
    for part in set(LAYERS) - {"triton_bridge"}:
        assert [name for name in imports(part) if name.split(".")[0] == "triton"] == [], part


def test_importing_and_setting_up_load_no_heavy_library():
    script = "import sys, warplab.cli; warplab.setup(backend='emulator'); print(*sys.modules)"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    heavy = {
        "torch",
        "triton",
        "seaborn",
        "matplotlib",
        "pandas",
        "IPython",
        "jupytext",
        "openpyxl",
        "warplab.answers",
    }
    assert heavy.isdisjoint(run.stdout.split())
