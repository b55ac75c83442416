"""What each name of a notebook was made from, recorded as its statements run.

Python keeps no such record: `kernel = RawKernel(HEADER + BODY)` holds the joined text, whatever
becomes of HEADER. A name can also be bound again for a new purpose, so an edit is told from reuse
by the cell in which it happens.
"""

import dis
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

from warplab.definitions import reading
from warplab.definitions.cells import CellRun
from warplab.definitions.snapshots import code_digest, snapshot

_SOURCE_FILES = (".cu", ".cuh", ".h", ".hpp", ".cpp", ".c", ".ptx")
_CONSTRUCTORS = ("__init__", "__new__", "__post_init__")


@dataclass(eq=False)
class Slot:
    """A definition on the screen. Each run of its cell gives it a new Definition."""

    latest: "Definition" = field(init=False, repr=False)


@dataclass(frozen=True)
class Use:
    definition: "Definition"
    cell: CellRun
    """The one to run again if that definition is edited."""


@dataclass(eq=False)
class Definition:
    name: str
    cell: CellRun
    slot: Slot
    digest: int
    """Of the value alone."""
    version: int
    """Equal for definitions that mean the same."""
    uses: dict[tuple[Slot, Slot], Use] = field(default_factory=dict, repr=False)
    """By the slot that was read and the slot that read it."""
    kernels: int = 0
    """How many the value holds, so that a cache can be seen to grow."""
    is_result: bool = False
    """A time, a verdict or the like. It is kept in order to be compared with later ones."""
    presumably_replaces: "Definition | None" = field(default=None, repr=False)
    """Set while it is only a guess that this is an edit of that one."""

    @property
    def is_edited(self) -> bool:
        return self.slot.latest.version != self.version


