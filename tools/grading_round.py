"""`make grading-round`: `warplab grade` on each solution and untouched lab, or on labs NN."""

import csv
import subprocess
import sys
import tempfile
from pathlib import Path

from support.notebooks import LABS, ROOT, variables


def shortfall(folder, name):
    with tempfile.TemporaryDirectory() as out:
        notebook = ROOT / folder / f"{name}.ipynb"
        grade = [sys.executable, "-m", "warplab", "grade", notebook, "--lab", name[:2]]
        run = subprocess.run(
            [*grade, "--out", out, "--trusted"], capture_output=True, text=True, env=variables()
        )
        if run.returncode:
            return run.stderr[-2000:]
        with open(Path(out, "grades.csv"), encoding="utf-8-sig") as file:
            (row,) = csv.DictReader(file)
    wanted = float(row["max_score"]) if folder == "solutions" else 0
    return None if (row["status"], float(row["score"])) == ("graded", wanted) else str(row)


if __name__ == "__main__":
    has_failed = False
    for name in (lab for lab in LABS if lab.startswith(tuple(sys.argv[1:]) or "")):
        for folder, promise in (("solutions", "full marks"), ("labs", "no marks")):
            problem = shortfall(folder, name)
            has_failed |= bool(problem)
            print(f"{folder}/{name}: {problem or promise}", flush=True)
    sys.exit(has_failed)
