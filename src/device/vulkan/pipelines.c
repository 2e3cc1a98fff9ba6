// Compiling variants of the embedded shaders. A device keeps its pipelines until it is closed.
#include "device/vulkan/context.h"

#include "base/pool.h"
#include "base/sizes.h"
#include "base/system.h"

#include <stdlib.h>
#include <string.h>

#define IG_VK_SHADER_ENTRY(name)                                                                   \
    extern const unsigned char ig_vk_spirv_##name[];                                               \
    extern const size_t ig_vk_spirv_##name##_size;
#include "shader_list.h"
#undef IG_VK_SHADER_ENTRY

static const struct {
    const char *name;
    const void *code;
    const size_t *bytes;
} shaders[IG_SHADER_COUNT] = {
#define IG_VK_SHADER_ENTRY(name)                                                                   \
    [IG_SHADER_##name] = {#name, ig_vk_spirv_##name, &ig_vk_spirv_##name##_size},
#include "shader_list.h"
#undef IG_VK_SHADER_ENTRY
};

ingot_status ig_vk_find_pipeline(ig_vk_context *context, const ig_sh_variant *variant,
                                 size_t *index) {
    for (*index = 0; *index < context->pipelines.count; ++*index)
        if (memcmp(&context->pipelines.items[*index].variant, variant, sizeof *variant) == 0)
            return INGOT_OK;
    if (!shaders[variant->shader].code)
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "this build lacks Vulkan shader %d",
                       (int)variant->shader);
    return IG_PUSH(&context->pipelines, (ig_vk_pipeline){*variant});
}

static VkResult specialise(const ig_vk_context *context, VkShaderModule module,
                           ig_vk_pipeline *pipeline) {
    enum {
        ROUNDS_TO_F16 = IG_SH_MAX_CONSTANTS, // in shaders/convert.glsl
        EMULATED,                            // in shaders/tensor.glsl
        JOINED,                              // in shaders/joined.glsl
        CONSTANTS
    };
    const ig_sh_variant *variant = &pipeline->variant;
    uint32_t values[CONSTANTS];
    memcpy(values, variant->constants, sizeof variant->constants);
    values[ROUNDS_TO_F16] = context->adapter.features.rounds_to_f16;
    values[EMULATED] = context->adapter.features.software;
    values[JOINED] = context->adapter.features.joined;
    VkSpecializationMapEntry entries[CONSTANTS];
    for (uint32_t i = 0; i < CONSTANTS; i++)
        entries[i] = (VkSpecializationMapEntry){i, i * 4, 4};
    VkSpecializationInfo constants = {CONSTANTS, entries, sizeof values, values};

    VkPipelineShaderStageRequiredSubgroupSizeCreateInfo pinned = {
        VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
        .requiredSubgroupSize = variant->subgroup_size / values[JOINED]};
    VkComputePipelineCreateInfo info = {
        VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO, .layout = context->layout,
        .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT, .module = module, .pName = "main",
                  .pSpecializationInfo = &constants}};
    if (variant->subgroup_size) {
        info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
        info.stage.pNext = context->adapter.pins_subgroups ? &pinned : NULL;
    }
    return context->vk->CreateComputePipelines(context->device, VK_NULL_HANDLE, 1, &info, NULL,
                                               &pipeline->handle);
}

static uint32_t *append(uint32_t *to, const uint32_t *words, size_t count) {
    memcpy(to, words, count * sizeof *words);
    return to + count;
}

