"""A small program that sums the squares of the numbers on its stdin, and an exercise for it."""

from warplab.course.program_exercise import Case, ProgramExercise

SOURCE = r"""#include <cstdio>
#include <cstdlib>
void check(cudaError_t status) {
    if (status) fprintf(stderr, "%s\n", cudaGetErrorString(status)), exit(2);
}
__global__ void square(int* x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] *= x[i];
}
int main(int argc, char** argv) {
    int n = atoi(argv[1]), x[999], *d, sum = 0;
    for (int i = 0; i < n; i++) x[i] = scanf("%d", &x[i]) == 1 ? x[i] : i;
    check(cudaMalloc(&d, 4 * n));
    check(cudaMemcpy(d, x, 4 * n, cudaMemcpyHostToDevice));
    square<<<(n + 63) / 64, 64>>>(d, n);
    check(cudaGetLastError());
    check(cudaMemcpy(x, d, 4 * n, cudaMemcpyDeviceToHost));
    for (int i = 0; i < n; i++) sum += x[i];
    printf("sum = %d\n", sum);
    check(cudaFree(d));
}
"""


def cases(rng):
    sizes = [int(rng.integers(65, 128)), 1]
    return [Case([n], " ".join(map(str, rng.integers(2, 999, n)))) for n in sizes]


def expected(case):
    return f"sum = {sum(int(word) ** 2 for word in case.stdin.split())}"


SQUARES = ProgramExercise(
    "squares.program", cases, expected, must_report=["cudaMalloc", "launch"], file_name="squares.cu"
)
