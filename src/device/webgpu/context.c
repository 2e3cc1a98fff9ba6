// Opening and closing a device, and turning its errors into ours.
#include "device/webgpu/context.h"

#include "base/system.h"

#include <stdlib.h>
#include <string.h>

// ---- Errors

typedef struct caught {
    WGPUErrorType type;
    char message[IG_MESSAGE_SIZE];
} caught;

// wgpu-native calls back before the call that asks returns, here and in take_device.
static void take_error(WGPUPopErrorScopeStatus status, WGPUErrorType type, WGPUStringView message,
                       void *user, void *unused) {
    (void)unused;
    caught *error = user;
    if (status == WGPUPopErrorScopeStatus_Success && type != WGPUErrorType_NoError) {
        error->type = type;
        ig_wg_copy_text(error->message, sizeof error->message, message);
    }
}

void ig_wg_watch(ig_wg_context *context) {
    ig_wg.DevicePushErrorScope(context->device, WGPUErrorFilter_OutOfMemory);
    ig_wg.DevicePushErrorScope(context->device, WGPUErrorFilter_Validation);
}

ingot_status ig_wg_check_alive(const ig_wg_context *context) {
    if (context->lost)
        return ig_fail(INGOT_ERROR_DEVICE, "the device was lost: its driver was reset, or it was "
                                           "removed; open it again, or resume from a checkpoint");
    return INGOT_OK;
}

ingot_status ig_wg_check(ig_wg_context *context, const char *doing) {
    caught error;
    error.type = WGPUErrorType_NoError;
    WGPUPopErrorScopeCallbackInfo info = {NULL, WGPUCallbackMode_AllowSpontaneous, take_error,
                                          &error};
    ig_wg.DevicePopErrorScope(context->device, info);
    ig_wg.DevicePopErrorScope(context->device, info);
    IG_TRY(ig_wg_check_alive(context));
    if (error.type == WGPUErrorType_OutOfMemory)
        return ig_fail(INGOT_ERROR_MEMORY,
                       "out of GPU memory while %s; use a smaller batch or model", doing);
    if (error.type != WGPUErrorType_NoError)
        return ig_fail(INGOT_ERROR_DEVICE, "WebGPU refused %s: %s", doing, error.message);
    return INGOT_OK;
}

static void on_loss(const WGPUDevice *device, WGPUDeviceLostReason reason, WGPUStringView message,
                    void *user, void *unused) {
    (void)device, (void)reason, (void)message, (void)unused;
    ((ig_wg_context *)user)->lost = true;
}

// Ours are all caught, so this is of a program that uses the device's handles.
static void on_stray_error(const WGPUDevice *device, WGPUErrorType type, WGPUStringView message,
                           void *user, void *unused) {
    (void)device, (void)type, (void)user, (void)unused;
    char text[IG_MESSAGE_SIZE];
    ig_wg_copy_text(text, sizeof text, message);
    ig_log(INGOT_LOG_WARNING, "webgpu: %s", text);
}

// ---- Opening

static void take_device(WGPURequestDeviceStatus status, WGPUDevice device, WGPUStringView message,
                        void *user, void *reason) {
    if (status == WGPURequestDeviceStatus_Success)
        ((ig_wg_context *)user)->device = device;
    ig_wg_copy_text(reason, IG_MESSAGE_SIZE, message);
}

static ingot_status request_device(ig_wg_context *context, int adapter) {
    WGPULimits limits;
    IG_TRY(ig_wg_find_adapter(adapter, &context->adapter));
    IG_TRY(ig_wg_choose_limits(context->adapter, &limits));
    const WGPUFeatureName timestamps = WGPUFeatureName_TimestampQuery;
    WGPUDeviceDescriptor desc = {
        .label = ig_wg_text("ingot"),
        .requiredFeatureCount = ig_wg.AdapterHasFeature(context->adapter, timestamps) ? 1 : 0,
        .requiredFeatures = &timestamps,
        .requiredLimits = &limits,
        .deviceLostCallbackInfo = {NULL, WGPUCallbackMode_AllowSpontaneous, on_loss, context},
        .uncapturedErrorCallbackInfo = {NULL, on_stray_error},
    };
    char reason[IG_MESSAGE_SIZE] = "";
    ig_wg.AdapterRequestDevice(context->adapter, &desc,
                               (WGPURequestDeviceCallbackInfo){NULL,
                                                               WGPUCallbackMode_AllowSpontaneous,
                                                               take_device, context, reason});
    return context->device ? INGOT_OK : ig_fail(INGOT_ERROR_DEVICE, "%s", reason);
}

