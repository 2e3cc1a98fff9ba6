// A program with a WebGPU device of its own, as a game has, runs a plan on its own buffers and in
// its own command buffer.
#include "embedded.h"

#include <stdio.h>
#include <wgpu.h>

static void take_device(WGPURequestDeviceStatus status, WGPUDevice device, WGPUStringView message,
                        void *result, void *unused) {
    (void)unused;
    if (status != WGPURequestDeviceStatus_Success)
        die("no WebGPU device: %.*s", (int)message.length, message.data);
    *(WGPUDevice *)result = device;
}

static void take_adapter(WGPURequestAdapterStatus status, WGPUAdapter adapter,
                         WGPUStringView message, void *result, void *unused) {
    (void)unused;
    if (status != WGPURequestAdapterStatus_Success)
        die("no WebGPU adapter: %.*s", (int)message.length, message.data);
    *(WGPUAdapter *)result = adapter;
}

static void on_mapped(WGPUMapAsyncStatus status, WGPUStringView message, void *unused, void *too) {
    (void)unused, (void)too;
    if (status != WGPUMapAsyncStatus_Success)
        die("cannot map: %.*s", (int)message.length, message.data);
}

static WGPUBuffer new_buffer(WGPUDevice gpu, WGPUBufferUsage usage) {
    return wgpuDeviceCreateBuffer(
        gpu,
        &(WGPUBufferDescriptor){.usage = usage | WGPUBufferUsage_CopyDst, .size = FRAME_BYTES});
}

int main(void) {
    const WGPUCallbackMode mode = WGPUCallbackMode_AllowSpontaneous;
    WGPUInstanceExtras apis = {{.sType = (WGPUSType)WGPUSType_InstanceExtras},
                               WGPUInstanceBackend_Primary};
    WGPUInstance instance = wgpuCreateInstance(&(WGPUInstanceDescriptor){&apis.chain});
    WGPUAdapter adapter = NULL;
    WGPUDevice gpu = NULL;
    wgpuInstanceRequestAdapter(
        instance, NULL, (WGPURequestAdapterCallbackInfo){NULL, mode, take_adapter, &adapter});
    wgpuAdapterRequestDevice(adapter, NULL,
                             (WGPURequestDeviceCallbackInfo){NULL, mode, take_device, &gpu});
    WGPUQueue queue = wgpuDeviceGetQueue(gpu);
    WGPUBuffer picture = new_buffer(gpu, WGPUBufferUsage_Storage | WGPUBufferUsage_CopySrc);
    WGPUBuffer edges = new_buffer(gpu, WGPUBufferUsage_Storage | WGPUBufferUsage_CopySrc);
    WGPUBuffer screen = new_buffer(gpu, WGPUBufferUsage_MapRead);

    ingot_device *device;
    check(ingot_device_adopt(&(ingot_device_desc){"webgpu"},
                             &(ingot_device_handles){.adapter = adapter, .device = gpu}, &device));
    ingot_plan *plan = plan_edges(device, (uintptr_t)picture, (uintptr_t)edges);

    int right = 0;
    for (int frame = 0; frame < FRAMES; frame++) {
        static float pixels[SIDE * SIDE];
        draw_frame(pixels, frame);
        wgpuQueueWriteBuffer(queue, picture, 0, pixels, FRAME_BYTES);

        WGPUCommandEncoder encoder = wgpuDeviceCreateCommandEncoder(gpu, NULL);
        check(ingot_plan_record(plan, encoder));
        wgpuCommandEncoderCopyBufferToBuffer(encoder, edges, 0, screen, 0, FRAME_BYTES);
        WGPUCommandBuffer commands = wgpuCommandEncoderFinish(encoder, NULL);
        wgpuQueueSubmit(queue, 1, &commands);
        wgpuCommandBufferRelease(commands);
        wgpuCommandEncoderRelease(encoder);

        wgpuBufferMapAsync(screen, WGPUMapMode_Read, 0, FRAME_BYTES,
                           (WGPUBufferMapCallbackInfo){NULL, mode, on_mapped});
        wgpuDevicePoll(gpu, true, NULL);
        right += are_its_edges(wgpuBufferGetConstMappedRange(screen, 0, FRAME_BYTES), frame);
        wgpuBufferUnmap(screen);
    }

    ingot_plan_free(plan);
    ingot_device_close(device);
    wgpuBufferRelease(screen);
    wgpuBufferRelease(edges);
    wgpuBufferRelease(picture);
    wgpuQueueRelease(queue);
    wgpuDeviceRelease(gpu);
    wgpuAdapterRelease(adapter);
    wgpuInstanceRelease(instance);
    printf("frames right %d of %d\n", right, FRAMES);
    return right != FRAMES;
}
