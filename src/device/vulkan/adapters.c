#include "device/vulkan/adapters.h"

#include "base/memory.h"
#include "base/sizes.h"
#include "base/system.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PHYSICAL(name) VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##name

// One device, while it is being asked.
typedef struct survey {
    const ig_vk_api *vk;
    VkPhysicalDevice handle;
    ig_vk_adapter *adapter;
    ig_sh_report report;
    uint32_t version;
    VkExtensionProperties *extensions;
    uint32_t extension_count;
} survey;

void ig_vk_chain(void *head, void *link) {
    // By bytes, since the structs' types differ.
    const size_t next = offsetof(VkBaseOutStructure, pNext);
    memcpy((char *)link + next, (char *)head + next, sizeof(void *));
    memcpy((char *)head + next, &link, sizeof link);
}

static bool offers(const survey *device, const char *extension) {
    return ig_vk_has_extension(device->extensions, device->extension_count, extension);
}

static void get_properties(const survey *device, void *properties) {
    VkPhysicalDeviceProperties2 head = {PHYSICAL(PROPERTIES_2), properties};
    device->vk->GetPhysicalDeviceProperties2(device->handle, &head);
}

static void get_features(const survey *device, void *features) {
    VkPhysicalDeviceFeatures2 head = {PHYSICAL(FEATURES_2), features};
    device->vk->GetPhysicalDeviceFeatures2(device->handle, &head);
}

static void survey_basics(survey *device) {
    VkPhysicalDeviceProperties properties;
    device->vk->GetPhysicalDeviceProperties(device->handle, &properties);
    const VkPhysicalDeviceLimits *limits = &properties.limits;
    device->version = properties.apiVersion;
    device->report = (ig_sh_report){
        .vendor = properties.vendorID,
        .discrete = properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU,
        .software = properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU,
        .vulkan12 = properties.apiVersion >= VK_API_VERSION_1_2,
        .max_groups = limits->maxComputeWorkGroupCount[0],
        .max_lanes =
            IG_MIN(limits->maxComputeWorkGroupInvocations, limits->maxComputeWorkGroupSize[0]),
        .shared_bytes = limits->maxComputeSharedMemorySize,
    };
    ingot_device_info *info = &device->adapter->info;
    snprintf(info->name, sizeof info->name, "%s", properties.deviceName);
    info->software = device->report.software;
    info->host_memory =
        info->software || properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
    device->adapter->tick_seconds = limits->timestampPeriod * 1e-9;
}

