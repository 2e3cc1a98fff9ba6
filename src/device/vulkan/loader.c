#include "device/vulkan/loader.h"

#include "base/memory.h"
#include "base/sizes.h"
#include "base/system.h"
#include "base/thread.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define INSTALL_A_DRIVER                                                                           \
    "install your GPU's Vulkan driver (on Debian and Ubuntu: libvulkan1, with "                    \
    "mesa-vulkan-drivers or NVIDIA's)"

static ig_mutex load_lock = IG_MUTEX_INIT;
static ig_vk_api loaded;

static ig_mutex validation_lock = IG_MUTEX_INIT;
static char first_validation_error[IG_MESSAGE_SIZE];

ingot_status ig_vk_check(VkResult result, const char *doing) {
    switch (result) {
    case VK_SUCCESS:
    case VK_INCOMPLETE:
        return INGOT_OK;
    case VK_ERROR_OUT_OF_HOST_MEMORY:
        return ig_fail(INGOT_ERROR_MEMORY, "out of host memory while %s", doing);
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
    case VK_ERROR_TOO_MANY_OBJECTS:
        return ig_fail(INGOT_ERROR_MEMORY,
                       "out of device memory while %s; use a smaller batch or model, or close "
                       "other programs that use the GPU",
                       doing);
    case VK_ERROR_DEVICE_LOST:
        return ig_fail(INGOT_ERROR_DEVICE,
                       "the GPU was lost while %s: it was reset or removed, or its driver failed; "
                       "see the system's log, then close the device and open it again",
                       doing);
    case VK_ERROR_INCOMPATIBLE_DRIVER:
        return ig_fail(INGOT_ERROR_NOT_FOUND, "no driver was found; " INSTALL_A_DRIVER);
    case VK_ERROR_LAYER_NOT_PRESENT:
        return ig_fail(INGOT_ERROR_NOT_FOUND,
                       "INGOT_VULKAN asks to validate, but Vulkan's validation layers were not "
                       "found; install them, or name their folder in VK_ADD_LAYER_PATH");
    default:
        return ig_fail(INGOT_ERROR_DEVICE, "the Vulkan driver failed with error %d while %s",
                       (int)result, doing);
    }
}

ingot_status ig_vk_check_validation(void) {
    ingot_status status = INGOT_OK;
    ig_lock(&validation_lock);
    if (first_validation_error[0])
        status = ig_fail(INGOT_ERROR_DEVICE, "Vulkan validation: %s", first_validation_error);
    ig_unlock(&validation_lock);
    return status;
}

static VKAPI_ATTR VkBool32 VKAPI_CALL on_validation_error(
    VkDebugUtilsMessageSeverityFlagBitsEXT severity, VkDebugUtilsMessageTypeFlagsEXT types,
    const VkDebugUtilsMessengerCallbackDataEXT *data, void *user) {
    (void)severity, (void)types, (void)user;
    ig_log(INGOT_LOG_WARNING, "Vulkan validation: %s", data->pMessage);
    ig_lock(&validation_lock);
    if (!first_validation_error[0])
        snprintf(first_validation_error, sizeof first_validation_error, "%s", data->pMessage);
    ig_unlock(&validation_lock);
    return VK_FALSE;
}

bool ig_vk_has_extension(const VkExtensionProperties *extensions, uint32_t count,
                         const char *name) {
    for (uint32_t i = 0; i < count; i++)
        if (strcmp(extensions[i].extensionName, name) == 0)
            return true;
    return false;
}

#define FIND(api, name) ((PFN_vk##name)(api)->GetInstanceProcAddr((api)->instance, "vk" #name))

static bool loader_offers(const ig_vk_api *api, const char *name) {
    uint32_t count = 0;
    FIND(api, EnumerateInstanceExtensionProperties)(NULL, &count, NULL);
    VkExtensionProperties *extensions = ig_allocate(count, sizeof *extensions);
    bool offered = extensions &&
                   FIND(api, EnumerateInstanceExtensionProperties)(NULL, &count, extensions) >= 0 &&
                   ig_vk_has_extension(extensions, count, name);
    free(extensions);
    return offered;
}

