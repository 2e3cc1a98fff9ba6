#include "model/pieces.h"

#include "base/dtype.h"

#include <stdlib.h>

static int64_t pieces_of_an_expert(const ig_weight *weight) {
    return weight->module->pieces[1] ? 2 : 1;
}

int64_t ig_piece_count(const ig_weight *weight) {
    bool in_pieces = weight->role == IG_WEIGHT_EXPERTS && weight->module->pieces[0];
    return in_pieces ? weight->desc.shape.dims[0] * pieces_of_an_expert(weight) : 0;
}

// The length of what comes before an expert's number.
static size_t stem_length(const ig_weight *weight) {
    return (size_t)(strrchr(weight->name, '.') + 1 - weight->name);
}

ig_text ig_piece_name(const ig_weight *weight, int64_t piece) {
    int64_t each = pieces_of_an_expert(weight);
    return ig_text_of("%.*s%lld.%s.weight", (int)stem_length(weight), weight->name,
                      (long long)(piece / each), weight->module->pieces[piece % each]);
}

ingot_shape ig_piece_shape(const ig_weight *weight) {
    const int64_t *dims = weight->desc.shape.dims;
    return INGOT_SHAPE(dims[1] / pieces_of_an_expert(weight), dims[2]);
}

const ig_weight *ig_find_piece(const ig_manifest *manifest, const char *name, int64_t *piece) {
    IG_EACH_WEIGHT(weight, manifest) {
        if (!ig_piece_count(weight) || strncmp(name, weight->name, stem_length(weight)) != 0)
            continue;
        int64_t expert = strtoll(name + stem_length(weight), NULL, 10);
        int64_t each = pieces_of_an_expert(weight);
        if (expert < 0 || expert >= weight->desc.shape.dims[0])
            continue;
        for (*piece = expert * each; *piece < (expert + 1) * each; ++*piece)
            if (!strcmp(name, ig_piece_name(weight, *piece).text))
                return weight;
    }
    return NULL;
}

bool ig_is_in_pieces(const ig_weights *files, const ig_weight *weight) {
    return ig_piece_count(weight) && !ig_weights_find(files, weight->name);
}

ingot_status ig_check_pieces(const ig_weights *files, const ig_weight *weight, ingot_dtype *dtype) {
    ingot_shape shape = ig_piece_shape(weight);
    for (int64_t i = 0; i < ig_piece_count(weight); i++) {
        const ig_stored_tensor *piece;
        IG_TRY(ig_weights_check(files, ig_piece_name(weight, i).text, &shape, &piece));
        if (!ig_is_floating(piece->dtype))
            return ig_fail(INGOT_ERROR_UNSUPPORTED,
                           "the tensor %s holds integers, not f32, f16 or bf16", piece->name);
        *dtype = i == 0 || piece->dtype == *dtype ? piece->dtype : INGOT_F32;
    }
    return INGOT_OK;
}

ingot_status ig_join_pieces(const ig_weights *files, const ig_weight *weight,
                            const ig_stored_tensor **tensor) {
    ingot_dtype dtype = INGOT_F32;
    IG_TRY(ig_check_pieces(files, weight, &dtype));
    size_t size = ingot_dtype_size(dtype);
    size_t count = (size_t)ingot_shape_count(ig_piece_shape(weight));
    ig_stored_tensor *whole = ig_allocate(sizeof *whole + ig_weight_count(weight) * size, 1);
    if (!whole)
        return INGOT_ERROR_MEMORY;
    *whole = (ig_stored_tensor){weight->name, dtype, weight->desc.shape, whole + 1};
    for (int64_t i = 0; i < ig_piece_count(weight); i++) {
        const ig_stored_tensor *piece;
        ingot_status status = ig_weights_get(files, ig_piece_name(weight, i).text, NULL, &piece);
        if (status) {
            free(whole);
            return status;
        }
        ig_convert((char *)(whole + 1) + (size_t)i * count * size, dtype, piece->data, piece->dtype,
                   count);
        ig_weights_release(files, piece);
    }
    *tensor = whole;
    return INGOT_OK;
}

ig_text ig_band_table_name(const ig_weight *band) {
    return ig_text_of("%.*s", (int)stem_length(band) - 1, band->name);
}

const ig_weight *ig_find_bands(const ig_manifest *manifest, const char *name) {
    const ig_weight *first = ig_manifest_find(manifest, ig_text_of("%s.0", name).text);
    return first && first->role == IG_WEIGHT_BAND ? first : NULL;
}

ingot_status ig_cut_band(const ig_weights *files, const ig_weight *band, const char *table,
                         const ig_stored_tensor **tensor) {
    const ig_stored_tensor *whole;
    IG_TRY(ig_weights_get(files, table, NULL, &whole));
    size_t size = ingot_dtype_size(whole->dtype), rows = (size_t)whole->shape.dims[0];
    size_t bytes = (size_t)band->desc.shape.dims[1] * size,
           stride = (size_t)whole->shape.dims[1] * size;
    size_t start = (size_t)band->layer * bytes;
    ig_stored_tensor *cut = ig_allocate(sizeof *cut + rows * bytes, 1);
    if (!cut)
        return INGOT_ERROR_MEMORY;
    *cut = (ig_stored_tensor){band->name, whole->dtype,
                              INGOT_SHAPE((int64_t)rows, band->desc.shape.dims[1]), cut + 1};
    for (size_t row = 0; row < rows; row++)
        memcpy((char *)(cut + 1) + row * bytes, (const char *)whole->data + row * stride + start,
               bytes);
    if (start + bytes == stride) // each band touches most pages of the table
        ig_weights_release(files, whole);
    *tensor = cut;
    return INGOT_OK;
}

void ig_put_band(const ig_weight *band, const float *values, int64_t layers, ingot_dtype dtype,
                 void *table) {
    size_t width = (size_t)band->desc.shape.dims[1], bytes = width * ingot_dtype_size(dtype);
    for (size_t row = 0; row < (size_t)band->desc.shape.dims[0]; row++)
        ig_convert((char *)table + (row * (size_t)layers + (size_t)band->layer) * bytes, dtype,
                   values + row * width, INGOT_F32, width);
}

void ig_release_weight(const ig_weights *files, const ig_weight *weight,
                       const ig_stored_tensor *tensor) {
    if (ig_is_in_pieces(files, weight) || weight->role == IG_WEIGHT_BAND)
        free((void *)tensor);
    else
        ig_weights_release(files, tensor);
}
