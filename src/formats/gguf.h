// Writing GGUF files, version 3: typed keys, a table of tensors, then the tensors' bytes.
#ifndef IG_FORMATS_GGUF_H
#define IG_FORMATS_GGUF_H

#include "formats/slice.h"
#include "ingot/gguf.h"

// The format's own numbers for the types of values.
typedef enum ig_gguf_kind {
    IG_GGUF_U32 = 4,
    IG_GGUF_I32 = 5,
    IG_GGUF_F32 = 6,
    IG_GGUF_BOOL = 7,
    IG_GGUF_STRING = 8,
    IG_GGUF_ARRAY = 9,
} ig_gguf_kind;

// The keys, as they will lie in the file. Empty when zeroed; free `out.text`.
typedef struct ig_gguf_keys {
    ig_writing out;
    uint64_t count;
    const char *prefix; // stands before each key that starts with a dot
} ig_gguf_keys;

void ig_gguf_u32(ig_gguf_keys *keys, const char *key, int64_t value);
void ig_gguf_f32(ig_gguf_keys *keys, const char *key, double value);
void ig_gguf_bool(ig_gguf_keys *keys, const char *key, bool value);
void ig_gguf_string(ig_gguf_keys *keys, const char *key, const char *value);

// Starts an array, whose `count` items must follow.
void ig_gguf_array(ig_gguf_keys *keys, const char *key, ig_gguf_kind kind, size_t count);
void ig_gguf_i32_item(ig_gguf_keys *keys, int32_t value);
void ig_gguf_f32_item(ig_gguf_keys *keys, float value);
void ig_gguf_string_item(ig_gguf_keys *keys, const char *text, size_t bytes);

enum {
    IG_GGUF_BLOCK = 32, // numbers that share a scale in the quantized types
    IG_GGUF_NAME_SIZE = 64,
};

// A type for single tensors, whose numbers it must hold exactly.
#define IG_GGUF_MXFP4 ((ingot_gguf_type)(INGOT_GGUF_Q4_0 + 1))

typedef struct ig_gguf_tensor {
    char name[IG_GGUF_NAME_SIZE];
    ingot_gguf_type type;  // not AUTO; a quantized one needs rows of whole blocks
    int64_t rows, columns; // 0 rows for a vector
    int64_t matrices;      // if not 0, a third axis divides the rows among so many
} ig_gguf_tensor;

// Fills `values` with the elements of tensors[index], row by row.
typedef ingot_status (*ig_gguf_fetch)(void *user, size_t index, float *values);

// Adds the keys that describe the file as mostly of `type`.
void ig_gguf_describe_type(ig_gguf_keys *keys, ingot_gguf_type type);

// The element type that `type` is; f32 for a quantized one.
ingot_dtype ig_gguf_plain_dtype(ingot_gguf_type type);

// Writes atomically, a tensor at a time. Refuses a value that its tensor's type cannot hold.
// `error` gets what quantizing changed, as a share of the quantized tensors' root mean square.
ingot_status ig_gguf_write(const char *path, const ig_gguf_keys *keys,
                           const ig_gguf_tensor *tensors, size_t count, ig_gguf_fetch fetch,
                           void *user, double *error);

#endif
