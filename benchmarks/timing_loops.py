"""What a program's timing loop of 300 identical launches costs, beside one such launch."""

import subprocess
import sys
import tempfile
from pathlib import Path

TARGET_RATIO = 2
PROGRAM = r"""
#include <cassert>
#include <cstdio>
#include <ctime>
#include <vector>

const int SIDE = 512, SIZE = 1 << 20;

__global__ void matmul(const float* a, const float* b, float* c) {
    int row = blockIdx.y * 16 + threadIdx.y, column = blockIdx.x * 16 + threadIdx.x;
    float sum = 0;
    for (int k = 0; k < SIDE; k++) sum += a[row * SIDE + k] * b[k * SIDE + column];
    c[row * SIDE + column] = sum;
}

__global__ void add(const float* a, const float* b, float* c) {
    int i = blockIdx.x * 256 + threadIdx.x;
    c[i] = a[i] + b[i];
}

// On new arrays, so that nothing of an earlier loop is reused.
double cpu_seconds(bool is_matmul, int launches) {
    std::vector<float> host(SIZE, 1);
    float *a, *b, *c;
    for (float** array : {&a, &b, &c}) cudaMalloc(array, 4 * SIZE);
    for (float* array : {a, b}) cudaMemcpy(array, host.data(), 4 * SIZE, cudaMemcpyHostToDevice);
    cudaEvent_t start, stop;
    cudaEventCreate(&start), cudaEventCreate(&stop);
    clock_t before = clock();
    cudaEventRecord(start);
    for (int turn = 0; turn < launches; turn++)
        if (is_matmul) matmul<<<dim3(SIDE / 16, SIDE / 16), dim3(16, 16)>>>(a, b, c);
        else add<<<SIZE / 256, 256>>>(a, b, c);
    cudaEventRecord(stop), cudaEventSynchronize(stop);
    double seconds = double(clock() - before) / CLOCKS_PER_SEC;
    cudaMemcpy(host.data(), c, 4, cudaMemcpyDeviceToHost);
    assert(host[0] == (is_matmul ? SIDE : 2));
    return seconds;
}

int main() {
    for (bool is_matmul : {true, false}) {
        cpu_seconds(is_matmul, 1);  // The first launch also loads the emulator's own code.
        for (int launches : {1, 300}) printf("%f ", cpu_seconds(is_matmul, launches));
    }
}
"""


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "loops.cu")).write_text(PROGRAM)
        command = [sys.executable, "-m", "warplab", "run", "--gpu", "T4", str(source)]
        run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    seconds, missed = [*map(float, run.stdout.split())], False
    for name, (one, many) in ("a 512³ matmul", seconds[:2]), ("a sum of 2²⁰ pairs", seconds[2:]):
        missed |= (is_missed := many >= TARGET_RATIO * one)
        print(
            f"{many / one:>10,.1f}  times one launch's {one:.2f} s, for 300 launches of {name}"
            f" (target < {TARGET_RATIO}){': MISSED' * is_missed}"
        )
    return missed


if __name__ == "__main__":
    sys.exit(main())