class Notebook:
    def __init__(self, scope: dict[str, Any], first_cell: CellRun) -> None:
        self.scope, self.cell = scope, first_cell
        self.definitions: dict[str, Definition] = {}
        self.has_judged = False
        """Whether the statement that is running has checked or timed something."""
        self._slots: dict[tuple[str, str, int], Definition] = {}
        self._files: dict[str, Definition] = {}
        for name in self._names():
            digest = snapshot(scope[name]).digest
            self.definitions[name] = self._enter(name, digest, digest, is_code=False)

    def _names(self) -> dict[str, int]:
        """With each value's id. A reference would keep a deleted array on the GPU."""
        return {
            name: id(value)
            for name, value in list(self.scope.items())
            if isinstance(name, str) and not _is_ipythons(name)
        }

    @contextmanager
    def running(self, code: CodeType, cell: CellRun) -> Iterator[list[bool]]:
        """Around one top-level statement. The list is to be told whether it succeeded."""
        self.cell, self.has_judged = cell, False
        before, succeeded = self._names(), list[bool]()
        try:
            yield succeeded
        finally:
            self._record(code, before, any(succeeded))

    def _record(self, code: CodeType, before: dict[str, int], succeeded: bool) -> None:
        after = self._names()
        stored = {each.argval for each in dis.get_instructions(code) if each.opname == "STORE_NAME"}
        named = [name for name in reading.globals_read(code) if name in after]
        bound = [n for n in after if after[n] != before.get(n) or (succeeded and n in stored)]
        # Bound by a function with `global`: it is a cache, as far as can be told.
        filled = [n for n in bound if n not in stored and n in self.definitions and named]
        filled = [name for name in filled if _kernels_in(self.scope[name])]
        mutated = [name for name in named if name not in bound and self._is_mutated(name, code)]
        self.look_at_files()

        changed = [name for name in dict.fromkeys(bound + mutated) if name not in filled]
        inputs = {name: self._inputs(code, name, name in mutated) for name in changed}
        for name in changed:
            self._define(name, code, inputs[name], name in mutated)
        for name in dict.fromkeys(filled + reading.reached(named, self.scope)):
            if name in self.definitions and name not in changed:
                self._note_growth(name, named)
        for name in self.definitions.keys() - after.keys():
            del self.definitions[name]

    def _is_mutated(self, name: str, code: CodeType) -> bool:
        """As by `CONFIG["pad"] = 0`. A cache that fills itself when it is called is not."""
        value, known = self.scope[name], self.definitions.get(name)
        is_assigned = any(each.opname == "STORE_ATTR" for each in dis.get_instructions(code))
        if known is None or (callable(value) and not is_assigned):
            return False
        return snapshot(value).digest != known.digest

    def _inputs(self, code: CodeType, name: str, is_mutated: bool) -> list[Definition]:
        """What the statement may have read in order to make the value of `name`.

        The functions that the value holds run later, and read their globals then.
        """
        functions = reading.own_functions([self.scope[name]])
        later = frozenset(f.__code__ for f in functions if f.__name__ not in _CONSTRUCTORS)
        if reading.is_a(self.scope[name], type):
            later = frozenset(function.__code__ for function in functions)
        names = reading.reached(reading.globals_read(code, later), self.scope, later)
        found = [self.definitions[each] for each in names if each in self.definitions]
        if not self.cell.has_id and not is_mutated:
            # With no ids, `baseline = matmul` before a new matmul looks just like an edit.
            found = [each for each in found if not self._is_alias(name, each.name)]
        return found + list(self._files_read(code, names, later))

    def _is_alias(self, name: str, other: str) -> bool:
        value = self.scope[name]
        return name != other and callable(value) and value is self.scope.get(other)

    def _define(
        self, name: str, code: CodeType, inputs: list[Definition], is_mutated: bool
    ) -> None:
        value, earlier = self.scope[name], self.definitions.get(name)
        digest, is_whole = snapshot(value)
        recipe = (code_digest(code), *(each.version for each in inputs if each is not earlier))
        is_code = holds_code(value)
        # A collection of kernels grows without any of them being edited.
        may_be_edit = (
            not is_code and self.cell.names <= {name} if is_mutated else name in self.cell.names
        )
        version = digest if is_whole else hash((digest, recipe))
        is_first_run = (self.cell.key, name, self.cell.bound[name] + 1) not in self._slots
        new = self._enter(name, digest, version, is_code, earlier if may_be_edit else None)
        new.kernels, new.is_result = _kernels_in(value), self.has_judged and not is_code
        if is_code and new.presumably_replaces is None and is_first_run:
            for used in inputs:
                _take_as_reuse(used)
        if earlier and earlier in inputs and (is_code or earlier.slot is new.slot):
            # A collection of kernels that grows, or a value that is changed in its own place.
            inputs = [each for each in inputs if each is not earlier]
            new.uses = dict(earlier.uses)
        new.uses |= {(each.slot, new.slot): Use(each, self.cell) for each in inputs}
        self.definitions[name] = new

    def _enter(
        self, name: str, digest: int, version: int, is_code: bool, earlier: Definition | None = None
    ) -> Definition:
        """A new definition, in the slot of the one that it replaces, if any."""
        self.cell.bound[name] += 1
        key = self.cell.key, name, self.cell.bound[name]
        new = Definition(name, self.cell, Slot(), digest, version)
        if key in self._slots:
            new.slot = self._slots[key].slot
            new.presumably_replaces = self._slots[key].presumably_replaces
        elif earlier and self.cell.may_replace(earlier.cell, is_code):
            new.slot, new.presumably_replaces = earlier.slot, earlier.slot.latest
        new.slot.latest = self._slots[key] = new
        return new

    def _note_growth(self, name: str, named: list[str]) -> None:
        """A cache that has gained a kernel depends on what the functions that fill it read."""
        cache, value = self.definitions[name], self.scope[name]
        kernels, cache.kernels = cache.kernels, _kernels_in(value)
        if not cache.kernels and kernels:
            cache.uses = {}  # It was emptied.
        if cache.kernels <= kernels:
            return
        cache.digest = snapshot(value).digest
        users = reading.own_functions(self.scope[n] for n in reading.reached(named, self.scope))
        fillers = [value, *(f for f in users if name in reading.globals_read(f.__code__))]
        for read in reading.reached(reading.names_used_by(fillers, self.scope), self.scope):
            if (used := self.definitions.get(read)) and used is not cache:
                cache.uses.setdefault((used.slot, cache.slot), Use(used, cache.cell))

    def _files_read(
        self, code: CodeType, names: list[str], later: frozenset[CodeType]
    ) -> Iterator[Definition]:
        """C++ that comes from a file, as after %%writefile."""
        values = [self.scope[name] for name in names]
        outer = [code, *(function.__code__ for function in reading.own_functions(values))]
        codes = [inner for each in outer for inner in reading.nested_code(each, later)]
        if not any({"read", "read_text"}.intersection(each.co_names) for each in codes):
            return
        for value in [*values, *(constant for each in codes for constant in each.co_consts)]:
            is_path = reading.is_a(value, str, PurePath) and str(value).endswith(_SOURCE_FILES)
            if is_path and (digest := _file_digest(str(value))) is not None:
                if (path := os.path.abspath(value)) not in self._files:
                    first = Definition(os.path.basename(path), self.cell, Slot(), digest, digest)
                    first.slot.latest = self._files[path] = first
                yield self._files[path]

    def look_at_files(self) -> None:
        for path, known in self._files.items():
            if (digest := _file_digest(path)) is not None and digest != known.digest:
                new = Definition(known.name, self.cell, known.slot, digest, digest)
                new.presumably_replaces = known
                known.slot.latest = self._files[path] = new


