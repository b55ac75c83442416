"""Run the two notebooks of labs NN alone, as `make test` runs them all."""

import sys

from support.notebooks import (
    EXPECTED,
    LABS,
    ROOT,
    graded_checks,
    nbval,
    run_solution,
    two_at_a_time,
)
from warplab.course.summary import broken_promises


def problems_of(task):
    name, is_solution = task
    if is_solution:
        return broken_promises([run_solution(ROOT / f"solutions/{name}.ipynb")])
    run = nbval(EXPECTED / f"{name}.ipynb")
    return [run.stdout[-4000:]] if run.returncode else []


if __name__ == "__main__":
    chosen = [lab for lab in LABS if lab[:2] in sys.argv[1:]]
    if len(chosen) != len(set(sys.argv[1:])) or not chosen:
        sys.exit('Name labs by their two digits, as in: make test-lab LABS="07 09"')
    tasks = [(name, is_solution) for name in chosen for is_solution in (False, True)]
    with graded_checks():
        found = two_at_a_time(problems_of, tasks)
    for (name, is_solution), problems in found.items():
        print(f"{'solutions' if is_solution else 'labs'}/{name}:", *problems or ["passed"])
    sys.exit(any(found.values()))
