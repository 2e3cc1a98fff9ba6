// NVIDIA's driver and cuBLASLt, opened at run time.
#ifndef IG_DEVICE_CUDA_LIBRARIES_H
#define IG_DEVICE_CUDA_LIBRARIES_H

#include "base/error.h"

#include <cublasLt.h>
#include <cuda.h>

// cuda.h turns some of these names into versioned ones, here and wherever they are used.
// clang-format off
#define IG_CUDA_DRIVER_FUNCTIONS(X)                                                                \
    X(cuInit) X(cuGetErrorString) X(cuDeviceGet) X(cuDeviceGetCount) X(cuDeviceGetName)            \
    X(cuDeviceGetAttribute) X(cuDeviceTotalMem) X(cuDevicePrimaryCtxRetain)                        \
    X(cuDevicePrimaryCtxRelease) X(cuCtxPushCurrent) X(cuCtxPopCurrent) X(cuMemGetInfo)            \
    X(cuMemAlloc) X(cuMemFree) X(cuMemHostAlloc) X(cuMemFreeHost) X(cuMemsetD8Async)               \
    X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync) X(cuStreamCreate) X(cuStreamDestroy)                 \
    X(cuStreamSynchronize) X(cuStreamWaitEvent) X(cuStreamBeginCapture) X(cuStreamEndCapture)      \
    X(cuStreamBeginCaptureToGraph) X(cuStreamGetCaptureInfo_v3)                                    \
    X(cuStreamUpdateCaptureDependencies_v2) X(cuGraphConditionalHandleCreate) X(cuGraphAddNode_v2) \
    X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventElapsedTime) X(cuEventQuery)      \
    X(cuEventSynchronize) X(cuGraphInstantiateWithFlags) X(cuGraphUpload) X(cuGraphLaunch)         \
    X(cuGraphDestroy) X(cuGraphExecDestroy) X(cuModuleLoadData) X(cuModuleUnload)                  \
    X(cuMemHostRegister) X(cuMemHostUnregister) X(cuMemHostGetDevicePointer)                       \
    X(cuMemcpyDtoDAsync) X(cuDeviceGetUuid_v2) X(cuTensorMapEncodeTiled)                           \
    X(cuModuleGetFunction) X(cuFuncGetAttribute) X(cuFuncSetAttribute) X(cuLaunchKernelEx)

#define IG_CUDA_BLAS_FUNCTIONS(X)                                                                  \
    X(cublasLtCreate) X(cublasLtDestroy) X(cublasLtGetStatusString) X(cublasLtMatmul)              \
    X(cublasLtMatmulAlgoGetHeuristic) X(cublasLtMatmulDescCreate) X(cublasLtMatmulDescDestroy)     \
    X(cublasLtMatmulDescSetAttribute) X(cublasLtMatrixLayoutCreate) X(cublasLtMatrixLayoutDestroy) \
    X(cublasLtMatrixLayoutSetAttribute) X(cublasLtMatmulPreferenceCreate)                          \
    X(cublasLtMatmulPreferenceDestroy) X(cublasLtMatmulPreferenceSetAttribute)
// clang-format on

// NOLINTNEXTLINE(bugprone-macro-parentheses): declares a field
#define IG_CUDA_POINTER(name) __typeof__(name) *name;

typedef struct ig_cuda_functions {
    int driver_version; // the newest CUDA that the driver runs: 1000 a major and 10 a minor version
    IG_CUDA_DRIVER_FUNCTIONS(IG_CUDA_POINTER)
    IG_CUDA_BLAS_FUNCTIONS(IG_CUDA_POINTER)
} ig_cuda_functions;

// Where a library of the toolkit is sought.
#define IG_CUDA_PLACES(file)                                                                       \
    file, IG_CUDA_TOOLKIT "/lib64/" file, IG_CUDA_TOOLKIT "/lib/" file,                            \
        "/usr/local/cuda/lib64/" file

// Each half is filled once, by the first success of its loader.
extern ig_cuda_functions ig_cuda;

// Each fails with what is missing or too old, and how to get it.
ingot_status ig_cuda_load_driver(void);
ingot_status ig_cuda_load_blas(void);

ingot_status ig_cuda_status(CUresult result, const char *function);
ingot_status ig_cuda_blas_status(cublasStatus_t result, const char *function);

// Each calls a function of its library and gives an ingot_status.
#define IG_CUDA(function, ...) ig_cuda_status(ig_cuda.function(__VA_ARGS__), #function)
#define IG_BLAS(function, ...) ig_cuda_blas_status(ig_cuda.function(__VA_ARGS__), #function)

#endif
