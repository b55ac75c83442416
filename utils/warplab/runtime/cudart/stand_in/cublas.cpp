// cuBLAS. Its header is left out, since the half types that it brings are slow to compile. So every
// pointer is a P here and every enum an int, which is how they are passed.
#include "forward.h"

using P = void*;
using L = long long;

namespace {
int copy(int rows, int columns, int bytes, P from, int from_step, P to, int to_step,
         cudaMemcpyKind kind, const cudaStream_t* stream) {
    if (rows < 0 || columns < 0 || bytes <= 0 || from_step <= 0 || to_step <= 0)
        return forward("cublasBadCopy");
    const size_t size = bytes;
    const cudaError_t error =
        stream ? cudaMemcpy2DAsync(to, to_step * size, from, from_step * size, rows * size, columns,
                                   kind, *stream)
               : cudaMemcpy2D(to, to_step * size, from, from_step * size, rows * size, columns, kind);
    return error ? 11 : 0;  // CUBLAS_STATUS_MAPPING_ERROR
}
}

extern "C" {
int cublasCreate_v2(P h) FORWARD(h)
int cublasDestroy_v2(P h) FORWARD(h)
int cublasGetVersion_v2(P, int* version) { return *version = 130000, 0; }
int cublasSetStream_v2(P h, P stream) FORWARD(h, stream)
int cublasGetStream_v2(P h, P stream) FORWARD(h, stream)
int cublasSetPointerMode_v2(P h, int mode) FORWARD(h, mode)
int cublasGetPointerMode_v2(P h, P mode) FORWARD(h, mode)
int cublasSetMathMode(P h, int mode) FORWARD(h, mode)
int cublasGetMathMode(P h, P mode) FORWARD(h, mode)
int cublasSetWorkspace_v2(P h, P, size_t) FORWARD(h)
const char* cublasGetStatusName(int status) {
    const char* text = nullptr;
    forward(__func__, &text, status);
    return text;
}
const char* cublasGetStatusString(int status) { return cublasGetStatusName(status); }

#define COPIES(Set, kind)                                                                          \
    int cublas##Set##Vector(int n, int size, P x, int i, P y, int j)                               \
        { return copy(1, n, size, x, i, y, j, kind, nullptr); }                                    \
    int cublas##Set##VectorAsync(int n, int size, P x, int i, P y, int j, cudaStream_t stream)     \
        { return copy(1, n, size, x, i, y, j, kind, &stream); }                                    \
    int cublas##Set##Matrix(int m, int n, int size, P x, int i, P y, int j)                        \
        { return copy(m, n, size, x, i, y, j, kind, nullptr); }                                    \
    int cublas##Set##MatrixAsync(int m, int n, int size, P x, int i, P y, int j, cudaStream_t stream) \
        { return copy(m, n, size, x, i, y, j, kind, &stream); }
COPIES(Set, cudaMemcpyHostToDevice)
COPIES(Get, cudaMemcpyDeviceToHost)

#define BLAS(S, s)                                                                                 \
    int cublas##S##axpy_v2(P h, int n, P a, P x, int i, P y, int j) FORWARD(h, n, a, x, i, y, j)   \
    int cublas##S##scal_v2(P h, int n, P a, P x, int i) FORWARD(h, n, a, x, i)                     \
    int cublas##S##copy_v2(P h, int n, P x, int i, P y, int j) FORWARD(h, n, x, i, y, j)           \
    int cublas##S##swap_v2(P h, int n, P x, int i, P y, int j) FORWARD(h, n, x, i, y, j)           \
    int cublas##S##dot_v2(P h, int n, P x, int i, P y, int j, P r) FORWARD(h, n, x, i, y, j, r)    \
    int cublas##S##nrm2_v2(P h, int n, P x, int i, P r) FORWARD(h, n, x, i, r)                     \
    int cublas##S##asum_v2(P h, int n, P x, int i, P r) FORWARD(h, n, x, i, r)                     \
    int cublasI##s##amax_v2(P h, int n, P x, int i, P r) FORWARD(h, n, x, i, r)                    \
    int cublasI##s##amin_v2(P h, int n, P x, int i, P r) FORWARD(h, n, x, i, r)                    \
    int cublas##S##gemv_v2(P h, int t, int m, int n, P a, P A, int lda, P x, int i, P b, P y, int j) \
        FORWARD(h, t, m, n, a, A, lda, x, i, b, y, j)                                              \
    int cublas##S##ger_v2(P h, int m, int n, P a, P x, int i, P y, int j, P A, int lda)            \
        FORWARD(h, m, n, a, x, i, y, j, A, lda)                                                    \
    int cublas##S##geam(P h, int ta, int tb, int m, int n, P a, P A, int lda, P b, P B, int ldb,   \
                        P C, int ldc) FORWARD(h, ta, tb, m, n, a, A, lda, b, B, ldb, C, ldc)
