// Each case checks cuBLAS against loops of its own. With no argument, all the right ones run.
#include <cublasLt.h>
#include <cublas_v2.h>
#include <cassert>
#include <cmath>
#include <cstdio>
#include <string>
#include <vector>

#define OK(call) assert((call) == 0)
cublasHandle_t blas;
const cublasOperation_t N = CUBLAS_OP_N, T = CUBLAS_OP_T;

// Small whole numbers, whose products are exact in every type.
template <class E> struct Array {
    std::vector<E> host;
    E* device;
    Array(int size, int seed) : host(size) {
        for (int i = 0; i < size; i++) host[i] = E(float((i * i + seed * i + seed) % 7 - 3));
        OK(cudaMalloc(&device, size * sizeof(E)));
        OK(cublasSetVector(size, sizeof(E), host.data(), 1, device, 1));
    }
    double operator[](int i) const { return float(host[i]); }
    void expect(const std::vector<double>& wanted, double tolerance = 0) {
        OK(cublasGetVector(host.size(), sizeof(E), device, 1, host.data(), 1));
        for (size_t i = 0; i < host.size(); i++) assert(fabs((*this)[i] - wanted[i]) <= tolerance);
    }
    std::vector<double> values() const {
        std::vector<double> all;
        for (E each : host) all.push_back(float(each));
        return all;
    }
};

const int m = 3, n = 4, k = 5, lda = 6, ldb = 7, ldc = 4, step = 40;

template <class In, class Out, class Scalar, class Gemm> void products(int count, Gemm gemm) {
    for (auto ta : {N, T}) for (auto tb : {N, T}) {
        Array<In> a(count * step, 1), b(count * step, 2);
        Array<Out> c(count * step, 3);
        auto wanted = c.values();
        for (int at = 0; at < count * step; at += step)
            for (int i = 0; i < m; i++) for (int j = 0; j < n; j++) {
                double sum = 0;
                for (int l = 0; l < k; l++)
                    sum += a[at + (ta ? l + i * lda : i + l * lda)] * b[at + (tb ? j + l * ldb : l + j * ldb)];
                wanted[at + i + j * ldc] = 2 * sum - c[at + i + j * ldc];
            }
        Scalar alpha = 2.0f, beta = -1.0f;
        OK(gemm(ta, tb, &alpha, a.device, b.device, &beta, c.device));
        c.expect(wanted);
    }
}
#define CALL [](auto ta, auto tb, auto alpha, auto A, auto B, auto beta, auto C)
#define SHAPE blas, ta, tb, m, n, k, alpha
#define PLAIN(f) CALL { return f(SHAPE, A, lda, B, ldb, beta, C, ldc); }
#define STRIDED(f) CALL { return f(SHAPE, A, lda, step, B, ldb, step, beta, C, ldc, step, 2); }
#define EX(in, out, compute) CALL { return cublasGemmEx(SHAPE, A, in, lda, B, in, ldb, beta, C, out, ldc, compute, CUBLAS_GEMM_DEFAULT); }

template <class E> E** table(E* first) {
    E *both[] = {first + step, first}, **device;
    OK(cudaMalloc(&device, sizeof both));
    OK(cudaMemcpy(device, both, sizeof both, cudaMemcpyHostToDevice));
    return device;
}

