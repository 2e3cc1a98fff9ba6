// Opening and closing a device, with just the features that were chosen.
#include "device/vulkan/context.h"

#include "base/system.h"

#include <stdlib.h>

#define PHYSICAL(name) VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##name

// All that vkCreateDevice is pointed to.
typedef struct request {
    VkDeviceCreateInfo info;
    const char *extensions[8];
    VkPhysicalDeviceVulkan11Features core11;
    VkPhysicalDeviceVulkan12Features core12;
    VkPhysicalDeviceSubgroupSizeControlFeatures subgroups;
#ifdef IG_VK_MATRIX_F16
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices;
#endif
#ifdef IG_VK_MATRIX_BF16
    VkPhysicalDeviceShaderBfloat16FeaturesKHR bf16;
#endif
#ifdef IG_VK_MATRIX_NV2
    VkPhysicalDeviceCooperativeMatrix2FeaturesNV matrix2;
    VkPhysicalDeviceMaintenance4Features maintenance4;
#endif
} request;

// Either may be NULL.
static void ask_for(request *wanted, const char *extension, void *features) {
    if (extension)
        wanted->extensions[wanted->info.enabledExtensionCount++] = extension;
    if (features)
        ig_vk_chain(&wanted->info, features);
}

static void ask_for_matrices(request *wanted, const ig_sh_features *features) {
    if (!features->matrix_f16.m && !features->matrix_bf16.m)
        return;
    wanted->core12.shaderFloat16 = wanted->core12.vulkanMemoryModel = true;
#ifdef IG_VK_MATRIX_F16
    wanted->matrices = (VkPhysicalDeviceCooperativeMatrixFeaturesKHR){
        PHYSICAL(COOPERATIVE_MATRIX_FEATURES_KHR), .cooperativeMatrix = true};
    ask_for(wanted, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME, &wanted->matrices);
#endif
#ifdef IG_VK_MATRIX_BF16
    wanted->bf16 = (VkPhysicalDeviceShaderBfloat16FeaturesKHR){
        PHYSICAL(SHADER_BFLOAT16_FEATURES_KHR), .shaderBFloat16Type = true,
        .shaderBFloat16CooperativeMatrix = true};
    if (features->matrix_bf16.m)
        ask_for(wanted, VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME, &wanted->bf16);
#endif
#ifdef IG_VK_MATRIX_NV2
    wanted->matrix2 = (VkPhysicalDeviceCooperativeMatrix2FeaturesNV){
        PHYSICAL(COOPERATIVE_MATRIX_2_FEATURES_NV), .cooperativeMatrixReductions = true,
        .cooperativeMatrixConversions = true};
    // Its shaders are SPIR-V 1.6, whose way of specialising a group's size needs this.
    wanted->maintenance4 = (VkPhysicalDeviceMaintenance4Features){PHYSICAL(MAINTENANCE_4_FEATURES),
                                                                  .maintenance4 = true};
    if (features->matrix_conversions) {
        ask_for(wanted, VK_NV_COOPERATIVE_MATRIX_2_EXTENSION_NAME, &wanted->matrix2);
        ask_for(wanted, NULL, &wanted->maintenance4);
    }
#endif
}

static ingot_status create_device(ig_vk_context *context) {
    const ig_vk_adapter *adapter = &context->adapter;
    const float priorities[] = {0.5F, 0.5F};
    const VkStructureType type = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO;
    VkDeviceQueueCreateInfo queues[] = {
        {type, NULL, 0, adapter->queue_family, 1, priorities},
        {type, NULL, 0, adapter->copy_family, adapter->copy_queues, priorities},
    };
    request wanted = {
        .info = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                 .queueCreateInfoCount = adapter->copy_queues ? 2 : 1, .pQueueCreateInfos = queues,
                 .ppEnabledExtensionNames = wanted.extensions},
        .core11 = {PHYSICAL(VULKAN_1_1_FEATURES), .storageBuffer16BitAccess = true},
        .core12 = {PHYSICAL(VULKAN_1_2_FEATURES), .bufferDeviceAddress = true,
                   .timelineSemaphore = true},
        .subgroups = {PHYSICAL(SUBGROUP_SIZE_CONTROL_FEATURES),
                      .subgroupSizeControl = adapter->pins_subgroups, .computeFullSubgroups = true},
    };
    ask_for(&wanted, NULL, &wanted.core11);
    ask_for(&wanted, NULL, &wanted.core12);
    if (adapter->features.subgroup_size)
        ask_for(&wanted, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME, &wanted.subgroups);
    if (adapter->has_budget)
        ask_for(&wanted, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME, NULL);
    if (adapter->has_portability_subset)
        ask_for(&wanted, "VK_KHR_portability_subset", NULL);
    ask_for_matrices(&wanted, &adapter->features);
    VkDevice device = VK_NULL_HANDLE;
    IG_TRY(ig_vk_check(context->vk->CreateDevice(adapter->handle, &wanted.info, NULL, &device),
                       "opening the device"));
    context->device = device;
    return INGOT_OK;
}

