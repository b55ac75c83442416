"""Take the formulas of set prediction exercises out of the source that a student's code can see."""

import ast
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from pathlib import Path

from warplab.classroom.custom_exercises import load_checks
from warplab.classroom.sandbox.installation import answer_folders
from warplab.course import labs
from warplab.course.catalogue import COURSE
from warplab.course.sealed_exercise import SealedExercise, seals_of
from warplab.course.value_exercise import ValueExercise
from warplab.course.verdict import Exercise
from warplab.package_files import PACKAGE

FOLDER = Path(labs.__file__).parent
_IMPORT = f"from {SealedExercise.__module__} import {SealedExercise.__name__}"


@cache
def sealed_modules(names: tuple[str, ...]) -> dict[str, str]:
    """The new text of each file in FOLDER that has such an exercise, by its path there."""
    texts = {}
    for module in (lab.checks for lab in COURSE.labs.values()):
        if chosen := _predictions(module.EXERCISES, names):
            path = Path(str(module.__file__))
            texts[str(path.relative_to(FOLDER))] = _sealed(path.read_text("utf-8"), chosen)[0]
    return texts


def write_sealed_modules(folder: Path, names: tuple[str, ...]) -> list[Path]:
    """Gives the installed files that they stand in for, compiled ones included."""
    folder.mkdir()
    installed = [answers.parent / FOLDER.relative_to(PACKAGE) for answers in answer_folders()]
    originals: list[Path] = []
    for name, text in sealed_modules(names).items():
        lab = Path(name).parent
        (folder / lab).mkdir()
        (folder / name).write_text(text, "utf-8")
        originals += [path for each in installed for path in (each / lab).rglob("exercises.*")]
    return originals


def sealed_checks(checks: Mapping[str, str], names: Collection[str]) -> dict[str, str]:
    """A teacher's own checks, as far as they can be sealed: `require_sealable` tells."""
    return {file: _own(file, text, tuple(names))[0] for file, text in checks.items()}


def require_sealable(checks: Mapping[str, str], names: Collection[str]) -> None:
    for file, text in checks.items():
        if faults := _own(file, text, tuple(names))[1]:
            raise ValueError(f"{file} would give students a formula: {faults[0]}")


@cache
def _own(file: str, text: str, names: tuple[str, ...]) -> tuple[str, list[str]]:
    chosen = _predictions(load_checks(file, text).EXERCISES, names)
    return _sealed(text, chosen) if chosen else (text, [])


def _predictions(exercises: Iterable[Exercise], names: Collection[str]) -> list[ValueExercise]:
    return [
        each
        for each in exercises
        if isinstance(each, ValueExercise) and type(each).judge is ValueExercise.judge
        if each.name in names
    ]


def _sealed(text: str, exercises: Iterable[ValueExercise]) -> tuple[str, list[str]]:
    """The source without its comments and those formulas, and why any formula is still in it."""
    tree, faults = ast.parse(text), []
    used: set[str] = set()
    formulas: dict[str, str] = {}
    for exercise in exercises:
        if not (found := _call_of(tree, exercise.name)):
            faults.append(
                f'write {exercise.name} out as ValueExercise("{exercise.name}", cases, expected),'
                " with the name itself in quotes, so that its formula can be taken out."
            )
            continue
        call, arguments = found
        try:
            seals = seals_of(exercise)
        except Exception as error:
            faults.append(f"`expected` of {exercise.name} gives no numbers to digest ({error!r}).")
            continue
        used |= _names_read(call)
        if isinstance(expected := arguments["expected"], ast.Name):
            formulas[expected.id] = exercise.name
        rest = [ast.parse(repr(v), mode="eval").body for v in (*seals, exercise.whole_numbers)]
        call.func = ast.Name(SealedExercise.__name__, ast.Load())
        call.args, call.keywords = [arguments["name"], arguments["cases"], *rest], []
    _drop_unused(tree, used)
    faults += [
        f"`{name}` is the answer to {formulas[name]}, and other code there uses it. Give that"
        " code its values in another way."
        for name in sorted(formulas.keys() & {n for each in tree.body for n in _defined(each)})
    ]
    # Only a docstring and imports from __future__ have to come before it.
    place = next(
        number
        for number, each in enumerate(tree.body)
        if not isinstance(each, ast.Expr) and getattr(each, "module", "") != "__future__"
    )
    tree.body[place:place] = ast.parse(_IMPORT).body
    return ast.unparse(tree) + "\n", faults


def _call_of(tree: ast.Module, name: str) -> tuple[ast.Call, dict[str, ast.expr]] | None:
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(ValueExercise.__name__):
            arguments = dict(zip(("name", "cases", "expected"), node.args, strict=False))
            arguments |= {each.arg: each.value for each in node.keywords if each.arg}
            is_plain = not any(isinstance(each, ast.Starred) for each in node.args)
            is_named = getattr(arguments.get("name"), "value", None) == name
            if is_plain and is_named and {"cases", "expected"} <= arguments.keys():
                return node, arguments
    return None


def _drop_unused(tree: ast.Module, names: set[str]) -> None:
    """The definitions of these names that nothing reads any more, and then of what they read."""
    reads = {statement: _names_read(statement) for statement in tree.body}
    while True:
        for statement in tree.body:
            defined = _defined(statement)
            others = (reads[each] for each in tree.body if each is not statement)
            if defined and defined <= names - {"LAB"} and all(map(defined.isdisjoint, others)):
                tree.body.remove(statement)
                names = names | reads[statement]
                break
        else:
            return


def _names_read(node: ast.AST) -> set[str]:
    """Leaving out the arguments of the functions in it."""
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Load) else set()
    names = {name for child in ast.iter_child_nodes(node) for name in _names_read(child)}
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        own = {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
        return names - own | _names_read(node.args)
    return names


def _defined(statement: ast.stmt) -> set[str]:
    match statement:
        case ast.FunctionDef(name) | ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
            return {name}
    return set()