BLAS(S, s)
BLAS(D, d)

// Every GEMM forwards the same list: the shape, the scalars, the number of matrices, the compute
// type, and for each of A, B and C its address, type, leading dimension and stride.
#define SHAPE P h, int ta, int tb, int m, int n, int k, P alpha
#define GEMM(count, compute, a, b, c, sa, sb, sc)                                                  \
    FORWARD(h, ta, tb, m, n, k, alpha, beta, count, compute, A, a, lda, sa, B, b, ldb, sb, C, c, ldc, sc)
#define GEMMS(plain, name, compute, T)                                                             \
    int plain(SHAPE, P A, int lda, P B, int ldb, P beta, P C, int ldc)                             \
        GEMM(1, compute, T, T, T, 0, 0, 0)                                                         \
    int name##Batched(SHAPE, P A, int lda, P B, int ldb, P beta, P C, int ldc, int count)          \
        GEMM(count, compute, T, T, T, 0, 0, 0)                                                     \
    int name##StridedBatched(SHAPE, P A, int lda, L sa, P B, int ldb, L sb, P beta, P C, int ldc,  \
                             L sc, int count) GEMM(count, compute, T, T, T, sa, sb, sc)
enum { COMPUTE_16F = 64, COMPUTE_32F = 68, COMPUTE_64F = 70 };
enum { REAL_32F = 0, REAL_64F = 1, REAL_16F = 2 };
GEMMS(cublasSgemm_v2, cublasSgemm, COMPUTE_32F, REAL_32F)
GEMMS(cublasDgemm_v2, cublasDgemm, COMPUTE_64F, REAL_64F)
GEMMS(cublasHgemm, cublasHgemm, COMPUTE_16F, REAL_16F)

#define EX SHAPE, P A, int a, int lda, P B, int b, int ldb, P beta, P C, int c, int ldc
int cublasSgemmEx(EX) GEMM(1, COMPUTE_32F, a, b, c, 0, 0, 0)
int cublasGemmEx(EX, int compute, int) GEMM(1, compute, a, b, c, 0, 0, 0)
int cublasGemmBatchedEx(EX, int count, int compute, int) GEMM(count, compute, a, b, c, 0, 0, 0)
int cublasGemmStridedBatchedEx(SHAPE, P A, int a, int lda, L sa, P B, int b, int ldb, L sb, P beta,
                               P C, int c, int ldc, L sc, int count, int compute, int)
    GEMM(count, compute, a, b, c, sa, sb, sc)

int cublasLtCreate(P h) FORWARD(h)
int cublasLtDestroy(P h) FORWARD(h)
int cublasLtMatrixLayoutCreate(P h, int type, L rows, L cols, L ld) FORWARD(h, type, rows, cols, ld)
int cublasLtMatmulDescCreate(P h, int compute, int scale) FORWARD(h, compute, scale)
int cublasLtMatmulPreferenceCreate(P h) FORWARD(h)
#define DESCRIPTOR(name)                                                                           \
    int name##SetAttribute(P h, int key, P value, size_t size) FORWARD(h, key, value, size)        \
    int name##Destroy(P h) FORWARD(h)
DESCRIPTOR(cublasLtMatrixLayout)
DESCRIPTOR(cublasLtMatmulDesc)
DESCRIPTOR(cublasLtMatmulPreference)
int cublasLtMatmulAlgoGetHeuristic(P, P, P, P, P, P, P, int wanted, P results, P found)
    FORWARD(wanted, results, found)
int cublasLtMatmul(P h, P how, P alpha, P A, P a, P B, P b, P beta, P C, P c, P D, P d, P, P, size_t,
                   P stream) FORWARD(h, how, stream, alpha, beta, A, a, B, b, C, c, D, d)
}
