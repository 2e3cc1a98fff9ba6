// Listing adapters, and deciding what to use of one.
#include "device/webgpu/context.h"

#include "base/sizes.h"
#include "base/system.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// WebGPU does not tell how much memory a GPU has.
static const uint64_t assumed_bytes = UINT64_C(4) << 30;

static ingot_status read_switch(bool *defaults_only) {
    const char *text = ig_environment("INGOT_WEBGPU");
    *defaults_only = text != NULL;
    if (text && strcmp(text, "default-limits") != 0)
        return ig_fail(INGOT_ERROR_ARGUMENT, "INGOT_WEBGPU: \"%s\" is unknown; use default-limits",
                       text);
    return INGOT_OK;
}

ingot_status ig_wg_choose_limits(WGPUAdapter adapter, WGPULimits *limits) {
    bool defaults_only;
    IG_TRY(read_switch(&defaults_only));
    WGPULimits most = {0};
    ig_wg.AdapterGetLimits(adapter, &most);
    memset(limits, 0xff, sizeof *limits); // every limit undefined, which asks for its default
    limits->nextInChain = NULL;
#define RAISE(field, usual) limits->field = defaults_only ? IG_MIN(most.field, usual) : most.field
    RAISE(maxBufferSize, 256U << 20);
    RAISE(maxStorageBufferBindingSize, 128U << 20);
    RAISE(maxComputeWorkgroupStorageSize, 16384U);
    RAISE(maxComputeInvocationsPerWorkgroup, 256U);
    RAISE(maxComputeWorkgroupSizeX, 256U);
    RAISE(maxComputeWorkgroupsPerDimension, 65535U);
#undef RAISE
    return INGOT_OK;
}

static const char *api_name(WGPUBackendType type) {
    return type == WGPUBackendType_Vulkan  ? "Vulkan"
           : type == WGPUBackendType_Metal ? "Metal"
           : type == WGPUBackendType_D3D12 ? "Direct3D 12"
                                           : "another API";
}

static void choose_features(const WGPUAdapterInfo *about, const WGPULimits *limits,
                            ig_wg_context *context) {
    ingot_device_info *info = &context->base.info;
    ig_sh_report report = {
        .vendor = about->vendorID,
        .discrete = !info->host_memory,
        .software = info->software,
        .mesa = true, // for all that is known, so that nothing is assumed of the vendor's driver
        .max_groups = limits->maxComputeWorkgroupsPerDimension,
        .max_lanes =
            IG_MIN(limits->maxComputeInvocationsPerWorkgroup, limits->maxComputeWorkgroupSizeX),
        .shared_bytes = limits->maxComputeWorkgroupStorageSize,
        .max_allocation = limits->maxBufferSize,
        .max_buffer = limits->maxStorageBufferBindingSize,
        .heap_bytes = info->memory_bytes,
        // Nor does it tell this. Too many cost a small GPU less than too few cost a large one.
        .cores = info->host_memory ? 0 : 128,
    };
    ig_sh_plain_features(&report, &(ig_sh_switches){0}, &context->features);
    info->max_buffer_bytes = context->features.max_buffer_bytes;
    context->unrolls = !info->software;
    bool defaults_only = false;
    read_switch(&defaults_only);
    context->stores_words = !defaults_only && (about->backendType == WGPUBackendType_Vulkan ||
                                               about->backendType == WGPUBackendType_D3D12);
}

void ig_wg_describe(WGPUAdapter adapter, const WGPULimits *limits, ig_wg_context *context) {
    ingot_device_info *info = &context->base.info;
    WGPUAdapterInfo about = {0};
    ig_wg.AdapterGetInfo(adapter, &about);
    char driver[96];
    ig_wg_copy_text(info->name, sizeof info->name, about.device);
    ig_wg_copy_text(driver, sizeof driver, about.description);
    snprintf(info->driver, sizeof info->driver, "%s%s%s", api_name(about.backendType),
             *driver ? ", " : "", driver);
    info->software = about.adapterType == WGPUAdapterType_CPU;
    info->host_memory = info->software || about.adapterType == WGPUAdapterType_IntegratedGPU;
    info->memory_bytes = info->host_memory ? ig_host_memory_bytes() : assumed_bytes;
    if (!info->host_memory)
        snprintf(info->note, sizeof info->note,
                 "WebGPU does not tell a GPU's memory, so %s is assumed; give a budget for more",
                 ig_bytes_text(assumed_bytes).text);
    choose_features(&about, limits, context);
    ig_wg.AdapterInfoFreeMembers(about);
}

static int rank_of(WGPUAdapter adapter) {
    WGPUAdapterInfo about = {0};
    ig_wg.AdapterGetInfo(adapter, &about);
    WGPUAdapterType type = about.adapterType;
    ig_wg.AdapterInfoFreeMembers(about);
    return type == WGPUAdapterType_DiscreteGPU ? 0 : type == WGPUAdapterType_CPU ? 2 : 1;
}

// Best first. The caller releases them.
static ingot_status find_adapters(WGPUAdapter *found, int *count) {
    enum { RANKS = 3 };
    *count = 0;
    IG_TRY(ig_wg_load());
    size_t total = ig_wg.InstanceEnumerateAdapters(ig_wg.instance, NULL, NULL);
    WGPUAdapter *all = ig_allocate(total + IG_MAX_ADAPTERS, sizeof(WGPUAdapter)); // more may come
    if (!all)
        return INGOT_ERROR_MEMORY;
    total = ig_wg.InstanceEnumerateAdapters(ig_wg.instance, NULL, all);
    for (int rank = 0; rank < RANKS; rank++)
        for (size_t i = 0; i < total && *count < IG_MAX_ADAPTERS; i++)
            if (rank_of(all[i]) == rank)
                ig_wg.AdapterAddRef(found[(*count)++] = all[i]);
    for (size_t i = 0; i < total; i++)
        ig_wg.AdapterRelease(all[i]);
    free(all);
    if (*count == 0)
        return ig_fail(INGOT_ERROR_NOT_FOUND,
                       "wgpu-native finds no GPU; install its Vulkan, Metal or Direct3D 12 driver");
    return INGOT_OK;
}

ingot_status ig_wg_list(ingot_device_info *infos, int *count) {
    WGPUAdapter adapters[IG_MAX_ADAPTERS];
    ingot_status status = find_adapters(adapters, count);
    for (int i = 0; i < *count; i++) {
        WGPULimits limits;
        ig_wg_context described = {0};
        if (status == INGOT_OK)
            status = ig_wg_choose_limits(adapters[i], &limits);
        if (status == INGOT_OK)
            ig_wg_describe(adapters[i], &limits, &described);
        infos[i] = described.base.info;
        ig_wg.AdapterRelease(adapters[i]);
    }
    return status;
}

ingot_status ig_wg_find_adapter(int number, WGPUAdapter *adapter) {
    WGPUAdapter adapters[IG_MAX_ADAPTERS];
    int count;
    IG_TRY(find_adapters(adapters, &count));
    for (int i = 0; i < count; i++)
        if (i != number)
            ig_wg.AdapterRelease(adapters[i]);
    if (number >= count)
        return ig_fail(INGOT_ERROR_NOT_FOUND, "it has gone since it was listed");
    *adapter = adapters[number];
    return INGOT_OK;
}