def _take_as_reuse(definition: Definition) -> None:
    """A new kernel is made from it, so the kernels before it are meant to stay as they are."""
    if (replaced := definition.presumably_replaces) and definition.slot.latest is definition:
        definition.slot.latest = replaced
        definition.slot, definition.presumably_replaces = Slot(), None
        definition.slot.latest = definition


def holds_code(value: object) -> bool:
    """Whether it is, or holds, a kernel or one of the learner's functions."""
    return not reading.is_a(value, ModuleType) and any(
        reading.is_compiled(part) or (reading.is_a(part, FunctionType) and reading.is_own(part))
        for part in reading.held_by(value)
    )


def _kernels_in(value: object) -> int:
    """functools does not show what it remembers, so each of its entries counts as one."""
    return sum(_remembered(part) or reading.is_compiled(part) for part in reading.held_by(value))


def _remembered(value: Any) -> int:
    is_cached = type(value).__name__ == "_lru_cache_wrapper" and reading.function_in(value)
    return int(value.cache_info().currsize) if is_cached else 0


def _file_digest(path: str) -> int | None:
    with suppress(OSError, ValueError):
        if os.path.isfile(path):
            return hash(Path(path).read_bytes())
    return None


def _is_ipythons(name: str) -> bool:
    """Its records of inputs and outputs: In, Out, _, _7, _i7, _ii, _oh and so on."""
    return name in ("In", "Out", "_dh", "_ih", "_oh") or (
        name.startswith("_") and (name.endswith("__") or not name.strip("_i0123456789"))
    )


def stale_uses(roots: Iterable[Definition]) -> list[tuple[Definition, Use]]:
    """Each definition behind `roots` that is made from an old value, in the order to run them."""
    found: dict[Definition, Use | None] = {}

    def visit(definition: Definition) -> bool:
        if definition in found:
            return found[definition] is not None
        found[definition] = None
        uses = [] if definition.is_result else list(definition.uses.values())
        stale = [
            use for use in uses if visit(use.definition.slot.latest) | use.definition.is_edited
        ]
        del found[definition]
        found[definition] = stale[0] if stale else None
        return bool(stale)

    for root in roots:
        visit(root)
    return [(definition, use) for definition, use in found.items() if use]