static ingot_status make_layouts(ig_wg_context *context) {
    WGPUBindGroupLayoutEntry entries[1 + IG_WG_MAX_BINDINGS];
    for (uint32_t i = 0; i <= IG_WG_MAX_BINDINGS; i++)
        entries[i] = (WGPUBindGroupLayoutEntry){.binding = i,
                                                .visibility = WGPUShaderStage_Compute,
                                                .buffer.type = i ? WGPUBufferBindingType_Storage
                                                                 : WGPUBufferBindingType_Uniform};
    ig_wg_watch(context);
    for (size_t i = 0; i < IG_WG_MAX_BINDINGS; i++) {
        context->group_layouts[i] = ig_wg.DeviceCreateBindGroupLayout(
            context->device,
            &(WGPUBindGroupLayoutDescriptor){.entryCount = i + 2, .entries = entries});
        context->layouts[i] = ig_wg.DeviceCreatePipelineLayout(
            context->device,
            &(WGPUPipelineLayoutDescriptor){.bindGroupLayoutCount = 1,
                                            .bindGroupLayouts = &context->group_layouts[i]});
    }
    return ig_wg_check(context, "the layouts of up to 8 storage buffers");
}

// Takes the context over.
static ingot_status start(ig_wg_context *context, ingot_status status,
                          const ingot_device_desc *desc, ingot_device **device) {
    if (status == INGOT_OK) {
        WGPULimits limits = {0};
        ig_wg.DeviceGetLimits(context->device, &limits);
        ig_wg_describe(context->adapter, &limits, context);
        context->threads = desc->threads ? desc->threads : ig_core_count();
        status = make_layouts(context);
    }
    if (status == INGOT_OK)
        status = ig_wg_queue_start(context);
    if (status == INGOT_OK)
        *device = &context->base;
    else
        ig_wg_close(&context->base);
    return status;
}

ingot_status ig_wg_open(int adapter, const ingot_device_desc *desc, ingot_device **device) {
    ig_wg_context *context = ig_allocate(1, sizeof *context);
    return context ? start(context, request_device(context, adapter), desc, device)
                   : INGOT_ERROR_MEMORY;
}

ingot_status ig_wg_adopt(const ingot_device_handles *handles, const ingot_device_desc *desc,
                         ingot_device **device) {
    if (!handles->adapter || !handles->device)
        return ig_fail(INGOT_ERROR_ARGUMENT, "it needs a WGPUAdapter and its WGPUDevice");
    IG_TRY(ig_wg_load());
    ig_wg_context *context = ig_allocate(1, sizeof *context);
    if (!context)
        return INGOT_ERROR_MEMORY;
    ig_wg.AdapterAddRef(context->adapter = handles->adapter);
    ig_wg.DeviceAddRef(context->device = handles->device);
    return start(context, INGOT_OK, desc, device);
}

void ig_wg_close(ingot_device *device) {
    ig_wg_context *context = (ig_wg_context *)device;
    ig_wg_queue_stop(context);
    for (size_t i = 0; i < context->pipelines.count; i++)
        if (context->pipelines.items[i].handle)
            ig_wg.ComputePipelineRelease(context->pipelines.items[i].handle);
    for (size_t i = 0; i < IG_WG_MAX_BINDINGS && context->layouts[i]; i++) {
        ig_wg.PipelineLayoutRelease(context->layouts[i]);
        ig_wg.BindGroupLayoutRelease(context->group_layouts[i]);
    }
    // Releasing a device waits for it, which aborts if it is lost.
    if (context->device && !context->lost)
        ig_wg.DeviceRelease(context->device);
    if (context->adapter)
        ig_wg.AdapterRelease(context->adapter);
    free(context->pipelines.items);
    free(context);
}
