// The Vulkan back end's table. docs/internals/vulkan.md tells how its parts fit together.
#include "device/vulkan/context.h"

#include "device/vulkan/verdict.h"

static ingot_status list(ingot_device_info *infos, int *count) {
    ig_vk_adapter adapters[IG_MAX_ADAPTERS];
    IG_TRY(ig_vk_find_adapters(adapters, count));
    for (int i = 0; i < *count; i++) {
        infos[i] = adapters[i].info;
        ig_vk_recall_verdict(&adapters[i].features, &infos[i]);
    }
    return INGOT_OK;
}

static void vet(ingot_device *device, const ingot_device_desc *desc) {
    ig_sh_features *features = &((ig_vk_context *)device)->adapter.features;
    ig_log(INGOT_LOG_DEBUG, "vulkan has %s", ig_sh_describe_features(features).text);
    ig_vk_vet_matrices(device, features, desc->recheck);
}

const ig_backend ig_vulkan_backend = {
    .name = "vulkan",
    .list = list,
    .open = ig_vk_open,
    .vet = vet,
    .adopt = ig_vk_adopt,
    .close = ig_vk_close,
    .free_bytes = ig_vk_free_bytes,
    .buffer_new = ig_vk_buffer_new,
    .host_buffer_new = ig_vk_host_buffer_new,
    .buffer_adopt = ig_vk_buffer_adopt,
    .buffer_free = ig_vk_buffer_free,
    .buffer_label = ig_vk_buffer_label,
    .buffer_handles = ig_vk_buffer_handles,
    .handles = ig_vk_handles,
    .write = ig_vk_write,
    .read = ig_vk_read,
    .copy = ig_vk_copy,
    .transfers = &ig_vk_transfers,
    .takes_one_turn = ig_sh_takes_one_turn,
    .matrix_side = ig_sh_matrix_side,
    .choose = ig_sh_choose,
    .program_new = ig_vk_program_new,
    .program_free = ig_vk_program_free,
    .submit = ig_vk_submit,
    .record = ig_vk_record,
    .profile = ig_vk_profile,
    .mark = ig_vk_mark,
    .wait = ig_vk_wait,
};
