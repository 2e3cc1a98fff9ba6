#include "mock_driver.h"

#include <cublasLt.h>
#include <cuda.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The functions keep the driver's signatures, whatever they use of them.
#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters,performance-no-int-to-ptr,readability-inconsistent-declaration-parameter-name,readability-non-const-parameter):
// as above

mock_state mock;

enum { MOST_COPIES = 4096 };

// Copies are numbered from the start; those from `done` to `queued` are still to be made.
static struct copy {
    void *to;
    const void *from; // NULL to fill with zeros
    size_t bytes;
} copies[MOST_COPIES];
static size_t done, queued, allocated;

struct CUevent_st {
    size_t after;
};

static CUresult call(void) {
    return --mock.calls_until_failure == 0 ? CUDA_ERROR_UNKNOWN : CUDA_SUCCESS;
}

static CUresult make(void *handle, size_t bytes) {
    if (call() != CUDA_SUCCESS)
        return CUDA_ERROR_UNKNOWN;
    void *made = malloc(bytes);
    memset(made, 0x5a, bytes);
    memcpy(handle, &made, sizeof made);
    mock.handles++;
    return CUDA_SUCCESS; // NOLINT(clang-analyzer-unix.Malloc): it left through `handle`
}

static CUresult destroy(void *handle) {
    free(handle);
    mock.handles--;
    return CUDA_SUCCESS;
}

static CUresult enqueue(void *to, const void *from, size_t bytes) {
    if (queued - done == MOST_COPIES || call() != CUDA_SUCCESS)
        return CUDA_ERROR_UNKNOWN;
    copies[queued++ % MOST_COPIES] = (struct copy){to, from, bytes};
    return CUDA_SUCCESS;
}

static CUresult run_until(size_t end) {
    mock.waits++;
    for (mock.blocked = true; mock.stuck;)
        sched_yield();
    mock.blocked = false;
    for (; done < end; done++) {
        struct copy copy = copies[done % MOST_COPIES];
        if (copy.from)
            memcpy(copy.to, copy.from, copy.bytes);
        else
            memset(copy.to, 0, copy.bytes);
    }
    return (CUresult)mock.wait_result;
}

#define DRIVER(name, parameters, ...)                                                              \
    CUresult name parameters {                                                                     \
        return __VA_ARGS__;                                                                        \
    }
#define BLAS(name, parameters, ...)                                                                \
    cublasStatus_t name parameters {                                                               \
        return (__VA_ARGS__) ? CUBLAS_STATUS_INTERNAL_ERROR : CUBLAS_STATUS_SUCCESS;               \
    }
#define OK CUDA_SUCCESS

// clang-format off
DRIVER(cuDriverGetVersion, (int *version), (*version = mock.version) ? OK : CUDA_ERROR_STUB_LIBRARY)
DRIVER(cuInit, (unsigned flags), (CUresult)mock.init_result)
DRIVER(cuGetErrorString, (CUresult error, const char **text), *text = "a mock failure", OK)
DRIVER(cuDeviceGetCount, (int *count), *count = mock.gpus, call())
DRIVER(cuDeviceGet, (CUdevice *device, int index), *device = index, call())
DRIVER(cuDeviceGetName, (char *name, int size, CUdevice device),
       snprintf(name, (size_t)size, "Mock %d", device), call())
DRIVER(cuDeviceTotalMem, (size_t *bytes, CUdevice device), *bytes = MOCK_MEMORY_BYTES, call())
DRIVER(cuMemGetInfo, (size_t *available, size_t *total),
       *total = MOCK_MEMORY_BYTES, *available = *total - allocated - mock.page_cache, OK)
DRIVER(cuDeviceGetUuid_v2, (CUuuid *uuid, CUdevice device),
       *uuid = (CUuuid){{1, [15] = (char)(mock.first_gpu + device)}}, call())

DRIVER(cuDevicePrimaryCtxRetain, (CUcontext *context, CUdevice device),
       call() ? CUDA_ERROR_UNKNOWN : (*context = (CUcontext)&mock, mock.handles++, OK))
DRIVER(cuDevicePrimaryCtxRelease, (CUdevice device), destroy(NULL))
DRIVER(cuCtxPushCurrent, (CUcontext context), (void)mock.contexts++, OK)
DRIVER(cuCtxPopCurrent, (CUcontext *context), (void)mock.contexts--, OK)

