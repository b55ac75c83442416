"""Take the formulas of set exercises out of the source that a student's code can see."""

import ast
from collections.abc import Collection, Iterable, Mapping
from dataclasses import fields
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import get_args

from warplab.classroom.custom_exercises import load_checks
from warplab.classroom.evidence.gradable import why_not_gradable
from warplab.classroom.sandbox.installation import answer_folders
from warplab.classroom.sealed_forms import IMPORTS, Form, Sealable, for_a_handout, for_grading
from warplab.course import labs
from warplab.course.catalogue import COURSE
from warplab.course.value_exercise import ValueExercise
from warplab.package_files import PACKAGE

FOLDER = Path(labs.__file__).parent


@cache
def sealed_modules(names: tuple[str, ...], form: Form = for_a_handout) -> dict[str, str]:
    """The new text of each file in FOLDER that has such an exercise, by its path there.

    The lab's other formulas go too, since they often share a function with one that is set.
    """
    texts = {}
    for lab in COURSE.labs.values():
        if _with_formulas(lab.checks, names):
            path, chosen = Path(str(lab.checks.__file__)), _with_formulas(lab.checks, lab.exercises)
            text, _ = _sealed(path.read_text("utf-8"), lab.checks, chosen, form)
            texts[str(path.relative_to(FOLDER))] = text
    return texts


def write_sealed_modules(folder: Path, names: tuple[str, ...]) -> list[Path]:
    """Gives the installed files that they stand in for, compiled ones included."""
    folder.mkdir()
    originals: list[Path] = []
    for name, text in sealed_modules(names, for_grading).items():
        lab = Path(name).parent
        (folder / lab).mkdir()
        (folder / name).write_text(text, "utf-8")
        originals += _installed_checks(lab)
    return originals


def files_with_checks(exercise: str) -> list[Path]:
    """Those of the course's lab that has it."""
    own = (lab.checks for lab in COURSE.labs.values() if exercise in lab.exercises)
    folders = (Path(str(module.__file__)).parent.relative_to(FOLDER) for module in own)
    return [path for folder in folders for path in _installed_checks(folder)]


def _installed_checks(lab: Path) -> list[Path]:
    installed = [answers.parent / FOLDER.relative_to(PACKAGE) for answers in answer_folders()]
    return [path for each in installed for path in (each / lab).rglob("exercises.*")]


def sealed_checks(
    checks: Mapping[str, str], names: Collection[str], form: Form = for_a_handout
) -> dict[str, str]:
    """A teacher's own checks, as far as they can be sealed: `require_sealable` tells."""
    return {file: _own(file, text, tuple(names), form)[0] for file, text in checks.items()}


def require_sealable(checks: Mapping[str, str], names: Collection[str]) -> None:
    for file, text in checks.items():
        if faults := _own(file, text, tuple(names), for_a_handout)[1]:
            raise ValueError(f"{file} would give students a formula: {faults[0]}")


@cache
def _own(file: str, text: str, names: tuple[str, ...], form: Form) -> tuple[str, list[str]]:
    chosen = _with_formulas(module := load_checks(file, text), names)
    return _sealed(text, module, chosen, form) if chosen else (text, [])


def _with_formulas(module: ModuleType, names: Collection[str]) -> list[Sealable]:
    judges = [kind.judge for kind in get_args(Sealable)]
    named = (each for each in module.EXERCISES if each.name in names)
    return [each for each in named if type(each).judge in judges and not why_not_gradable(each)]


def _sealed(
    text: str, module: ModuleType, exercises: Iterable[Sealable], form: Form
) -> tuple[str, list[str]]:
    """The source without its comments and those formulas, and why any formula is still in it.

    A table or a trial that holds nothing out is sealed where that can be done, and is no fault.
    """
    tree, faults = ast.parse(text), []
    used: set[str] = set()
    formulas: dict[str, str] = {}
    for exercise in exercises:
        is_required = isinstance(exercise, ValueExercise) or exercise.held_out_count > 0
        try:
            call, written = _call_of(tree, exercise)
            new = ast.parse(form(exercise, written, module), mode="eval").body
        except Exception as error:
            faults += [f"{exercise.name} cannot be sealed: {error}"] * is_required
            continue
        used |= _names_read(call)
        vars(call).update(vars(new))
        if is_required:
            formulas[written.get("expected") or written["trials"]] = exercise.name
    _drop_unused(tree, used)
    faults += [
        f"`{name}` is the answer to {formulas[name]}, and other code there uses it. Give that"
        " code its values in another way."
        for name in sorted(formulas.keys() & {n for each in tree.body for n in _defined(each)})
    ]
    # Only a docstring and imports from __future__ have to come before them.
    place = next(
        number
        for number, each in enumerate(tree.body)
        if not isinstance(each, ast.Expr) and getattr(each, "module", "") != "__future__"
    )
    tree.body[place:place] = ast.parse(IMPORTS).body
    return ast.unparse(tree) + "\n", faults


def _call_of(tree: ast.Module, exercise: Sealable) -> tuple[ast.Call, dict[str, str]]:
    """Where the exercise is made, and the source of each argument."""
    kind = next(kind for kind in get_args(Sealable) if isinstance(exercise, kind))
    names = [each.name for each in fields(kind)]
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(kind.__name__):
            written = dict(zip(names, map(ast.unparse, node.args), strict=False))
            written |= {each.arg or "**": ast.unparse(each.value) for each in node.keywords}
            is_plain = "**" not in written and not any(t[0] == "*" for t in written.values())
            if is_plain and written.get("name") == repr(exercise.name):
                return node, written
    raise ValueError(
        f'write it out as {kind.__name__}("{exercise.name}", ...), with the name itself in quotes'
        " and no * or **, so that its formula can be taken out."
    )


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