static void survey_core(survey *device) {
    ig_sh_report *report = &device->report;
    ig_vk_adapter *adapter = device->adapter;
    VkPhysicalDeviceVulkan11Features features11 = {PHYSICAL(VULKAN_1_1_FEATURES)};
    VkPhysicalDeviceVulkan12Features features12 = {PHYSICAL(VULKAN_1_2_FEATURES), &features11};
    get_features(device, &features12);
    report->addresses = features12.bufferDeviceAddress;
    report->storage16 = features11.storageBuffer16BitAccess;
    report->timelines = features12.timelineSemaphore;
    adapter->has_float16 = features12.shaderFloat16;
    adapter->has_memory_model = features12.vulkanMemoryModel;
    adapter->has_budget = offers(device, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
    adapter->has_portability_subset = offers(device, "VK_KHR_portability_subset");

    VkPhysicalDeviceVulkan13Properties has13 = {PHYSICAL(VULKAN_1_3_PROPERTIES)};
    VkPhysicalDeviceVulkan12Properties has12 = {PHYSICAL(VULKAN_1_2_PROPERTIES)};
    VkPhysicalDeviceVulkan11Properties has11 = {PHYSICAL(VULKAN_1_1_PROPERTIES), &has12};
    if (device->version >= VK_API_VERSION_1_3)
        ig_vk_chain(&has11, &has13);
    get_properties(device, &has11);
    report->max_allocation = has11.maxMemoryAllocationSize;
    report->max_buffer = has13.maxBufferSize;
    report->fast_mixed_dot = has13.integerDotProduct4x8BitPackedMixedSignednessAccelerated;
    adapter->can_keep_nan = has12.shaderSignedZeroInfNanPreserveFloat32;
    report->mesa = strstr(has12.driverInfo, "Mesa") != NULL;
    memcpy(adapter->info.uuid, has11.deviceUUID, VK_UUID_SIZE);
    snprintf(adapter->info.driver, sizeof adapter->info.driver, "%s %s", has12.driverName,
             has12.driverInfo);
}

static void survey_subgroups(survey *device) {
    if (!offers(device, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME))
        return;
    VkPhysicalDeviceSubgroupSizeControlFeatures control = {
        PHYSICAL(SUBGROUP_SIZE_CONTROL_FEATURES)};
    VkPhysicalDeviceSubgroupProperties subgroups = {PHYSICAL(SUBGROUP_PROPERTIES)};
    VkPhysicalDeviceSubgroupSizeControlProperties sizes = {
        PHYSICAL(SUBGROUP_SIZE_CONTROL_PROPERTIES), &subgroups};
    get_features(device, &control);
    get_properties(device, &sizes);
    const VkSubgroupFeatureFlags needed =
        VK_SUBGROUP_FEATURE_ARITHMETIC_BIT | VK_SUBGROUP_FEATURE_SHUFFLE_BIT;
    bool pins = control.subgroupSizeControl &&
                (sizes.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT);
    if ((subgroups.supportedOperations & needed) != needed || !control.computeFullSubgroups ||
        (!pins && sizes.minSubgroupSize != sizes.maxSubgroupSize))
        return;
    device->adapter->pins_subgroups = pins;
    device->report.min_subgroup = sizes.minSubgroupSize;
    device->report.max_subgroup = sizes.maxSubgroupSize;
    device->report.max_subgroups_in_group = pins ? sizes.maxComputeWorkgroupSubgroups : 1024;
}

static void survey_cores(survey *device) {
    if (offers(device, VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME)) {
        VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia = {
            PHYSICAL(SHADER_SM_BUILTINS_PROPERTIES_NV)};
        get_properties(device, &nvidia);
        device->report.cores = nvidia.shaderSMCount;
    } else if (offers(device, VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME)) {
        VkPhysicalDeviceShaderCoreProperties2AMD amd = {PHYSICAL(SHADER_CORE_PROPERTIES_2_AMD)};
        get_properties(device, &amd);
        device->report.cores = amd.activeComputeUnitCount;
    }
}

#ifdef IG_VK_MATRIX_F16
// Where shapes with operands of `type` belong; NULL if this build has no use for them.
static ig_sh_shapes *shapes_of_type(survey *device, VkComponentTypeKHR type) {
#ifdef IG_VK_MATRIX_BF16
    if (type == VK_COMPONENT_TYPE_BFLOAT16_KHR && device->report.offers_bf16) {
        VkPhysicalDeviceShaderBfloat16FeaturesKHR bf16 = {PHYSICAL(SHADER_BFLOAT16_FEATURES_KHR)};
        get_features(device, &bf16);
        return bf16.shaderBFloat16CooperativeMatrix ? &device->report.shapes_bf16 : NULL;
    }
#endif
    return type == VK_COMPONENT_TYPE_FLOAT16_KHR ? &device->report.shapes_f16 : NULL;
}

static void survey_shapes(survey *device) {
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR features = {
        PHYSICAL(COOPERATIVE_MATRIX_FEATURES_KHR)};
    get_features(device, &features);
    PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR list =
        (PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR)device->vk->GetInstanceProcAddr(
            device->vk->instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
    VkCooperativeMatrixPropertiesKHR found[128];
    uint32_t count = IG_COUNT(found);
    for (uint32_t i = 0; i < count; i++)
        found[i] =
            (VkCooperativeMatrixPropertiesKHR){VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR};
    if (!features.cooperativeMatrix || !list || list(device->handle, &count, found) < 0)
        return;
    for (const VkCooperativeMatrixPropertiesKHR *one = found; one < found + count; one++) {
        ig_sh_shapes *shapes = shapes_of_type(device, one->AType);
        if (shapes && shapes->count < IG_SH_MAX_SHAPES && one->BType == one->AType &&
            one->CType == VK_COMPONENT_TYPE_FLOAT32_KHR && one->ResultType == one->CType &&
            one->scope == VK_SCOPE_SUBGROUP_KHR && !one->saturatingAccumulation)
            shapes->items[shapes->count++] =
                (ig_sh_matrix_shape){one->MSize, one->NSize, one->KSize};
    }
}
#endif

#ifdef IG_VK_MATRIX_NV2
static void survey_matrix2(survey *device) {
    if (device->version < VK_API_VERSION_1_3 ||
        !offers(device, VK_NV_COOPERATIVE_MATRIX_2_EXTENSION_NAME))
        return;
    VkPhysicalDeviceCooperativeMatrix2FeaturesNV has = {PHYSICAL(COOPERATIVE_MATRIX_2_FEATURES_NV)};
    get_features(device, &has);
    device->report.matrix_conversions =
        has.cooperativeMatrixReductions && has.cooperativeMatrixConversions;
}
#endif

static void survey_matrices(survey *device) {
    ig_sh_report *report = &device->report;
    report->offers_matrices = offers(device, "VK_KHR_cooperative_matrix") &&
                              device->adapter->has_float16 && device->adapter->has_memory_model;
    if (!report->offers_matrices)
        return;
    report->offers_bf16 = offers(device, "VK_KHR_shader_bfloat16");
    report->offers_fp8 = offers(device, "VK_EXT_shader_float8");
#ifdef IG_VK_MATRIX_F16
    report->built_f16 = true;
    survey_shapes(device);
#endif
#ifdef IG_VK_MATRIX_BF16
    report->built_bf16 = true;
#endif
#ifdef IG_VK_MATRIX_NV2
    survey_matrix2(device);
#endif
}

static void survey_memory(survey *device) {
    ig_vk_heaps *heaps = &device->adapter->heaps;
    device->vk->GetPhysicalDeviceMemoryProperties(device->handle, &heaps->memory);
    heaps->host_memory = device->adapter->info.host_memory;
    if (offers(device, VK_EXT_PCI_BUS_INFO_EXTENSION_NAME)) {
        VkPhysicalDevicePCIBusInfoPropertiesEXT pci = {PHYSICAL(PCI_BUS_INFO_PROPERTIES_EXT)};
        get_properties(device, &pci);
        snprintf(heaps->pci_address, sizeof heaps->pci_address, "%04x:%02x:%02x.%x", pci.pciDomain,
                 pci.pciBus, pci.pciDevice, pci.pciFunction);
    }
    ig_vk_choose_heaps(heaps, ig_host_memory_bytes(), &device->report);
}

// Prefers a queue without graphics, which leaves the desktop responsive.
static ingot_status survey_queues(survey *device) {
    VkQueueFamilyProperties families[16];
    uint32_t count = IG_COUNT(families);
    device->vk->GetPhysicalDeviceQueueFamilyProperties(device->handle, &count, families);
    int best = 0;
    for (uint32_t i = 0; i < count; i++) {
        int score = 1 + !(families[i].queueFlags & VK_QUEUE_GRAPHICS_BIT) +
                    2 * (families[i].timestampValidBits > 0);
        if ((families[i].queueFlags & VK_QUEUE_COMPUTE_BIT) && score > best) {
            best = score;
            device->adapter->queue_family = i;
            device->adapter->timestamp_bits = families[i].timestampValidBits;
        }
        VkQueueFlags work = families[i].queueFlags & ~(VkQueueFlags)VK_QUEUE_SPARSE_BINDING_BIT;
        if (work == VK_QUEUE_TRANSFER_BIT && !device->adapter->heaps.host_memory) {
            device->adapter->copy_family = i;
            device->adapter->copy_queues = IG_MIN(families[i].queueCount, 2U);
        }
    }
    return best ? INGOT_OK : ig_fail(INGOT_ERROR_UNSUPPORTED, "it has no queue for computing");
}

static ingot_status survey_extended(survey *device) {
    PFN_vkEnumerateDeviceExtensionProperties list = device->vk->EnumerateDeviceExtensionProperties;
    const char *doing = "listing extensions";
    IG_TRY(ig_vk_check(list(device->handle, NULL, &device->extension_count, NULL), doing));
    device->extensions = ig_allocate(device->extension_count, sizeof *device->extensions);
    if (!device->extensions)
        return INGOT_ERROR_MEMORY;
    IG_TRY(ig_vk_check(list(device->handle, NULL, &device->extension_count, device->extensions),
                       doing));
    survey_core(device);
    survey_subgroups(device);
    survey_cores(device);
    survey_matrices(device);
    survey_memory(device);
    return survey_queues(device);
}

static ingot_status describe(const ig_sh_switches *switches, ig_vk_adapter *adapter) {
    survey device = {adapter->vk, adapter->handle, adapter};
    survey_basics(&device);
    ingot_status status = device.report.vulkan12 ? survey_extended(&device) : INGOT_OK;
    free(device.extensions);
    if (status == INGOT_OK)
        status = ig_sh_choose_features(&device.report, switches, &adapter->features);
    ingot_device_info *info = &adapter->info;
    if (status != INGOT_OK)
        return ig_fail_in(status, "%s", info->name);
    info->memory_bytes = adapter->features.memory_bytes;
    info->max_buffer_bytes = adapter->features.max_buffer_bytes;
    info->matrix_bf16 = adapter->features.matrix_bf16.m != 0;
    info->matrix_f16 = adapter->features.matrix_f16.m != 0;
    snprintf(info->note, sizeof info->note, "%s", adapter->features.note);
    adapter->rank =
        8 * !info->software + 4 * device.report.discrete + info->matrix_bf16 + info->matrix_f16;
    return INGOT_OK;
}

ingot_status ig_vk_describe_adopted(ig_vk_adapter *adapter, int queue_family) {
    IG_TRY(describe(&(ig_sh_switches){.no_matrix = true, .no_subgroups = true}, adapter));
    VkQueueFamilyProperties families[16];
    uint32_t count = IG_COUNT(families);
    adapter->vk->GetPhysicalDeviceQueueFamilyProperties(adapter->handle, &count, families);
    if ((uint32_t)queue_family >= count ||
        !(families[queue_family].queueFlags & VK_QUEUE_COMPUTE_BIT))
        return ig_fail(INGOT_ERROR_ARGUMENT, "queue family %d cannot compute", queue_family);
    adapter->queue_family = (uint32_t)queue_family;
    adapter->copy_queues = 0;
    adapter->timestamp_bits = families[queue_family].timestampValidBits;
    return INGOT_OK;
}

static bool is_better(const ig_vk_adapter *a, const ig_vk_adapter *b) {
    // In whole GiB, so that twins keep the driver's order.
    return a->rank != b->rank ? a->rank > b->rank
                              : a->info.memory_bytes >> 30 > b->info.memory_bytes >> 30;
}

// One GPU may show under two drivers: the better stays.
static void insert(ig_vk_adapter *adapters, int *count, const ig_vk_adapter *adapter) {
    int place = 0;
    while (place < *count &&
           (memcmp(adapters[place].info.uuid, adapter->info.uuid, VK_UUID_SIZE) != 0 ||
            strcmp(adapters[place].info.driver, adapter->info.driver) == 0))
        place++;
    if (place < *count && !is_better(adapter, &adapters[place]))
        return;
    *count += place == *count;
    for (; place > 0 && is_better(adapter, &adapters[place - 1]); place--)
        adapters[place] = adapters[place - 1];
    adapters[place] = *adapter;
}

ingot_status ig_vk_find_adapters(ig_vk_adapter adapters[IG_MAX_ADAPTERS], int *count) {
    *count = 0;
    ig_sh_switches switches;
    const ig_vk_api *vk;
    IG_TRY(ig_vk_parse_switches(getenv("INGOT_VULKAN"), &switches));
    IG_TRY(ig_vk_load(&switches, &vk));
    VkPhysicalDevice handles[IG_MAX_ADAPTERS];
    uint32_t found = IG_MAX_ADAPTERS;
    if (vk->EnumeratePhysicalDevices(vk->instance, &found, handles) < 0 || found == 0)
        return ig_fail(INGOT_ERROR_NOT_FOUND, "no driver found a device; install your GPU's Vulkan "
                                              "driver, and check that you may use the GPU");
    ingot_status status = INGOT_OK;
    for (uint32_t i = 0; i < found; i++) {
        ig_vk_adapter adapter = {vk, handles[i]};
        status = describe(&switches, &adapter);
        if (status == INGOT_OK)
            insert(adapters, count, &adapter);
        else
            ig_log(INGOT_LOG_INFO, "vulkan passes over %s", ingot_error_message());
    }
    return *count ? INGOT_OK : status;
}