void gemms() {
    products<float, float, float>(1, PLAIN(cublasSgemm));
    products<double, double, double>(1, PLAIN(cublasDgemm));
    products<__half, __half, __half>(1, PLAIN(cublasHgemm));
    products<float, float, float>(2, STRIDED(cublasSgemmStridedBatched));
    products<__half, __half, __half>(2, STRIDED(cublasHgemmStridedBatched));
    products<__half, float, float>(1, EX(CUDA_R_16F, CUDA_R_32F, CUDA_R_32F));
    products<__nv_bfloat16, __nv_bfloat16, float>(1, EX(CUDA_R_16BF, CUDA_R_16BF, CUBLAS_COMPUTE_32F));
    products<int8_t, int, int>(1, EX(CUDA_R_8I, CUDA_R_32I, CUBLAS_COMPUTE_32I));
    products<double, double, double>(2, CALL {
        return cublasDgemmBatched(SHAPE, table(A), lda, table(B), ldb, beta, table(C), ldc, 2);
    });
    products<__half, float, float>(2, CALL {
        return cublasGemmStridedBatchedEx(SHAPE, A, CUDA_R_16F, lda, step, B, CUDA_R_16F, ldb, step, beta,
                                          C, CUDA_R_32F, ldc, step, 2, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
    });
}

void vectors() {
    Array<float> x(8, 1), y(8, 2), a(12, 3), turned(12, 4);
    float two = 2, zero = 0, result, dot = 0, squares = 0, sum = 0;
    int index, largest = 0;
    for (int i = 0; i < 4; i++) {
        dot += x[2 * i] * y[3 - i], squares += x[i] * x[i], sum += fabs(x[i]);
        if (fabs(x[i]) > fabs(x[largest])) largest = i;
    }
    OK(cublasSdot(blas, 4, x.device, 2, y.device, -1, &result)); assert(result == dot);
    OK(cublasSnrm2(blas, 4, x.device, 1, &result)); assert(result == sqrtf(squares));
    OK(cublasSasum(blas, 4, x.device, 1, &result)); assert(result == sum);
    OK(cublasIsamax(blas, 4, x.device, 1, &index)); assert(index == largest + 1);

    auto wanted = y.values();
    for (int i = 0; i < 4; i++) wanted[2 * i] = 2 * (wanted[2 * i] + 2 * x[i]);
    OK(cublasSaxpy(blas, 4, &two, x.device, 1, y.device, 2));
    OK(cublasSscal(blas, 4, &two, y.device, 2));
    y.expect(wanted);
    for (int j = 0; j < 4; j++) wanted[j] = 2 * (a[3 * j] * x[0] + a[3 * j + 1] * x[1] + a[3 * j + 2] * x[2]);
    OK(cublasSgemv(blas, T, 3, 4, &two, a.device, 3, x.device, 1, &zero, y.device, 1));
    OK(cublasSswap(blas, 8, x.device, 1, y.device, 1));
    y.expect(x.values()), x.expect(wanted);

    wanted = a.values();
    for (int i = 0; i < 3; i++) for (int j = 0; j < 4; j++) wanted[j + 4 * i] = 2 * (a[i + 3 * j] + 2 * x[i] * y[j]);
    OK(cublasSger(blas, 3, 4, &two, x.device, 1, y.device, 1, a.device, 3));
    OK(cublasSgeam(blas, T, N, 4, 3, &two, a.device, 3, &zero, nullptr, 4, turned.device, 4));
    turned.expect(wanted);

    OK(cublasSetPointerMode(blas, CUBLAS_POINTER_MODE_DEVICE));
    wanted = y.values(), wanted[7] = y[0] * y[0] + y[1] * y[1];
    OK(cublasSdot(blas, 2, y.device, 1, y.device, 1, y.device + 7));
    y.expect(wanted);
    OK(cublasSetPointerMode(blas, CUBLAS_POINTER_MODE_HOST));
    float corner[4];
    OK(cublasGetMatrix(2, 2, 4, turned.device, 4, corner, 2)); assert(corner[3] == turned[5]);
}

void fused() {
    Array<float> a(k * m, 1), b(k * n, 2), bias(m, 3), d(m * n, 4);
    cublasLtHandle_t lt; cublasLtMatmulDesc_t how; cublasLtMatrixLayout_t la, lb, ld;
    cublasLtMatmulPreference_t preference; cublasLtMatmulHeuristicResult_t found;
    cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_GELU_BIAS;
    cublasLtOrder_t rows = CUBLASLT_ORDER_ROW;
    OK(cublasLtCreate(&lt));
    OK(cublasLtMatmulDescCreate(&how, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    OK(cublasLtMatmulDescSetAttribute(how, CUBLASLT_MATMUL_DESC_TRANSA, &T, sizeof T));
    OK(cublasLtMatmulDescSetAttribute(how, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, sizeof epilogue));
    OK(cublasLtMatmulDescSetAttribute(how, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias.device, 8));
    OK(cublasLtMatrixLayoutCreate(&la, CUDA_R_32F, k, m, k));
    OK(cublasLtMatrixLayoutCreate(&lb, CUDA_R_32F, k, n, n));
    OK(cublasLtMatrixLayoutSetAttribute(lb, CUBLASLT_MATRIX_LAYOUT_ORDER, &rows, sizeof rows));
    OK(cublasLtMatrixLayoutCreate(&ld, CUDA_R_32F, m, n, m));
    OK(cublasLtMatmulPreferenceCreate(&preference));
    int count = 0;
    OK(cublasLtMatmulAlgoGetHeuristic(lt, how, la, lb, ld, ld, preference, 1, &found, &count));
    assert(count == 1);
    float alpha = 0.125f, beta = 0;
    OK(cublasLtMatmul(lt, how, &alpha, a.device, la, b.device, lb, &beta, d.device, ld, d.device, ld,
                      &found.algo, nullptr, 0, 0));
    auto wanted = d.values();
    for (int i = 0; i < m; i++) for (int j = 0; j < n; j++) {
        double x = bias[i];
        for (int l = 0; l < k; l++) x += alpha * a[l + i * k] * b[l * n + j];
        wanted[i + j * m] = x * (1 + erf(x / sqrt(2.0))) / 2;
    }
    d.expect(wanted, 1e-3);
}

__global__ void fill(float* x) { x[threadIdx.x] = 1; }

int main(int argc, char** argv) {
    std::string which = argc > 1 ? argv[1] : "";
    OK(cublasCreate(&blas));
    Array<float> a(16, 1);
    float one = 1, zero = 0, *c, *b = a.device, *beta = &zero, *alpha = &one, times[2];
    int size = 4, ld = 4;
    cudaStream_t first, second;
    cudaEvent_t events[3];
    cudaMalloc(&c, 64), cudaStreamCreate(&first), cudaStreamCreate(&second);
    for (auto& event : events) cudaEventCreate(&event);
    if (which == "unset") beta = &one;
    if (which == "host") b = a.host.data();
    if (which == "long") size = ld = 5;
    if (which == "narrow") ld = 3;
    if (which == "in place") c = b;
    if (which == "scalar") alpha = b;
    if (which == "destroyed") cublasDestroy(blas);
    if (which == "race") fill<<<1, 16, 0, first>>>(b), cublasSetStream(blas, second);
    cudaEventRecord(events[0], which == "race" ? second : 0);
    OK(cublasSgemm(blas, N, N, size, size, size, alpha, a.device, ld, b, ld, beta, c, ld));
    cudaEventRecord(events[1]);
    fill<<<1, 16>>>(c);
    cudaEventRecord(events[2]), cudaDeviceSynchronize();
    for (int i : {0, 1}) OK(cudaEventElapsedTime(times + i, events[i], events[i + 1]));
    assert(std::isnan(times[0]) && times[1] > 0);
    gemms(), vectors(), fused();
    puts("all right");
}