DRIVER(cuMemHostAlloc, (void **memory, size_t bytes, unsigned flags), make(memory, bytes))
DRIVER(cuMemFreeHost, (void *memory), done = queued, destroy(memory))
DRIVER(cuMemHostRegister, (void *memory, size_t bytes, unsigned flags),
       bytes > MOCK_MEMORY_BYTES ? CUDA_ERROR_OUT_OF_MEMORY : (mock.handles++, OK))
DRIVER(cuMemHostUnregister, (void *memory), destroy(NULL))
DRIVER(cuMemHostGetDevicePointer, (CUdeviceptr *address, void *memory, unsigned flags),
       *address = (CUdeviceptr)memory, call())
DRIVER(cuMemsetD8Async, (CUdeviceptr to, unsigned char zero, size_t bytes, CUstream stream),
       enqueue((void *)to, NULL, bytes))
DRIVER(cuMemcpyHtoDAsync, (CUdeviceptr to, const void *from, size_t bytes, CUstream stream),
       enqueue((void *)to, from, bytes))
DRIVER(cuMemcpyDtoDAsync, (CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream),
       enqueue((void *)to, (void *)from, bytes))
DRIVER(cuMemcpyDtoHAsync, (void *to, CUdeviceptr from, size_t bytes, CUstream stream),
       enqueue(to, (void *)from, bytes))

DRIVER(cuStreamCreate, (CUstream *stream, unsigned flags), make(stream, 1))
DRIVER(cuStreamCreateWithPriority, (CUstream *stream, unsigned flags, int priority), make(stream, 1))
DRIVER(cuStreamDestroy, (CUstream stream), destroy(stream))
DRIVER(cuStreamSynchronize, (CUstream stream), run_until(queued))
DRIVER(cuStreamWaitEvent, (CUstream stream, CUevent event, unsigned flags), call())
DRIVER(cuEventCreate, (CUevent *event, unsigned flags),
       make(event, sizeof **event) ? CUDA_ERROR_UNKNOWN : ((*event)->after = 0, OK))
DRIVER(cuEventDestroy, (CUevent event), destroy(event))
DRIVER(cuEventRecord, (CUevent event, CUstream stream), event->after = queued, call())
DRIVER(cuEventElapsedTime, (float *time, CUevent start, CUevent end), *time = 1, call())
DRIVER(cuEventQuery, (CUevent event), event->after > done ? CUDA_ERROR_NOT_READY : OK)
DRIVER(cuEventSynchronize, (CUevent event), run_until(event->after))

DRIVER(cuStreamBeginCapture, (CUstream stream, CUstreamCaptureMode mode), call())
DRIVER(cuStreamEndCapture, (CUstream stream, CUgraph *graph), make(graph, 1))
// No test here has a product large enough to skip.
DRIVER(cuStreamGetCaptureInfo_v3, (CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
       CUgraph *graph, const CUgraphNode **nodes, const CUgraphEdgeData **edges, size_t *count),
       CUDA_ERROR_NOT_SUPPORTED)
DRIVER(cuGraphConditionalHandleCreate, (CUgraphConditionalHandle *handle, CUgraph graph,
       CUcontext context, unsigned value, unsigned flags), CUDA_ERROR_NOT_SUPPORTED)
DRIVER(cuGraphAddNode_v2, (CUgraphNode *node, CUgraph graph, const CUgraphNode *nodes,
       const CUgraphEdgeData *edges, size_t count, CUgraphNodeParams *parameters),
       CUDA_ERROR_NOT_SUPPORTED)
DRIVER(cuStreamUpdateCaptureDependencies_v2, (CUstream stream, CUgraphNode *nodes,
       const CUgraphEdgeData *edges, size_t count, unsigned flags), CUDA_ERROR_NOT_SUPPORTED)
DRIVER(cuStreamBeginCaptureToGraph, (CUstream stream, CUgraph graph, const CUgraphNode *nodes,
       const CUgraphEdgeData *edges, size_t count, CUstreamCaptureMode mode),
       CUDA_ERROR_NOT_SUPPORTED)
DRIVER(cuGraphDestroy, (CUgraph graph), destroy(graph))
DRIVER(cuGraphInstantiateWithFlags, (CUgraphExec *ready, CUgraph graph, unsigned long long flags),
       make(ready, 1))
DRIVER(cuGraphExecDestroy, (CUgraphExec ready), destroy(ready))
DRIVER(cuGraphUpload, (CUgraphExec ready, CUstream stream), call())
DRIVER(cuGraphLaunch, (CUgraphExec ready, CUstream stream), call())

DRIVER(cuModuleLoadData, (CUmodule *module, const void *image),
       mock.module_result ? (CUresult)mock.module_result : make(module, 1))