// Without a queue, it first makes the device.
static ingot_status equip(ig_vk_context *context, VkQueue queue, const ingot_device_desc *desc) {
    context->threads = desc->threads ? desc->threads : ig_core_count();
    context->base.features = &context->adapter.features;
    const ig_vk_api *vk = context->vk = context->adapter.vk;
    if (!queue) {
        IG_TRY(create_device(context));
        vk->GetDeviceQueue(context->device, context->adapter.queue_family, 0, &queue);
    }
    VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                    .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                    .queueFamilyIndex = context->adapter.queue_family};
    IG_TRY(ig_vk_check(vk->CreateCommandPool(context->device, &pool, NULL, &context->commands),
                       "making a command pool"));
    VkPushConstantRange pushed = {VK_SHADER_STAGE_COMPUTE_BIT, 0, 8 + IG_SH_PUSHED_BYTES};
    VkPipelineLayoutCreateInfo layout = {VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                         .pushConstantRangeCount = 1,
                                         .pPushConstantRanges = &pushed};
    IG_TRY(ig_vk_check(vk->CreatePipelineLayout(context->device, &layout, NULL, &context->layout),
                       "making a pipeline layout"));
    IG_TRY(ig_vk_queue_start(context, queue));
    return ig_vk_check_validation();
}

ingot_status ig_vk_open(int adapter, const ingot_device_desc *desc, ingot_device **device) {
    ig_vk_adapter adapters[IG_MAX_ADAPTERS];
    int count;
    IG_TRY(ig_vk_find_adapters(adapters, &count));
    if (adapter >= count)
        return ig_fail(INGOT_ERROR_NOT_FOUND, "it has gone since it was listed");
    ig_vk_context *context = ig_allocate(1, sizeof *context);
    if (!context)
        return INGOT_ERROR_MEMORY;
    *device = &context->base;
    context->adapter = adapters[adapter];
    return equip(context, VK_NULL_HANDLE, desc);
}

ingot_status ig_vk_adopt(const ingot_device_handles *handles, const ingot_device_desc *desc,
                         ingot_device **device) {
    if (!handles->instance || !handles->adapter || !handles->device || !handles->queue)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "it needs a VkInstance, a VkPhysicalDevice, a VkDevice and a VkQueue");
    ig_vk_context *context = ig_allocate(1, sizeof *context);
    if (!context)
        return INGOT_ERROR_MEMORY;
    *device = &context->base;
    context->adapter = (ig_vk_adapter){&context->adopted, handles->adapter};
    IG_TRY(ig_vk_load_for(handles->instance, &context->adopted));
    IG_TRY(ig_vk_describe_adopted(&context->adapter, handles->queue_family));
    context->base.info = context->adapter.info;
    context->device = handles->device;
    return equip(context, handles->queue, desc);
}

void ig_vk_close(ingot_device *device) {
    ig_vk_context *context = (ig_vk_context *)device;
    const ig_vk_api *vk = context->vk;
    if (context->device) {
        ig_vk_queue_stop(context);
        ig_vk_close_lanes(context);
        for (size_t i = 0; i < context->pipelines.count; i++)
            vk->DestroyPipeline(context->device, context->pipelines.items[i].handle, NULL);
        vk->DestroyPipelineLayout(context->device, context->layout, NULL);
        vk->DestroyCommandPool(context->device, context->commands, NULL);
        if (!context->adopted.instance)
            vk->DestroyDevice(context->device, NULL);
    }
    free(context->pipelines.items);
    free(context);
}
