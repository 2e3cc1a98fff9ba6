// The one writer and reader of an optimizer's state: a safetensors file with a tensor SLOT/NAME for
// each slot of each trained parameter, and the counters in a JSON object in its metadata.
// ingot_optimizer_save and the trainer's checkpoints are two formats of it.
#ifndef IG_FORMATS_OPTIMIZER_STATE_H
#define IG_FORMATS_OPTIMIZER_STATE_H

#include "base/memory.h"
#include "formats/json.h"
#include "formats/safetensors.h"
#include "ingot/optimizer.h"

#include <math.h>

// The tensors of a file of training state, where each parameter NAME has several: PART/NAME.

// It owns their names, and any data. Among a run's best weights, one without data is in the
// snapshot of a store whose weights are sharded.
typedef IG_ARRAY(ig_stored_tensor) ig_state_tensors;

// `prefix`, such as "PART/", goes before the name.
ingot_status ig_state_tensors_add(ig_state_tensors *tensors, const char *prefix, const char *name,
                                  ingot_dtype dtype, ingot_shape shape);
void ig_state_tensors_free(ig_state_tensors *tensors);
// NULL if there is none, or `tensors` is NULL.
const ig_stored_tensor *ig_state_tensors_find(const ig_state_tensors *tensors, const char *name);

// Copies one of the best weights.
ingot_status ig_state_tensor_read(ingot_params *params, const ig_stored_tensor *tensor,
                                  float *values);

// The NAME of such a tensor.
const char *ig_parameter_of(const ig_stored_tensor *tensor);

#define IG_VALUE_PREFIX "value/"

typedef struct ig_state_format {
    const char *key;                  // of the JSON object
    int version;                      // the latest
    const char *steps_key, *norm_key; // in that object, of `steps` and `gradient_norm`
    const char *refusal;              // the message for a file that is something else
    // Each parameter has value/NAME. Otherwise it has steps/NAME, its own count of updates.
    bool with_values;
} ig_state_format;

// Where a tensor of the file comes from and goes to: `host` if that is set, else a slot.
typedef struct ig_state_place {
    ingot_slot slot;
    bool steps; // the parameter's count of updates, in place of a slot
    void *host;
} ig_state_place;

typedef struct ig_state_file {
    const ig_state_format *format;
    ingot_optimizer *optimizer;
    const char *path;
    void *user;
    ig_state_tensors tensors;
    IG_ARRAY(ig_state_place) places; // one for each tensor
    // Once it is open:
    ig_safetensors *stored;
    json_t *json;
    ingot_optimizer_state counters;
} ig_state_file;

// Lists the optimizer's tensors, calls `use`, which goes on with the functions below, and cleans
// up.
ingot_status ig_state_use(const ig_state_format *format, ingot_optimizer *optimizer,
                          const char *path, ingot_status (*use)(ig_state_file *file), void *user);
// Adds the caller's own tensors, whose data is on the host, with `prefix` before their names.
ingot_status ig_state_add(ig_state_file *file, const char *prefix, const ig_state_tensors *own);

// The members of `before` and `after` go around the counters. It frees both, and takes NULL for
// memory that ran out.
ingot_status ig_state_write(ig_state_file *file, json_t *before, json_t *after);

// Reads the JSON object, and checks its version and counters.
ingot_status ig_state_open(ig_state_file *file);
// Checks every tensor before it changes anything; a mismatch is INGOT_ERROR_FORMAT.
ingot_status ig_state_restore(ig_state_file *file);

// JSON has no NaN, so null stands for any number that is not finite.
static inline json_t *ig_pack_number(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}
static inline double ig_unpack_number(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

#endif
