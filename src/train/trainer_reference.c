// An objective's reference: what the model made of each example before the first step. It is
// computed once and kept with the run, so that no second model is held. docs/guide/formats.md has
// the file's form.
#include "train/trainer.h"

#include "base/random.h"
#include "base/system.h"
#include "formats/run_file.h"
#include "train/ranks.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define VERSION_KEY "reference_version"
#define VERSION "1"

enum { PARTS = 2, PROGRESS_SECONDS = 30 };

// The reference of the training data, or of the held-out data.
typedef struct part {
    ig_batches *batches;
    ig_runner *runner;
    int64_t steps; // that see examples for the first time
    ingot_shape shape;
    ig_text name; // tells what it is the reference of, so that no other is ever taken for it
} part;

// Gives how many there are.
static size_t list_parts(ingot_trainer *trainer, part parts[PARTS]) {
    if (!ig_objective_of(trainer->data)->has_reference)
        return 0;
    parts[0] = (part){&trainer->training, trainer->job.training};
    parts[1] = (part){&trainer->evaluation, trainer->job.evaluation};
    size_t count = trainer->settings.eval_data ? 2 : 1;
    for (part *own = parts; own < parts + count; own++) {
        const ig_batches *batches = own->batches;
        const ingot_dataset_info *data = ingot_dataset_get_info(batches->data);
        own->steps = IG_MIN(batches->steps, ig_batches_per_epoch(batches));
        own->shape =
            INGOT_SHAPE((int64_t)data->examples, (int64_t)ig_runner_example_width(own->runner));
        // A run that is shorter than an epoch has the reference of only the examples that it takes.
        bool some = own->steps < ig_batches_per_epoch(batches);
        uint64_t order[] = {(uint64_t)own->steps, batches->batch_size, batches->shuffle,
                            batches->seed};
        own->name =
            ig_text_of("%s/%016" PRIx64 "/%016" PRIx64, own == parts ? "training" : "held_out",
                       trainer->model->fingerprint,
                       some ? ig_hash(data->fingerprint, order, sizeof order) : data->fingerprint);
    }
    return count;
}

static size_t bytes_of(const part *own) {
    return (size_t)ingot_shape_count(own->shape) * sizeof(float);
}

// A file that is missing, damaged or of another version only costs the time to compute it again.
static ingot_status recall(const ingot_trainer *trainer, const part *own, bool *found) {
    char *path = ig_path_join(trainer->out, IG_RUN_REFERENCE);
    ig_safetensors *file = NULL;
    ingot_status status = path ? ig_safetensors_open(path, &file) : INGOT_ERROR_MEMORY;
    const char *version = status ? NULL : ig_safetensors_metadata(file, VERSION_KEY);
    const ig_stored_tensor *stored;
    *found = version && !strcmp(version, VERSION) &&
             !ig_safetensors_get(file, own->name.text, &own->shape, &stored) &&
             stored->dtype == INGOT_F32;
    if (*found)
        memcpy(own->batches->reference, stored->data, bytes_of(own));
    ig_safetensors_close(file);
    free(path);
    return status == INGOT_ERROR_MEMORY ? status : INGOT_OK;
}

// The run's own batches and kernels give the reference, so the first step's margins are exactly 0.
static ingot_status compute(const part *own, const char *what) {
    double told = ig_seconds();
    ig_log(INGOT_LOG_INFO, "computing the reference for the %s", what);
    for (int64_t step = 0; step < own->steps; step++) {
        IG_TRY(ig_runner_pool(own->runner, step, own->batches->reference));
        if (ig_seconds() - told < PROGRESS_SECONDS)
            continue;
        told = ig_seconds();
        ig_log(INGOT_LOG_INFO, "the reference is %" PRId64 "%% done",
               100 * (step + 1) / own->steps);
    }
    return INGOT_OK;
}

// Where the examples are not known beforehand, the plans read a copy of the trained weights
// instead.
static ingot_status copy_start(ingot_trainer *trainer, const ig_weight *weight) {
    ingot_cluster *cluster = trainer->settings.cluster;
    ingot_params *params = trainer->model->params;
    ig_text name = ig_text_of(IG_START_PREFIX "%s", weight->name);
    if (!ingot_params_find(params, name.text))
        return INGOT_OK;
    bool reads = ingot_cluster_get_info(cluster)->rank == 0;
    float *values = NULL;
    ingot_status status = ig_ranks_attend(
        cluster, params, reads ? ig_read_parameter(params, weight->name, &values) : INGOT_OK);
    ig_stored_tensor tensor = {name.text, INGOT_F32, weight->desc.shape, values};
    if (!status)
        status = ig_ranks_write(cluster, params, name.text, INGOT_SLOT_VALUE, tensor.shape,
                                reads ? &tensor : NULL);
    free(values);
    return status;
}

ingot_status ig_trainer_find_reference(ingot_trainer *trainer) {
    IG_EACH_WEIGHT(weight, &trainer->model->manifest)
        IG_TRY(copy_start(trainer, weight));
    ingot_cluster *cluster = trainer->settings.cluster;
    part parts[PARTS];
    for (size_t i = 0, count = list_parts(trainer, parts); i < count; i++) {
        float *values = parts[i].batches->reference = ig_allocate(bytes_of(&parts[i]), 1);
        bool found = false;
        ingot_status status = values ? INGOT_OK : INGOT_ERROR_MEMORY;
        if (!status && trainer->folder && trainer->recalled.resumed)
            status = recall(trainer, &parts[i], &found);
        IG_TRY(ingot_cluster_agree(cluster, status));
        IG_TRY(ig_ranks_decide(cluster, false, &found));
        IG_TRY(found ? ingot_cluster_broadcast(cluster, values, bytes_of(&parts[i]))
                     : compute(&parts[i], i ? "held-out data" : "training data"));
    }
    return INGOT_OK;
}

ingot_status ig_trainer_save_reference(ingot_trainer *trainer) {
    part parts[PARTS];
    ig_stored_tensor tensors[PARTS];
    size_t count = list_parts(trainer, parts);
    for (size_t i = 0; i < count; i++)
        tensors[i] = (ig_stored_tensor){parts[i].name.text, INGOT_F32, parts[i].shape,
                                        parts[i].batches->reference};
    char *path = ig_path_join(trainer->out, IG_RUN_REFERENCE);
    const char *const metadata[] = {VERSION_KEY, VERSION, NULL};
    ingot_status status = path ? INGOT_OK : INGOT_ERROR_MEMORY;
    if (!status && count > 0)
        status =
            ig_safetensors_write(path, &(ig_tensor_source){tensors, count, .metadata = metadata});
    else if (!status && ig_is_file(path)) // that of a run which this one replaces
        status = ig_remove(path);
    free(path);
    return status;
}