DRIVER(cuModuleUnload, (CUmodule module), destroy(module))
DRIVER(cuModuleGetFunction, (CUfunction *function, CUmodule module, const char *name),
       snprintf(mock.last_kernel, sizeof mock.last_kernel, "%s", name), call())
DRIVER(cuFuncGetAttribute, (int *value, CUfunction_attribute which, CUfunction function),
       *value = 40, call())
DRIVER(cuFuncSetAttribute, (CUfunction function, CUfunction_attribute which, int value), call())
DRIVER(cuTensorMapEncodeTiled, (CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank,
       void *address, const cuuint64_t *sizes, const cuuint64_t *strides, const cuuint32_t *box,
       const cuuint32_t *steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
       CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill), call())
DRIVER(cuLaunchKernelEx, (const CUlaunchConfig *config, CUfunction function, void **arguments,
                          void **extra), call())

BLAS(cublasLtCreate, (cublasLtHandle_t *handle), make(handle, 1))
BLAS(cublasLtDestroy, (cublasLtHandle_t handle), destroy(handle))
BLAS(cublasLtMatmulDescCreate,
     (cublasLtMatmulDesc_t *desc, cublasComputeType_t compute, cudaDataType_t scale), make(desc, 1))
BLAS(cublasLtMatmulDescDestroy, (cublasLtMatmulDesc_t desc), destroy(desc))
BLAS(cublasLtMatmulDescSetAttribute, (cublasLtMatmulDesc_t desc,
     cublasLtMatmulDescAttributes_t which, const void *value, size_t bytes), OK)
BLAS(cublasLtMatrixLayoutCreate, (cublasLtMatrixLayout_t *layout, cudaDataType type, uint64_t rows,
     uint64_t columns, int64_t stride), make(layout, 1))
BLAS(cublasLtMatrixLayoutDestroy, (cublasLtMatrixLayout_t layout), destroy(layout))
BLAS(cublasLtMatrixLayoutSetAttribute, (cublasLtMatrixLayout_t layout,
     cublasLtMatrixLayoutAttribute_t which, const void *value, size_t bytes), OK)
BLAS(cublasLtMatmulPreferenceCreate, (cublasLtMatmulPreference_t *wish), make(wish, 1))
BLAS(cublasLtMatmulPreferenceDestroy, (cublasLtMatmulPreference_t wish), destroy(wish))
BLAS(cublasLtMatmulPreferenceSetAttribute, (cublasLtMatmulPreference_t wish,
     cublasLtMatmulPreferenceAttributes_t which, const void *value, size_t bytes), OK)
BLAS(cublasLtMatmulAlgoGetHeuristic, (cublasLtHandle_t handle, cublasLtMatmulDesc_t desc,
     cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t c,
     cublasLtMatrixLayout_t d, cublasLtMatmulPreference_t wish, int most,
     cublasLtMatmulHeuristicResult_t results[], int *count),
     results[0] = (cublasLtMatmulHeuristicResult_t){0}, *count = 1, OK)
BLAS(cublasLtMatmul, (cublasLtHandle_t handle, cublasLtMatmulDesc_t desc, const void *alpha,
     const void *a, cublasLtMatrixLayout_t a_layout, const void *b, cublasLtMatrixLayout_t b_layout,
     const void *beta, const void *c, cublasLtMatrixLayout_t c_layout, void *d,
     cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t *algorithm, void *workspace,
     size_t bytes, cudaStream_t stream), call())
// clang-format on

const char *cublasLtGetStatusString(cublasStatus_t status) {
    return "a mock failure";
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
    *value = which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR            ? mock.majors[device]
             : which == CU_DEVICE_ATTRIBUTE_INTEGRATED                        ? mock.integrated
             : which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT              ? 80
             : which == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN ? 99 << 10
                                                                              : 0;
    return OK;
}

// Each allocation starts with its size.
CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    if (allocated + bytes > MOCK_MEMORY_BYTES)
        return CUDA_ERROR_OUT_OF_MEMORY;
    size_t *memory = NULL;
    if (make(&memory, 2 * sizeof *memory + bytes) != OK)
        return CUDA_ERROR_UNKNOWN;
    allocated += *memory = bytes;
    *address = (CUdeviceptr)(memory + 2);
    return OK;
}

// Like the real one, it waits for the device.
CUresult cuMemFree(CUdeviceptr address) {
    size_t *memory = (size_t *)address - 2;
    run_until(queued);
    allocated -= *memory;
    return destroy(memory);
}

// NOLINTEND(misc-unused-parameters,performance-no-int-to-ptr,readability-inconsistent-declaration-parameter-name,readability-non-const-parameter)
