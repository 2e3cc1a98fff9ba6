// Compiling variants of the embedded shaders. A device keeps its pipelines until it is closed.
#include "device/webgpu/context.h"

#include "base/pool.h"
#include "base/sizes.h"
#include "base/system.h"
#include "device/webgpu/spirv.h"

#include <stdlib.h>
#include <string.h>

#define IG_WG_SHADER_ENTRY(name)                                                                   \
    extern const unsigned char ig_wg_spirv_##name[];                                               \
    extern const size_t ig_wg_spirv_##name##_size;
#include "webgpu_shader_list.h"
IG_WG_SHADER_ENTRY(copy_halves)
#undef IG_WG_SHADER_ENTRY

static const struct {
    const char *name;
    const void *code;
    const size_t *bytes;
} shaders[] = {
#define IG_WG_SHADER_ENTRY(name)                                                                   \
    [IG_SHADER_##name] = {#name, ig_wg_spirv_##name, &ig_wg_spirv_##name##_size},
#include "webgpu_shader_list.h"
#undef IG_WG_SHADER_ENTRY
    [IG_WG_SHADER_COPY_HALVES] = {"copy_halves", ig_wg_spirv_copy_halves,
                                  &ig_wg_spirv_copy_halves_size},
};

ingot_status ig_wg_find_pipeline(ig_wg_context *context, const ig_wg_variant *variant,
                                 size_t *index) {
    for (*index = 0; *index < context->pipelines.count; ++*index)
        if (memcmp(&context->pipelines.items[*index].variant, variant, sizeof *variant) == 0)
            return INGOT_OK;
    if (!shaders[variant->shared.shader].code)
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "this build lacks WebGPU shader %d",
                       (int)variant->shared.shader);
    return IG_PUSH(&context->pipelines, (ig_wg_pipeline){*variant});
}

typedef struct source {
    ig_spirv code;
    WGPUShaderModule module;
} source;

typedef struct compilation {
    ig_wg_context *context;
    ig_wg_pipeline *pipelines;
    source *sources;
    size_t count;
} compilation;

static ingot_status specialise(const ig_wg_context *context, const ig_wg_variant *variant,
                               ig_spirv *code) {
    // The constant ids that follow a recipe's own.
    enum {
        ROUNDS_TO_F16 = IG_SH_MAX_CONSTANTS,
        EMULATED,
        FIRST_BINDINGS = 40,
        LAST_BINDINGS,
        BINDINGS,
        VECTORS,
        STORES_HALVES,
        HAS_HALVES,
        COUNT,
    };
    uint32_t constants[COUNT] = {
        [EMULATED] = context->features.software,
        [FIRST_BINDINGS] = variant->tensor_bindings[0],
        [LAST_BINDINGS] = variant->tensor_bindings[1],
        [BINDINGS] = variant->bindings,
        [VECTORS] = context->stores_words && !(variant->halves & IG_WRITE),
        [STORES_HALVES] = variant->halves & IG_WRITE,
        [HAS_HALVES] = variant->halves,
    };
    memcpy(constants, variant->shared.constants, sizeof variant->shared.constants);
    ig_shader shader = variant->shared.shader;
    ingot_status status = ig_spirv_specialise(shaders[shader].code, *shaders[shader].bytes / 4,
                                              constants, COUNT, code);
    if (status == INGOT_OK && context->unrolls)
        status = ig_spirv_unroll(code);
    return status ? ig_fail_in(status, "shader %s", shaders[shader].name) : INGOT_OK;
}

static WGPUStringView label_of(const ig_wg_pipeline *pipeline) {
    return ig_wg_text(shaders[pipeline->variant.shared.shader].name);
}

static void make_module(void *user, size_t index, int thread) {
    (void)thread;
    const compilation *job = user;
    source *own = &job->sources[index];
    WGPUShaderSourceSPIRV spirv = {
        {.sType = WGPUSType_ShaderSourceSPIRV}, (uint32_t)own->code.count, own->code.items};
    own->module = ig_wg.DeviceCreateShaderModule(
        job->context->device,
        &(WGPUShaderModuleDescriptor){&spirv.chain, label_of(&job->pipelines[index])});
}

static void make_pipeline(void *user, size_t index, int thread) {
    (void)thread;
    const compilation *job = user;
    ig_wg_pipeline *pipeline = &job->pipelines[index];
    WGPUComputePipelineDescriptor desc = {
        .label = label_of(pipeline),
        .layout = job->context->layouts[pipeline->variant.bindings - 1],
        .compute = {.module = job->sources[index].module, .entryPoint = ig_wg_text("main")}};
    pipeline->handle = ig_wg.DeviceCreateComputePipeline(job->context->device, &desc);
}

static ingot_status compile_all(compilation *job) {
    double start = ig_seconds();
    for (size_t i = 0; i < job->count; i++)
        IG_TRY(specialise(job->context, &job->pipelines[i].variant, &job->sources[i].code));
    ig_pool *pool;
    IG_TRY(ig_pool_new((int)IG_MIN((size_t)job->context->threads, job->count), &pool));
    ingot_status status = INGOT_OK;
    for (int stage = 0; stage < 2 && status == INGOT_OK; stage++) {
        ig_wg_watch(job->context);
        ig_pool_run(pool, job->count, stage == 0 ? make_module : make_pipeline, job);
        status = ig_wg_check(job->context, "compiling a shader");
    }
    ig_pool_free(pool);
    ig_log(INGOT_LOG_DEBUG, "webgpu compiled %zu pipelines in %.3f s", job->count,
           ig_seconds() - start);
    return status;
}

ingot_status ig_wg_compile_pipelines(ig_wg_context *context) {
    size_t first = context->pipelines.count;
    while (first > 0 && !context->pipelines.items[first - 1].handle)
        first--;
    size_t count = context->pipelines.count - first;
    if (count == 0)
        return INGOT_OK;
    compilation job = {context, context->pipelines.items + first,
                       ig_allocate(count, sizeof(source)), count};
    ingot_status status = job.sources ? compile_all(&job) : INGOT_ERROR_MEMORY;
    for (size_t i = 0; job.sources && i < count; i++) {
        free(job.sources[i].code.items);
        if (job.sources[i].module)
            ig_wg.ShaderModuleRelease(job.sources[i].module);
        if (status != INGOT_OK && job.pipelines[i].handle)
            ig_wg.ComputePipelineRelease(job.pipelines[i].handle);
    }
    free(job.sources);
    if (status != INGOT_OK)
        context->pipelines.count = first;
    return status;
}
