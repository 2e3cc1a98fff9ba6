// The weights of a model folder: model.safetensors, or the shards that an index lists.
#ifndef IG_FORMATS_WEIGHTS_H
#define IG_FORMATS_WEIGHTS_H

#include "formats/folder.h"
#include "formats/quantized.h"

typedef struct ig_weights ig_weights;

// Downloads, maps and checks every file. `stem` is "model", or "adapter_model" for PEFT. As in
// transformers, a single file wins over an index, and the index decides which shard holds what.
// The folder may be closed afterwards.
ingot_status ig_weights_open(ig_folder *folder, const char *stem, ig_weights **weights);
void ig_weights_close(ig_weights *weights);

// These four change how the tensors appear, and so end the life of any that was found before.
// Gives each name that starts with `from` the start `to`, unless it has been renamed already.
ingot_status ig_weights_rename(ig_weights *weights, const char *from, const char *to);
// Adds the tensors of the file at `path`, with `prefix` before their names.
ingot_status ig_weights_attach(ig_weights *weights, const char *path, const char *prefix);
void ig_weights_hide(ig_weights *weights, bool (*hides)(const void *user, const char *name),
                     const void *user);
// Has each quantized matrix appear as it expands, and hides its scales. It has data only from
// ig_weights_get to ig_weights_release.
ingot_status ig_weights_decode(ig_weights *weights, const ig_quantization *how);
// NULL unless the tensor is such a matrix.
const ig_quantized *ig_weights_quantized(const ig_weights *weights, const char *name);
// As ig_weights_get, but expands nothing.
ingot_status ig_weights_check(const ig_weights *weights, const char *name, const ingot_shape *shape,
                              const ig_stored_tensor **tensor);

// As in safetensors.h.
const ig_stored_tensor *ig_weights_at(const ig_weights *weights, size_t index);
const ig_stored_tensor *ig_weights_find(const ig_weights *weights, const char *name);
ingot_status ig_weights_get(const ig_weights *weights, const char *name, const ingot_shape *shape,
                            const ig_stored_tensor **tensor);
void ig_weights_release(const ig_weights *weights, const ig_stored_tensor *tensor);
// That of the first file.
const char *ig_weights_metadata(const ig_weights *weights, const char *key);

#define IG_SHARD_BYTES UINT64_C(5000000000)

// Writes into the folder at `path`, creating it: one file, or shards of at most `shard_bytes` and
// an index. The folder must hold no earlier save; see base/replace.h.
ingot_status ig_weights_save(const char *path, const char *stem, const ig_tensor_source *source,
                             uint64_t shard_bytes);
// Whether a save under `stem` might write a file of this name.
bool ig_is_weights_file(const char *name, const char *stem);

#endif
