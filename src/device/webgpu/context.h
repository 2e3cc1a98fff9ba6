// An open WebGPU device, and what the files of this folder offer each other. Functions that take an
// ingot_device are ig_backend's, and backend.h has their contracts.
#ifndef IG_DEVICE_WEBGPU_CONTEXT_H
#define IG_DEVICE_WEBGPU_CONTEXT_H

#include "base/memory.h"
#include "device/shaders/recipe.h"
#include "device/webgpu/loader.h"

enum {
    IG_WG_MAX_BINDINGS = 8, // of storage buffers; the default limit
    IG_WG_ARGUMENT_BYTES = 256,
    IG_WG_WORD = 4, // the bytes that WebGPU's own copies move at a time
};

// Not among the shaders that Vulkan has too.
#define IG_WG_SHADER_COPY_HALVES IG_SHADER_COUNT

typedef struct ig_wg_buffer {
    ig_buffer base;
    WGPUBuffer handle;
} ig_wg_buffer;

// All that makes one pipeline differ from another. target/target_memory.glsl says what these mean.
typedef struct ig_wg_variant {
    ig_sh_variant shared;
    uint32_t tensor_bindings[2];
    uint32_t bindings;
    uint32_t halves; // IG_READ, IG_WRITE or both, of its 16-bit tensors
} ig_wg_variant;

typedef struct ig_wg_pipeline {
    ig_wg_variant variant;
    WGPUComputePipeline handle; // NULL until compiled
} ig_wg_pipeline;

typedef struct ig_wg_queue ig_wg_queue;

typedef struct ig_wg_context {
    ingot_device base;
    WGPUAdapter adapter;
    WGPUDevice device;
    ig_sh_features features;
    bool stores_words; // into a vector, without touching the rest of it
    bool unrolls;      // loops; an emulated device would take longer to compile than it gains
    int threads;       // for compiling

    // By the number of storage bindings, less one.
    WGPUBindGroupLayout group_layouts[IG_WG_MAX_BINDINGS];
    WGPUPipelineLayout layouts[IG_WG_MAX_BINDINGS];
    IG_ARRAY(ig_wg_pipeline) pipelines;
    ig_wg_queue *queue;

    // Once set, by any thread, nothing more is submitted: wgpu-native would abort.
    _Atomic bool lost;
} ig_wg_context;

// ---- adapters.c

ingot_status ig_wg_list(ingot_device_info *infos, int *count);
// The listed adapter of that number, for the caller to release.
ingot_status ig_wg_find_adapter(int number, WGPUAdapter *adapter);
// What to ask of the adapter: the defaults, and more where that is of use and it has more.
ingot_status ig_wg_choose_limits(WGPUAdapter adapter, WGPULimits *limits);
// Fills in the info, but for its index and back end, the features and the two flags after them.
void ig_wg_describe(WGPUAdapter adapter, const WGPULimits *limits, ig_wg_context *context);

// ---- context.c

ingot_status ig_wg_open(int adapter, const ingot_device_desc *desc, ingot_device **device);
ingot_status ig_wg_adopt(const ingot_device_handles *handles, const ingot_device_desc *desc,
                         ingot_device **device);
void ig_wg_close(ingot_device *device);

// ---- errors.c

// Calls that can fail stand between these two, which catch their errors. wgpu-native aborts if what
// such a call made is used, so check before that.
void ig_wg_watch(ig_wg_context *context);
ingot_status ig_wg_check(ig_wg_context *context, const char *doing);
// Fails if the device is lost.
ingot_status ig_wg_check_alive(const ig_wg_context *context);

// ---- memory.c

// Release it even if this fails.
ingot_status ig_wg_allocate(ig_wg_context *context, uint64_t bytes, WGPUBufferUsage usage,
                            WGPUBuffer *buffer);
ingot_status ig_wg_buffer_new(ingot_device *device, uint64_t bytes, ig_buffer **buffer);
ingot_status ig_wg_buffer_adopt(ingot_device *device, const ingot_buffer_handles *handles,
                                uint64_t bytes, ig_buffer **buffer);
void ig_wg_buffer_free(ingot_device *device, ig_buffer *buffer);
uint64_t ig_wg_free_bytes(ingot_device *device);

static inline WGPUBuffer ig_wg_handle(ig_view view) {
    return ((const ig_wg_buffer *)view.buffer)->handle;
}

// ---- queue.c

// Stop it even if starting fails.
ingot_status ig_wg_queue_start(ig_wg_context *context);
void ig_wg_queue_stop(ig_wg_context *context);
WGPUQueue ig_wg_queue_handle(const ig_wg_context *context);
// Starts watching, as ig_wg_watch does.
WGPUCommandEncoder ig_wg_begin_commands(ig_wg_context *context);
// Takes the encoder over, and checks. `*commands` is NULL after a failure.
ingot_status ig_wg_end_commands(ig_wg_context *context, WGPUCommandEncoder encoder,
                                WGPUCommandBuffer *commands);
// Takes the commands over, which may be NULL.
ingot_status ig_wg_queue_submit(ig_wg_context *context, WGPUCommandBuffer commands);
ingot_status ig_wg_read(ingot_device *device, ig_view from, void *data);
ingot_status ig_wg_write_words(ig_wg_context *context, ig_view to, const void *data);
ingot_status ig_wg_copy_words(ig_wg_context *context, ig_view to, ig_view from);
ingot_status ig_wg_mark(ingot_device *device, ig_ticket *ticket);
ingot_status ig_wg_wait(ingot_device *device, ig_ticket ticket, double seconds);
// Waits for everything so far, and keeps the device's lock.
ingot_status ig_wg_finish(ig_wg_context *context);

// ---- pipelines.c

// The variant's place in context->pipelines, which it is given if it has none.
ingot_status ig_wg_find_pipeline(ig_wg_context *context, const ig_wg_variant *variant,
                                 size_t *index);
// Compiles those that are new, on several threads. If any fails, all of them are forgotten.
ingot_status ig_wg_compile_pipelines(ig_wg_context *context);

// ---- programs.c

ingot_status ig_wg_program_new(ingot_device *device, const ig_launch *launches, size_t count,
                               ig_recording **made);
void ig_wg_program_free(ingot_device *device, ig_recording *program);
ingot_status ig_wg_submit(ingot_device *device, ig_recording *program);
ingot_status ig_wg_record(ingot_device *device, ig_recording *program, void *commands);
ingot_status ig_wg_profile(ingot_device *device, ig_recording *program, double *seconds);
// Submits a copy between views at any even offset.
ingot_status ig_wg_copy_halves(ig_wg_context *context, ig_view to, ig_view from);

#endif
