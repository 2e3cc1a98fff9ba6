// A job's budgets of device and host memory, and loading its model within them.
#include "train/job.h"

#include "base/sizes.h"
#include "base/system.h"
#include "store/params.h"

#include <string.h>

static uint64_t less(uint64_t a, uint64_t b) {
    return a - IG_MIN(a, b);
}

// A dry run may be for a larger machine than this one; a real run cannot use more than there is.
static uint64_t budget_of(uint64_t asked, uint64_t available, int sharers, bool trusted) {
    if (!asked)
        return available / (uint64_t)IG_MAX(sharers, 1) / 10 * 9;
    return trusted ? asked : IG_MIN(asked, available);
}

static void set_budgets(const ig_job_desc *desc, bool dry_run, ig_fit *fit) {
    const ingot_model *model = desc->model;
    const ingot_cluster_info *cluster =
        ingot_cluster_get_info(desc->training ? desc->training->cluster : NULL);
    const ingot_device_info *device = ingot_device_get_info(ingot_params_device(model->params));
    ingot_device_memory memory = ingot_device_get_memory(ingot_params_device(model->params));
    uint64_t copy =
        desc->copies_weights ? (uint64_t)model->info.trained_parameters * sizeof(float) : 0;
    uint64_t available =
        less(memory.free_bytes + model->loaded_bytes, device->host_memory ? copy : 0);
    // WebGPU does not tell how much memory a GPU has, so the user's figure is the better one.
    bool guessed = !strcmp(device->backend, "webgpu") && !device->host_memory;
    fit->budget = budget_of(fit->budget, available, cluster->device_ranks, dry_run || guessed);
    fit->host_budget =
        budget_of(fit->host_budget, less(ig_host_free_bytes() + memory.host_bytes, copy),
                  cluster->local_ranks, dry_run);
}

static ingot_status open_weights(const ig_job_desc *desc) {
    IG_TRY(ig_model_open_weights(desc->model));
    return desc->used_ids ? ig_model_train_unlearned(desc->model, desc->used_ids) : INGOT_OK;
}

ingot_status ig_job_fit(const ig_job_desc *desc, bool dry_run, ig_fit *fit) {
    ingot_model *model = desc->model;
    set_budgets(desc, dry_run, fit);
    // Weights that are here already tell their own type. A dry run manages without any.
    if (model->folder && !ig_folder_is_hub(model->folder)) {
        ingot_status status = open_weights(desc);
        if (status && !dry_run)
            return status;
    }
    return ig_job_settle(desc, dry_run, fit);
}

// The model's count of what it holds on the device follows whatever moves.
static ingot_status offload(ingot_model *model, ingot_offloaded level) {
    ingot_device *device = ingot_params_device(model->params);
    uint64_t before = ingot_device_get_memory(device).allocated_bytes;
    ingot_status status = ingot_private_params_offload(model->params, level);
    model->loaded_bytes =
        less(model->loaded_bytes + ingot_device_get_memory(device).allocated_bytes, before);
    return status;
}

ingot_status ig_job_load(const ig_job_desc *desc, ig_fit asked, ig_fit *fit) {
    ingot_model *model = desc->model;
    asked.budget = fit->budget;
    asked.host_budget = fit->host_budget;
    const ingot_model_info assumed = model->info;
    IG_TRY(open_weights(desc));
    if (model->info.stored_dtype != assumed.stored_dtype ||
        model->info.parameters != assumed.parameters) {
        *fit = asked;
        IG_TRY(ig_job_settle(desc, false, fit));
    }
    IG_TRY(offload(model, fit->savings.offloaded));
    return ingot_model_load(model, NULL);
}
