// An open Vulkan device, and what the files of the runtime offer each other. Functions that take
// an ingot_device are ig_backend's, and backend.h has their contracts.
#ifndef IG_DEVICE_VULKAN_CONTEXT_H
#define IG_DEVICE_VULKAN_CONTEXT_H

#include "base/memory.h"
#include "device/shaders/recipe.h"
#include "device/vulkan/adapters.h"

typedef struct ig_vk_buffer {
    ig_buffer base;
    VkBuffer handle;
    VkDeviceMemory memory;
    uint32_t heap; // that the memory is from
    VkDeviceAddress address;
    char *mapped; // of one on the host
} ig_vk_buffer;

typedef struct ig_vk_pipeline {
    ig_sh_variant variant;
    VkPipeline handle; // null until compiled
} ig_vk_pipeline;

typedef struct ig_vk_queue ig_vk_queue;

// Where the transfers of one direction run.
typedef struct ig_vk_lane {
    VkQueue queue;
    VkCommandPool pool;
    VkSemaphore timeline; // counts those that have ended
    uint64_t started;
} ig_vk_lane;

typedef struct ig_vk_context {
    ingot_device base;
    ig_vk_adapter adapter;
    const ig_vk_api *vk;
    VkDevice device;
    ig_vk_api adopted; // the functions of the program's instance, if the device is the program's
    VkCommandPool commands;
    VkPipelineLayout layout; // every shader's: push constants and no descriptors
    IG_ARRAY(ig_vk_pipeline) pipelines;
    int threads; // for compiling
    ig_vk_queue *queue;
    ig_vk_lane lanes[2]; // inward and outward; opened for the first transfer
} ig_vk_context;

// ---- context.c

ingot_status ig_vk_open(int adapter, const ingot_device_desc *desc, ingot_device **device);
ingot_status ig_vk_adopt(const ingot_device_handles *handles, const ingot_device_desc *desc,
                         ingot_device **device);
void ig_vk_close(ingot_device *device);

// ---- memory.c

// Mapped memory of the host, or the device's own. Release it even if this fails.
ingot_status ig_vk_allocate(ig_vk_context *context, uint64_t bytes, bool on_host,
                            ig_vk_buffer *buffer);
void ig_vk_release(ig_vk_context *context, ig_vk_buffer *buffer);
ingot_status ig_vk_buffer_adopt(ingot_device *device, const ingot_buffer_handles *handles,
                                uint64_t bytes, ig_buffer **buffer);
void ig_vk_buffer_free(ingot_device *device, ig_buffer *buffer);
void ig_vk_buffer_label(ingot_device *device, ig_buffer *buffer, const char *name);
ingot_buffer_handles ig_vk_buffer_handles(const ig_buffer *buffer);
uint64_t ig_vk_free_bytes(ingot_device *device);

// ---- queue.c

// Starts recording in `*commands`, which it allocates if that is null.
ingot_status ig_vk_begin_commands(ig_vk_context *context, VkCommandBufferUsageFlags usage,
                                  VkCommandBuffer *commands);
// Later work in the stages `to` waits for earlier work in the stages `from`, and sees its writes.
void ig_vk_barrier(const ig_vk_context *context, VkCommandBuffer commands,
                   VkPipelineStageFlags from, VkPipelineStageFlags to);

enum { IG_VK_ALL_WORK = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT };

ingot_status ig_vk_timeline_new(ig_vk_context *context, VkSemaphore *timeline);
// Stop it even if starting fails.
ingot_status ig_vk_queue_start(ig_vk_context *context, VkQueue handle);
void ig_vk_queue_stop(ig_vk_context *context);
// Submits the transfers so far, then each command buffer apart. The first must open with a barrier.
ingot_status ig_vk_queue_submit(ig_vk_context *context, const VkCommandBuffer *commands,
                                size_t count);
// Runs `commands` on a lane, after all that is queued so far. Their ticket is the lane's `started`.
ingot_status ig_vk_queue_fork(ig_vk_context *context, const ig_vk_lane *lane,
                              VkCommandBuffer commands);
// Later work waits for that ticket of the lane.
ingot_status ig_vk_queue_join(ig_vk_context *context, const ig_vk_lane *lane, uint64_t ticket);
ingot_status ig_vk_buffer_new(ingot_device *device, uint64_t bytes, ig_buffer **buffer);
ingot_status ig_vk_host_buffer_new(ingot_device *device, uint64_t bytes, ig_buffer **buffer);
ingot_status ig_vk_write(ingot_device *device, ig_view to, const void *data);
ingot_status ig_vk_read(ingot_device *device, ig_view from, void *data);
ingot_status ig_vk_copy(ingot_device *device, ig_view to, ig_view from);
ingot_device_handles ig_vk_handles(ingot_device *device);
ingot_status ig_vk_mark(ingot_device *device, ig_ticket *ticket);
ingot_status ig_vk_wait(ingot_device *device, ig_ticket ticket, double seconds);
// Waits for everything so far, and keeps the device's lock.
ingot_status ig_vk_finish(ig_vk_context *context);

// ---- transfers.c

extern const ig_transfers ig_vk_transfers;
void ig_vk_close_lanes(ig_vk_context *context);

// ---- pipelines.c

// The variant's place in context->pipelines, which it is given if it has none.
ingot_status ig_vk_find_pipeline(ig_vk_context *context, const ig_sh_variant *variant,
                                 size_t *index);
// Compiles those that are new, on several threads. If any fails, all of them are forgotten.
ingot_status ig_vk_compile_pipelines(ig_vk_context *context);

// ---- programs.c

ingot_status ig_vk_program_new(ingot_device *device, const ig_launch *launches, size_t count,
                               ig_recording **made);
void ig_vk_program_free(ingot_device *device, ig_recording *program);
ingot_status ig_vk_submit(ingot_device *device, ig_recording *program);
ingot_status ig_vk_record(ingot_device *device, ig_recording *program, void *commands);
ingot_status ig_vk_profile(ingot_device *device, ig_recording *program, double *seconds);

#endif
