"""One run of a notebook's cell, and how to tell that a later run is of the same cell, edited."""

import ast
import warnings
from collections import Counter
from dataclasses import dataclass, field

from warplab.definitions.cuda_cells import names_bound

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass(eq=False)
class CellRun:
    key: str
    """The front end's id for the cell or, if it sends none, the cell's text."""
    has_id: bool
    number: int | None
    """As shown beside the cell."""
    names: frozenset[str]
    """Those that it defines outside any loop or branch."""
    bound: Counter[str] = field(default_factory=Counter)
    """How often it has bound each name so far."""

    def may_replace(self, earlier: "CellRun", is_code: bool) -> bool:
        """Whether a name that both define is probably being changed here, and not used anew.

        `is_code` says that the name is of a function or a kernel.
        """
        if earlier is self:
            return False
        if self.has_id and earlier.has_id:
            # Both are on the screen. A second constant is an experiment on the first, while a
            # second function is the next step, which leaves the first as its baseline.
            return not is_code and self.names <= earlier.names
        is_extended = self.names >= earlier.names > set() and len(self.names - earlier.names) <= 2
        return self.names <= earlier.names or is_extended


def defined_names(source: str) -> frozenset[str]:
    try:
        with warnings.catch_warnings(action="ignore"):  # IPython has shown them.
            statements = ast.parse(source).body
    except SyntaxError:
        return frozenset()
    names = {each.name for each in statements if isinstance(each, _DEFINITIONS)}
    for statement in statements:
        if isinstance(statement, ast.Assign):
            targets = statement.targets
        elif isinstance(statement, ast.AugAssign | ast.AnnAssign):
            targets = [statement.target]
        elif isinstance(statement, ast.Import | ast.ImportFrom):
            names |= {(each.asname or each.name).partition(".")[0] for each in statement.names}
            continue
        else:
            names.update(names_bound(statement))
            continue
        nodes = (node for target in targets for node in ast.walk(target))
        names |= {node.id for node in nodes if isinstance(node, ast.Name)}
    return frozenset(names)
