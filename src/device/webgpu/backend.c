// The WebGPU back end's table. docs/webgpu.md tells how its parts fit together.
#include "device/webgpu/context.h"

static ingot_buffer_handles buffer_handles(const ig_buffer *buffer) {
    return (ingot_buffer_handles){(uintptr_t)((const ig_wg_buffer *)buffer)->handle};
}

static ingot_device_handles handles(ingot_device *device) {
    const ig_wg_context *context = (ig_wg_context *)device;
    return (ingot_device_handles){NULL, context->adapter, context->device,
                                  ig_wg_queue_handle(context)};
}

static bool takes_one_turn(const ingot_device *device, ig_grid grid) {
    return ig_sh_takes_one_turn(&((const ig_wg_context *)device)->features, grid);
}

const ig_backend ig_webgpu_backend = {
    .name = "webgpu",
    .list = ig_wg_list,
    .open = ig_wg_open,
    .adopt = ig_wg_adopt,
    .close = ig_wg_close,
    .free_bytes = ig_wg_free_bytes,
    .buffer_new = ig_wg_buffer_new,
    .buffer_adopt = ig_wg_buffer_adopt,
    .buffer_free = ig_wg_buffer_free,
    .buffer_handles = buffer_handles,
    .handles = handles,
    .write = ig_wg_write,
    .read = ig_wg_read,
    .copy = ig_wg_copy,
    .takes_one_turn = takes_one_turn,
    .choose = ig_wg_choose,
    .program_new = ig_wg_program_new,
    .program_free = ig_wg_program_free,
    .submit = ig_wg_submit,
    .record = ig_wg_record,
    .profile = ig_wg_profile,
    .mark = ig_wg_mark,
    .wait = ig_wg_wait,
};
