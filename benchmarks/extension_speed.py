"""A program that loads a PyTorch extension, beside one that only imports PyTorch."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TARGET_SECONDS = 10
PEER = 'import torch.utils.cpp_extension\nprint(torch.ones(4, device="cuda").sum().item())'
PROGRAM = '''
import torch
from torch.utils.cpp_extension import load_inline

cuda = """
__global__ void add_kernel(float* x) {{ x[threadIdx.x] += {amount}; }}
void add(torch::Tensor x) {{ add_kernel<<<1, {threads}>>>(x.data_ptr<float>()); }}
"""
x = torch.zeros(4, device="cuda")
load_inline("adding", "void add(torch::Tensor x);", cuda, functions=["add"]).add(x)
print(x.sum().item())
'''


def seconds(script: Path, text: str, result: float) -> float:
    script.write_text(text)
    start = time.perf_counter()
    command = [sys.executable, "-m", "warplab", "run", str(script)]
    run = subprocess.run(command, capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (0, f"{result:.1f}\n"), run.stdout + run.stderr
    return time.perf_counter() - start


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(WARPLAB_CACHE=f"{folder}/cache", TORCH_EXTENSIONS_DIR=folder)
        script = Path(folder, "adding.py")
        cold, kernel, launch, cached = (
            seconds(script, PROGRAM.format(amount=amount, threads=threads), amount * threads)
            for amount, threads in ((1, 4), (2, 4), (2, 3), (2, 3))
        )
        peer = seconds(script, PEER, 4)
    is_missed = cached >= TARGET_SECONDS
    print(
        f"{cached:>10,.1f}  seconds for a program that loads and calls a cached extension"
        f" (target < {TARGET_SECONDS}){': MISSED' * is_missed}\n"
        f"{cached / peer:>10,.1f}  times a program with no extension, which takes {peer:.1f} s\n"
        f"{kernel:>10,.1f}  seconds after an edit of the kernel, {launch:.1f} after one of its"
        f" launch, and {cold:.1f} with an empty cache"
    )
    return is_missed


if __name__ == "__main__":
    sys.exit(main())
