// The part of cuBLAS that warplab serves, for toolkits that come without NVIDIA's header.
// Names and values are those of cuBLAS 13, so code that is built with either header links.
#pragma once
#include <stdint.h>
#include <cuComplex.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <driver_types.h>
#include <library_types.h>

// Other headers test for these to learn that cuBLAS is in use.
#define CUBLAS_API_H_
#define CUBLAS_V2_H_
#define CUBLAS_VER_MAJOR 13
#define CUBLAS_VER_MINOR 0
#define CUBLAS_VER_PATCH 0
#define CUBLAS_VERSION 130000

typedef struct cublasContext* cublasHandle_t;
typedef cudaDataType cublasDataType_t;
typedef enum {
    CUBLAS_STATUS_SUCCESS = 0, CUBLAS_STATUS_NOT_INITIALIZED = 1, CUBLAS_STATUS_ALLOC_FAILED = 3,
    CUBLAS_STATUS_INVALID_VALUE = 7, CUBLAS_STATUS_ARCH_MISMATCH = 8,
    CUBLAS_STATUS_MAPPING_ERROR = 11, CUBLAS_STATUS_EXECUTION_FAILED = 13,
    CUBLAS_STATUS_INTERNAL_ERROR = 14, CUBLAS_STATUS_NOT_SUPPORTED = 15,
    CUBLAS_STATUS_LICENSE_ERROR = 16
} cublasStatus_t;
typedef enum { CUBLAS_OP_N = 0, CUBLAS_OP_T = 1, CUBLAS_OP_C = 2 } cublasOperation_t;
typedef enum { CUBLAS_POINTER_MODE_HOST = 0, CUBLAS_POINTER_MODE_DEVICE = 1 } cublasPointerMode_t;
typedef enum {
    CUBLAS_DEFAULT_MATH = 0, CUBLAS_TENSOR_OP_MATH = 1, CUBLAS_PEDANTIC_MATH = 2,
    CUBLAS_TF32_TENSOR_OP_MATH = 3, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
} cublasMath_t;
typedef enum {
    CUBLAS_COMPUTE_16F = 64, CUBLAS_COMPUTE_16F_PEDANTIC = 65, CUBLAS_COMPUTE_32F = 68,
    CUBLAS_COMPUTE_32F_PEDANTIC = 69, CUBLAS_COMPUTE_64F = 70, CUBLAS_COMPUTE_64F_PEDANTIC = 71,
    CUBLAS_COMPUTE_32I = 72, CUBLAS_COMPUTE_32I_PEDANTIC = 73, CUBLAS_COMPUTE_32F_FAST_16F = 74,
    CUBLAS_COMPUTE_32F_FAST_16BF = 75, CUBLAS_COMPUTE_32F_FAST_TF32 = 77
} cublasComputeType_t;
typedef enum {
    CUBLAS_GEMM_DEFAULT = -1, CUBLAS_GEMM_DFALT = -1, CUBLAS_GEMM_ALGO0 = 0,
    CUBLAS_GEMM_DEFAULT_TENSOR_OP = 99, CUBLAS_GEMM_DFALT_TENSOR_OP = 99,
    CUBLAS_GEMM_ALGO0_TENSOR_OP = 100
} cublasGemmAlgo_t;

