"""From an edit of a small CUDA C++ program to its output, beside a plain build by nvcc."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from warplab.compiler.programs.nvcc import nvcc_path

TARGET_SECONDS = 5
EDITS = 5
MANUAL = Path(__file__).parents[1] / "docs/programs.md"


def seconds(*command: object, prints: str = "") -> float:
    start = time.perf_counter()
    run = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (0, prints), run.stdout + run.stderr
    return time.perf_counter() - start


def main() -> int:
    vector_add = re.findall(r"```cpp\n(.*?)```", MANUAL.read_text("utf-8"), re.S)[0]
    libraries = f"-L{nvcc_path().parents[1] / 'lib'}"
    ours, plain = [], []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["WARPLAB_CACHE"] = f"{folder}/cache"
        source = Path(folder, "vector_add.cu")
        run = [sys.executable, "-m", "warplab", "run", source, 1000]
        for edit in range(EDITS + 1):
            source.write_text(vector_add.replace("+= x[i]", f"+= x[i] + {edit}"))
            ours.append(seconds(*run, prints=f"y[999] = {3 + edit}\n"))
            plain.append(
                seconds(nvcc_path(), "-arch=sm_75", source, libraries, "-o", f"{folder}/a")
            )
        unedited = seconds(*run, prints=f"y[999] = {3 + EDITS}\n")
    edited, peer = statistics.median(ours[1:]), statistics.median(plain)
    is_missed = edited >= TARGET_SECONDS
    print(
        f"{edited:>10,.1f}  seconds from an edit of a vector-add program to its output"
        f" (target < {TARGET_SECONDS}){': MISSED' * is_missed}\n"
        f"{edited / peer:>10,.1f}  times a plain build by nvcc, which takes {peer:.1f} s\n"
        f"{unedited:>10,.1f}  seconds with no edit, and {ours[0]:.1f} with an empty cache"
    )
    return is_missed


if __name__ == "__main__":
    sys.exit(main())
