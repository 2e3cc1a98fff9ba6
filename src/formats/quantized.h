// Matrices that a checkpoint holds quantized: in FP8 with scales, in bitsandbytes' 4 bits, or in
// MXFP4.
#ifndef IG_FORMATS_QUANTIZED_H
#define IG_FORMATS_QUANTIZED_H

#include "formats/safetensors.h"

typedef enum ig_stored_form {
    IG_STORED_PLAIN,
    IG_STORED_FP8,
    IG_STORED_4BIT,
    IG_STORED_MXFP4,
} ig_stored_form;

// In MXFP4, the experts NAME [experts, in, out] are the bytes NAME_blocks [experts, out, in / 32,
// 16] and NAME_scales [experts, out, in / 32]. The functions below find the first under NAME.
#define IG_MXFP4_CODES "_blocks"

// What config.json says of them.
typedef struct ig_quantization {
    ig_stored_form form;
    ingot_dtype dtype; // that they expand to
    int64_t block[2];  // FP8: the rows and columns that share a scale; 0 is all
    bool usual_nf4;    // 4 bits: NF4 with double quantization
} ig_quantization;

typedef struct ig_quantized {
    ig_stored_form form;
    ig_stored_tensor matrix; // as it expands, without data
    const uint8_t *codes;
    uint64_t code_bytes;
    float levels[256]; // that the codes stand for

    int64_t block[2];   // in 4 bits, a block is block[1] elements, and runs on across rows
    const void *scales; // one for each block
    ingot_dtype scale_dtype;
    // With double quantization, `scales` are bytes. Each picks one of 256 `scale_levels`, which is
    // multiplied by its group's scale and added to the mean.
    int64_t group; // blocks in one; 0 without double quantization
    const void *scale_levels, *group_scales;
    float mean;
    bool nf4;
} ig_quantized;

// Finds a tensor in any of a checkpoint's files.
typedef struct ig_tensor_finder {
    ig_raw_tensor (*find)(const void *user, const char *name);
    const void *user;
} ig_tensor_finder;

// Describes the tensor `name`, whose form is IG_STORED_PLAIN if it is not quantized.
ingot_status ig_quantized_read(const ig_quantization *how, ig_tensor_finder finder,
                               const char *name, ig_quantized *out);
// Whether a tensor only serves a quantized one, as its scales do.
bool ig_quantized_is_part(const ig_quantization *how, const char *name);

// Fills `data` with the elements of `matrix`.
void ig_quantized_expand(const ig_quantized *q, void *data);
// Whether it has ingot_quantize_nf4's levels, with blocks of 64 and quantized scales.
bool ig_quantized_is_usual_nf4(const ig_quantized *q);
// Copies such a matrix, or one in MXFP4, into that op's layout, in `words` that are zero.
void ig_quantized_copy(const ig_quantized *q, int32_t *words);

#endif