#ifdef __cplusplus
extern "C" {
#endif

#define cublasCreate cublasCreate_v2
#define cublasDestroy cublasDestroy_v2
#define cublasGetVersion cublasGetVersion_v2
#define cublasSetStream cublasSetStream_v2
#define cublasGetStream cublasGetStream_v2
#define cublasSetPointerMode cublasSetPointerMode_v2
#define cublasGetPointerMode cublasGetPointerMode_v2
#define cublasSetWorkspace cublasSetWorkspace_v2
#define cublasSaxpy cublasSaxpy_v2
#define cublasDaxpy cublasDaxpy_v2
#define cublasSscal cublasSscal_v2
#define cublasDscal cublasDscal_v2
#define cublasScopy cublasScopy_v2
#define cublasDcopy cublasDcopy_v2
#define cublasSswap cublasSswap_v2
#define cublasDswap cublasDswap_v2
#define cublasSdot cublasSdot_v2
#define cublasDdot cublasDdot_v2
#define cublasSnrm2 cublasSnrm2_v2
#define cublasDnrm2 cublasDnrm2_v2
#define cublasSasum cublasSasum_v2
#define cublasDasum cublasDasum_v2
#define cublasSgemv cublasSgemv_v2
#define cublasDgemv cublasDgemv_v2
#define cublasSger cublasSger_v2
#define cublasDger cublasDger_v2
#define cublasSgemm cublasSgemm_v2
#define cublasDgemm cublasDgemm_v2
#define cublasIsamax cublasIsamax_v2
#define cublasIdamax cublasIdamax_v2
#define cublasIsamin cublasIsamin_v2
#define cublasIdamin cublasIdamin_v2

cublasStatus_t cublasCreate(cublasHandle_t*);
cublasStatus_t cublasDestroy(cublasHandle_t);
cublasStatus_t cublasGetVersion(cublasHandle_t, int*);
cublasStatus_t cublasSetStream(cublasHandle_t, cudaStream_t);
cublasStatus_t cublasGetStream(cublasHandle_t, cudaStream_t*);
cublasStatus_t cublasSetPointerMode(cublasHandle_t, cublasPointerMode_t);
cublasStatus_t cublasGetPointerMode(cublasHandle_t, cublasPointerMode_t*);
cublasStatus_t cublasSetMathMode(cublasHandle_t, cublasMath_t);
cublasStatus_t cublasGetMathMode(cublasHandle_t, cublasMath_t*);
cublasStatus_t cublasSetWorkspace(cublasHandle_t, void*, size_t);
const char* cublasGetStatusName(cublasStatus_t);
const char* cublasGetStatusString(cublasStatus_t);

#define WARPLAB_VECTOR int n, int bytes, const void* from, int from_step, void* to, int to_step
#define WARPLAB_MATRIX int rows, int cols, int bytes, const void* from, int lda, void* to, int ldb
cublasStatus_t cublasSetVector(WARPLAB_VECTOR);
cublasStatus_t cublasGetVector(WARPLAB_VECTOR);
cublasStatus_t cublasSetMatrix(WARPLAB_MATRIX);
cublasStatus_t cublasGetMatrix(WARPLAB_MATRIX);
cublasStatus_t cublasSetVectorAsync(WARPLAB_VECTOR, cudaStream_t);
cublasStatus_t cublasGetVectorAsync(WARPLAB_VECTOR, cudaStream_t);
cublasStatus_t cublasSetMatrixAsync(WARPLAB_MATRIX, cudaStream_t);
cublasStatus_t cublasGetMatrixAsync(WARPLAB_MATRIX, cudaStream_t);

#define WARPLAB_BLAS(T, axpy, scal, copy, swap, dot, nrm2, asum, amax, amin, gemv, ger, geam)      \
    cublasStatus_t axpy(cublasHandle_t, int n, const T* alpha, const T* x, int, T* y, int);        \
    cublasStatus_t scal(cublasHandle_t, int n, const T* alpha, T* x, int);                         \
    cublasStatus_t copy(cublasHandle_t, int n, const T* x, int, T* y, int);                        \
    cublasStatus_t swap(cublasHandle_t, int n, T* x, int, T* y, int);                              \
    cublasStatus_t dot(cublasHandle_t, int n, const T* x, int, const T* y, int, T* result);        \
    cublasStatus_t nrm2(cublasHandle_t, int n, const T* x, int, T* result);                        \
    cublasStatus_t asum(cublasHandle_t, int n, const T* x, int, T* result);                        \
    cublasStatus_t amax(cublasHandle_t, int n, const T* x, int, int* result);                      \
    cublasStatus_t amin(cublasHandle_t, int n, const T* x, int, int* result);                      \
    cublasStatus_t gemv(cublasHandle_t, cublasOperation_t, int m, int n, const T* alpha,           \
                        const T* A, int, const T* x, int, const T* beta, T* y, int);               \
    cublasStatus_t ger(cublasHandle_t, int m, int n, const T* alpha, const T* x, int, const T* y,  \
                       int, T* A, int);                                                            \
    cublasStatus_t geam(cublasHandle_t, cublasOperation_t, cublasOperation_t, int m, int n,        \
                        const T* alpha, const T* A, int, const T* beta, const T* B, int, T* C, int);
WARPLAB_BLAS(float, cublasSaxpy, cublasSscal, cublasScopy, cublasSswap, cublasSdot, cublasSnrm2,
             cublasSasum, cublasIsamax, cublasIsamin, cublasSgemv, cublasSger, cublasSgeam)
WARPLAB_BLAS(double, cublasDaxpy, cublasDscal, cublasDcopy, cublasDswap, cublasDdot, cublasDnrm2,
             cublasDasum, cublasIdamax, cublasIdamin, cublasDgemv, cublasDger, cublasDgeam)

#define WARPLAB_SHAPE cublasHandle_t h, cublasOperation_t ta, cublasOperation_t tb, int m, int n, int k
#define WARPLAB_GEMM(T, plain, strided, batched)                                                   \
    cublasStatus_t plain(WARPLAB_SHAPE, const T* alpha, const T* A, int, const T* B, int,          \
                         const T* beta, T* C, int);                                                \
    cublasStatus_t strided(WARPLAB_SHAPE, const T* alpha, const T* A, int, long long, const T* B,  \
                           int, long long, const T* beta, T* C, int, long long, int count);        \
    cublasStatus_t batched(WARPLAB_SHAPE, const T* alpha, const T* const* A, int,                  \
                           const T* const* B, int, const T* beta, T* const* C, int, int count);
WARPLAB_GEMM(float, cublasSgemm, cublasSgemmStridedBatched, cublasSgemmBatched)
WARPLAB_GEMM(double, cublasDgemm, cublasDgemmStridedBatched, cublasDgemmBatched)
#ifdef __cplusplus
WARPLAB_GEMM(__half, cublasHgemm, cublasHgemmStridedBatched, cublasHgemmBatched)
#endif

#define WARPLAB_EX(In, Out)                                                                        \
    WARPLAB_SHAPE, const void* alpha, In A, cudaDataType a, int lda, In B, cudaDataType b,         \
    int ldb, const void* beta, Out C, cudaDataType c, int ldc
#define WARPLAB_STRIDED_EX                                                                         \
    WARPLAB_SHAPE, const void* alpha, const void* A, cudaDataType a, int lda, long long sa,        \
    const void* B, cudaDataType b, int ldb, long long sb, const void* beta, void* C,               \
    cudaDataType c, int ldc, long long sc, int count
cublasStatus_t cublasSgemmEx(WARPLAB_EX(const void*, void*));
cublasStatus_t cublasGemmEx(WARPLAB_EX(const void*, void*), cublasComputeType_t, cublasGemmAlgo_t);
cublasStatus_t cublasGemmStridedBatchedEx(WARPLAB_STRIDED_EX, cublasComputeType_t, cublasGemmAlgo_t);
cublasStatus_t cublasGemmBatchedEx(WARPLAB_EX(const void* const*, void* const*), int count,
                                   cublasComputeType_t, cublasGemmAlgo_t);

#ifdef __cplusplus
}