// Unless a shader says otherwise, a driver may assume that no number is NaN or infinite: NVIDIA's
// turns `x < 0 ? 0 : x` into a maximum that drops NaN. Only a device that has the mode may be asked
// for it, so it is put into the SPIR-V here, which spares a second build of every shader.
static VkResult create_module(const ig_vk_context *context, ig_shader shader,
                              VkShaderModule *module) {
    enum {
        HEADER_WORDS = 5,
        OP_ENTRY_POINT = 15,
        OP_EXECUTION_MODE = 16,
        OP_CAPABILITY = 17,
        PRESERVE_MODE = 4461, // SignedZeroInfNanPreserve
        PRESERVE_CAPABILITY = 4466,
    };
    const uint32_t *code = shaders[shader].code;
    size_t count = *shaders[shader].bytes / 4;
    VkShaderModuleCreateInfo info = {VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                     .codeSize = 4 * count, .pCode = code};
    if (!context->adapter.can_keep_nan)
        return context->vk->CreateShaderModule(context->device, &info, NULL, module);

    // An instruction's first word holds its length and its opcode.
    size_t entry = HEADER_WORDS;
    while ((code[entry] & 0xffff) != OP_ENTRY_POINT)
        entry += code[entry] >> 16;
    size_t modes = entry + (code[entry] >> 16);
    const uint32_t capability[] = {2 << 16 | OP_CAPABILITY, PRESERVE_CAPABILITY};
    const uint32_t mode[] = {4 << 16 | OP_EXECUTION_MODE, code[entry + 2], PRESERVE_MODE, 32};
    info.codeSize += sizeof capability + sizeof mode;
    uint32_t *patched = ig_allocate(info.codeSize, 1);
    if (!patched)
        return VK_ERROR_OUT_OF_HOST_MEMORY;
    uint32_t *end = append(patched, code, HEADER_WORDS);
    end = append(end, capability, IG_COUNT(capability));
    end = append(end, code + HEADER_WORDS, modes - HEADER_WORDS);
    end = append(end, mode, IG_COUNT(mode));
    append(end, code + modes, count - modes);
    info.pCode = patched;
    VkResult result = context->vk->CreateShaderModule(context->device, &info, NULL, module);
    free(patched);
    return result;
}

typedef struct compilation {
    const ig_vk_context *context;
    ig_vk_pipeline *pipelines;
    VkResult *results;
} compilation;

static void compile_one(void *user, size_t index, int thread) {
    (void)thread;
    const compilation *job = user;
    const ig_vk_context *context = job->context;
    VkShaderModule module = VK_NULL_HANDLE;
    job->results[index] = create_module(context, job->pipelines[index].variant.shader, &module);
    if (job->results[index] != VK_SUCCESS)
        return;
    job->results[index] = specialise(context, module, &job->pipelines[index]);
    context->vk->DestroyShaderModule(context->device, module, NULL);
}

static ingot_status compile_all(compilation *job, size_t count) {
    double start = ig_seconds();
    ig_pool *pool;
    IG_TRY(ig_pool_new((int)IG_MIN((size_t)job->context->threads, count), &pool));
    ig_pool_run(pool, count, compile_one, job);
    ig_pool_free(pool);
    for (size_t i = 0; i < count; i++) {
        ingot_status status = ig_vk_check(job->results[i], "compiling it");
        if (status != INGOT_OK)
            return ig_fail_in(status, "shader %s", shaders[job->pipelines[i].variant.shader].name);
    }
    ig_log(INGOT_LOG_DEBUG, "vulkan compiled %zu pipelines in %.3f s", count, ig_seconds() - start);
    return ig_vk_check_validation();
}

ingot_status ig_vk_compile_pipelines(ig_vk_context *context) {
    size_t first = context->pipelines.count;
    while (first > 0 && !context->pipelines.items[first - 1].handle)
        first--;
    size_t count = context->pipelines.count - first;
    if (count == 0)
        return INGOT_OK;
    compilation job = {context, context->pipelines.items + first,
                       ig_allocate(count, sizeof(VkResult))};
    ingot_status status = job.results ? compile_all(&job, count) : INGOT_ERROR_MEMORY;
    free(job.results);
    if (status != INGOT_OK) {
        for (size_t i = 0; i < count; i++)
            context->vk->DestroyPipeline(context->device, job.pipelines[i].handle, NULL);
        context->pipelines.count = first;
    }
    return status;
}
