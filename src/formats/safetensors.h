// Safetensors files: a length, a JSON header, then the tensors' bytes.
#ifndef IG_FORMATS_SAFETENSORS_H
#define IG_FORMATS_SAFETENSORS_H

#include "ingot/core.h"

typedef struct ig_stored_tensor {
    const char *name;
    ingot_dtype dtype;
    ingot_shape shape;
    // When read: the elements in the file, at any alignment. NULL if Ingot has no such type or
    // rank, and then only `name` holds. When written: the elements, or NULL to have them fetched.
    const void *data;
} ig_stored_tensor;

// 0 if the shape or type is not valid.
uint64_t ig_stored_bytes(const ig_stored_tensor *tensor);

typedef struct ig_safetensors ig_safetensors;

// Maps the file and checks its whole header. Threads may then share it.
ingot_status ig_safetensors_open(const char *path, ig_safetensors **file);
// The same for a file's bytes, which must outlive it.
#define IG_SAFETENSORS_IN_MEMORY "the file in memory" // what messages call it
ingot_status ig_safetensors_open_memory(const void *data, size_t bytes, ig_safetensors **file);
void ig_safetensors_close(ig_safetensors *file);

// The file owns what these give.

// In the order of their names; NULL past the last.
const ig_stored_tensor *ig_safetensors_at(const ig_safetensors *file, size_t index);
// NULL if there is none.
const ig_stored_tensor *ig_safetensors_find(const ig_safetensors *file, const char *name);
// Like find, but fails, naming file and tensor, if it is missing, of a type that Ingot lacks, or
// not of `*shape`. `shape` may be NULL.
ingot_status ig_safetensors_get(const ig_safetensors *file, const char *name,
                                const ingot_shape *shape, const ig_stored_tensor **tensor);
// A tensor's bytes, of any type. `type` is as the header spells it, or NULL if there is no tensor.
typedef struct ig_raw_tensor {
    const char *type;
    ingot_shape shape;
    const void *data;
    uint64_t bytes;
} ig_raw_tensor;
ig_raw_tensor ig_safetensors_raw(const ig_safetensors *file, const char *name);
// NULL if there is none.
const char *ig_safetensors_metadata(const ig_safetensors *file, const char *key);

// Frees the host memory that reading `tensor` took, so that loading needs no more than the largest.
void ig_safetensors_release(const ig_safetensors *file, const ig_stored_tensor *tensor);

// What to write. Tensors are fetched one at a time, so no more than the largest is ever held.
typedef struct ig_tensor_source {
    const ig_stored_tensor *tensors;
    size_t count;
    // Fills `data` with the elements of tensors[index], in its dtype. Called in any order.
    ingot_status (*fetch)(void *user, size_t index, void *data);
    void *user;
    // Keys and values in turn, then NULL. NULL stands for {"format": "pt"}, as transformers wants.
    const char *const *metadata;
} ig_tensor_source;

// Writes atomically the same bytes as the Python library would.
ingot_status ig_safetensors_write(const char *path, const ig_tensor_source *source);

#endif