static ingot_status create_instance(const ig_sh_switches *switches, ig_vk_api *api) {
    const char *extensions[3];
    VkApplicationInfo application = {VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "Ingot",
                                     .apiVersion = VK_API_VERSION_1_3};
    VkInstanceCreateInfo info = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                 .pApplicationInfo = &application,
                                 .ppEnabledExtensionNames = extensions};
    // MoltenVK's devices are hidden without this.
    if (loader_offers(api, VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME)) {
        extensions[info.enabledExtensionCount++] = VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME;
        info.flags = VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR;
    }
    if (switches->validate || switches->labels)
        extensions[info.enabledExtensionCount++] = VK_EXT_DEBUG_UTILS_EXTENSION_NAME;

    const char *layer = "VK_LAYER_KHRONOS_validation";
    VkValidationFeatureEnableEXT hazards =
        VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT;
    VkValidationFeaturesEXT checks = {VK_STRUCTURE_TYPE_VALIDATION_FEATURES_EXT,
                                      .enabledValidationFeatureCount = 1,
                                      .pEnabledValidationFeatures = &hazards};
    if (switches->validate) {
        extensions[info.enabledExtensionCount++] = VK_EXT_VALIDATION_FEATURES_EXTENSION_NAME;
        info.enabledLayerCount = 1;
        info.ppEnabledLayerNames = &layer;
        info.pNext = &checks;
    }
    VkInstance instance = VK_NULL_HANDLE;
    IG_TRY(ig_vk_check(FIND(api, CreateInstance)(&info, NULL, &instance), "starting"));
    api->instance = instance;
    return INGOT_OK;
}

static ingot_status watch_validation(const ig_vk_api *api) {
    static VkDebugUtilsMessengerEXT messenger;
    VkDebugUtilsMessengerCreateInfoEXT info = {
        VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
        .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
        .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
        .pfnUserCallback = on_validation_error};
    return ig_vk_check(
        FIND(api, CreateDebugUtilsMessengerEXT)(api->instance, &info, NULL, &messenger),
        "starting validation");
}

static ingot_status open_loader(ig_vk_api *api) {
    static const char *const names[] = {"libvulkan.so.1",    "libvulkan.so", "libvulkan.1.dylib",
                                        "libMoltenVK.dylib", "vulkan-1.dll", NULL};
    void *library = ig_library_open(names);
    if (!library ||
        !ig_library_function(library, "vkGetInstanceProcAddr", &api->GetInstanceProcAddr))
        return ig_fail(INGOT_ERROR_NOT_FOUND, "%s was not found; " INSTALL_A_DRIVER, names[0]);
    return INGOT_OK;
}

static bool find_functions(ig_vk_api *api) {
    bool complete = true;
#define LOAD(name)                                                                                 \
    api->name = FIND(api, name);                                                                   \
    complete &= api->name != NULL;
    IG_VK_FUNCTIONS(LOAD)
#undef LOAD
    return complete;
}

ingot_status ig_vk_load_for(VkInstance instance, ig_vk_api *api) {
    IG_TRY(open_loader(api));
    api->instance = instance;
    return find_functions(api)
               ? INGOT_OK
               : ig_fail(INGOT_ERROR_UNSUPPORTED, "the instance is older than Vulkan 1.2");
}

static ingot_status load(const ig_sh_switches *switches, ig_vk_api *api) {
    IG_TRY(open_loader(api));
    IG_TRY(create_instance(switches, api));
    if (!find_functions(api)) {
        FIND(api, DestroyInstance)(api->instance, NULL);
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "the Vulkan loader is older than 1.2; update it");
    }
    if (switches->validate || switches->labels) {
        api->CmdBeginDebugUtilsLabelEXT = FIND(api, CmdBeginDebugUtilsLabelEXT);
        api->CmdEndDebugUtilsLabelEXT = FIND(api, CmdEndDebugUtilsLabelEXT);
        api->SetDebugUtilsObjectNameEXT = FIND(api, SetDebugUtilsObjectNameEXT);
    }
    return switches->validate ? watch_validation(api) : INGOT_OK;
}

ingot_status ig_vk_load(const ig_sh_switches *switches, const ig_vk_api **api) {
    ig_lock(&load_lock);
    ingot_status status = loaded.instance ? INGOT_OK : load(switches, &loaded);
    if (status != INGOT_OK)
        loaded = (ig_vk_api){0};
    ig_unlock(&load_lock);
    *api = &loaded;
    return status;
}
