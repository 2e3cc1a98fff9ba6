// wgpu-native, opened at run time, and the process's one instance.
#ifndef IG_DEVICE_WEBGPU_LOADER_H
#define IG_DEVICE_WEBGPU_LOADER_H

#include "base/error.h"

#include <wgpu.h>

// All are webgpu.h's but those of the last line, which list adapters and wait.
// clang-format off
#define IG_WG_FUNCTIONS(X)                                                                         \
    X(CreateInstance) X(AdapterGetInfo) X(AdapterInfoFreeMembers) X(AdapterGetLimits)              \
    X(AdapterHasFeature) X(AdapterRequestDevice) X(AdapterAddRef) X(AdapterRelease)                \
    X(DeviceGetQueue) X(DeviceGetLimits) X(DeviceHasFeature) X(DeviceAddRef) X(DeviceRelease)      \
    X(DevicePushErrorScope) X(DevicePopErrorScope)                                                 \
    X(QueueWriteBuffer) X(QueueOnSubmittedWorkDone) X(QueueRelease)                                \
    X(DeviceCreateBuffer) X(BufferMapAsync) X(BufferGetConstMappedRange) X(BufferUnmap)            \
    X(BufferGetSize) X(BufferGetUsage) X(BufferAddRef) X(BufferRelease)                            \
    X(DeviceCreateShaderModule) X(ShaderModuleRelease)                                             \
    X(DeviceCreateBindGroupLayout) X(BindGroupLayoutRelease)                                       \
    X(DeviceCreatePipelineLayout) X(PipelineLayoutRelease)                                         \
    X(DeviceCreateComputePipeline) X(ComputePipelineRelease)                                       \
    X(DeviceCreateBindGroup) X(BindGroupRelease) X(DeviceCreateQuerySet) X(QuerySetRelease)        \
    X(DeviceCreateCommandEncoder) X(CommandEncoderBeginComputePass)                                \
    X(CommandEncoderCopyBufferToBuffer) X(CommandEncoderResolveQuerySet) X(CommandEncoderFinish)   \
    X(CommandEncoderRelease) X(CommandBufferRelease)                                               \
    X(ComputePassEncoderSetPipeline) X(ComputePassEncoderSetBindGroup)                             \
    X(ComputePassEncoderDispatchWorkgroups) X(ComputePassEncoderEnd) X(ComputePassEncoderRelease)  \
    X(InstanceEnumerateAdapters) X(QueueSubmitForIndex) X(DevicePoll) X(QueueGetTimestampPeriod)
// clang-format on

typedef struct ig_wg_api {
    WGPUInstance instance;
// NOLINTNEXTLINE(bugprone-macro-parentheses): declares a field
#define IG_WG_DECLARE(name) __typeof__(wgpu##name) *name;
    IG_WG_FUNCTIONS(IG_WG_DECLARE)
#undef IG_WG_DECLARE
} ig_wg_api;

// Filled by the first success of ig_wg_load. The instance is never released: drivers are slow to
// start, and some crash when torn down at exit.
extern ig_wg_api ig_wg;

// Fails with what is missing or does not match, and how to get it.
ingot_status ig_wg_load(void);

static inline WGPUStringView ig_wg_text(const char *text) {
    return (WGPUStringView){text, WGPU_STRLEN};
}

// As a string on one line.
void ig_wg_copy_text(char *to, size_t size, WGPUStringView text);

#endif