// Before cuBLAS 11, the compute type was given as a data type. C++ may still do so.
static inline cublasComputeType_t warplab_compute_type(cudaDataType type) {
    return type == CUDA_R_16F   ? CUBLAS_COMPUTE_16F
           : type == CUDA_R_32F ? CUBLAS_COMPUTE_32F
           : type == CUDA_R_64F ? CUBLAS_COMPUTE_64F
           : type == CUDA_R_32I ? CUBLAS_COMPUTE_32I
                                : cublasComputeType_t(0);
}
static inline cublasStatus_t cublasGemmEx(WARPLAB_EX(const void*, void*), cudaDataType type,
                                          cublasGemmAlgo_t algo) {
    return cublasGemmEx(h, ta, tb, m, n, k, alpha, A, a, lda, B, b, ldb, beta, C, c, ldc,
                        warplab_compute_type(type), algo);
}
static inline cublasStatus_t cublasGemmStridedBatchedEx(WARPLAB_STRIDED_EX, cudaDataType type,
                                                        cublasGemmAlgo_t algo) {
    return cublasGemmStridedBatchedEx(h, ta, tb, m, n, k, alpha, A, a, lda, sa, B, b, ldb, sb, beta,
                                      C, c, ldc, sc, count, warplab_compute_type(type), algo);
}
static inline cublasStatus_t cublasGemmBatchedEx(WARPLAB_EX(const void* const*, void* const*),
                                                 int count, cudaDataType type,
                                                 cublasGemmAlgo_t algo) {
    return cublasGemmBatchedEx(h, ta, tb, m, n, k, alpha, A, a, lda, B, b, ldb, beta, C, c, ldc,
                               count, warplab_compute_type(type), algo);
}
#endif
