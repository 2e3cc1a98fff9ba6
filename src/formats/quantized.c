#include "formats/quantized.h"

#include "base/dtype.h"
#include "base/file.h"
#include "base/sizes.h"
#include "formats/json_scan.h"

#include <math.h>
#include <string.h>

#define STATE ".quant_state.bitsandbytes__"

enum { USUAL_BLOCK = 64, USUAL_GROUP = 256, MXFP4_BLOCK = 32, PIECE = 1024 };

static uint64_t parts_of(int64_t count, int64_t size) {
    return ig_divide_up((uint64_t)count, (uint64_t)size);
}

static ig_raw_tensor find_part(ig_tensor_finder finder, const char *name, const char *suffix) {
    return finder.find(finder.user, ig_text_of("%s%s", name, suffix).text);
}

// `type` is a safetensors name, of elements of `size` bytes.
static ingot_status get_part(ig_tensor_finder finder, const char *name, const char *suffix,
                             const char *type, uint64_t size, uint64_t count, const void **data) {
    ig_raw_tensor part = find_part(finder, name, suffix);
    if (!part.type || strcmp(part.type, type) != 0 || part.bytes != count * size)
        return ig_fail(INGOT_ERROR_FORMAT, "the tensor %s%s must hold %llu numbers of the type %s",
                       name, suffix, (unsigned long long)count, type);
    *data = part.data;
    return INGOT_OK;
}

// E4M3 has no infinities, and one NaN of each sign.
static float e4m3_value(int code) {
    int exponent = code >> 3 & 15, fraction = code & 7;
    float size = ldexpf((float)(exponent ? 8 + fraction : fraction), IG_MAX(exponent, 1) - 10);
    return (code & 127) == 127 ? NAN : code & 128 ? -size : size;
}

static ingot_status read_fp8(const ig_quantization *how, ig_tensor_finder finder, const char *name,
                             ig_quantized *q) {
    const ingot_shape *shape = &q->matrix.shape;
    if (shape->rank != 2 || !q->code_bytes)
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "the tensor %s is in FP8 but is no matrix", name);
    uint64_t blocks = 1;
    for (int axis = 0; axis < 2; axis++) {
        q->block[axis] = how->block[axis] ? how->block[axis] : shape->dims[axis];
        blocks *= parts_of(shape->dims[axis], q->block[axis]);
    }
    for (int code = 0; code < (int)IG_COUNT(q->levels); code++)
        q->levels[code] = e4m3_value(code);
    const char *type = find_part(finder, name, "_scale_inv").type;
    if (!type || !ig_dtype_named(IG_SAFETENSORS_NAME, type, &q->scale_dtype) ||
        !ig_is_floating(q->scale_dtype))
        q->scale_dtype = INGOT_F32;
    return get_part(finder, name, "_scale_inv",
                    ig_traits_of(q->scale_dtype)->names[IG_SAFETENSORS_NAME],
                    ingot_dtype_size(q->scale_dtype), blocks, &q->scales);
}

static bool is_size(int64_t size) {
    return size > 0 && size <= INT32_MAX;
}

// bitsandbytes stores the sizes as JSON, in a tensor of bytes.
static ingot_status read_state(ig_raw_tensor state, const char *name, ig_quantized *q) {
    json_t *json;
    ingot_status status = ig_scan_whole(&(ig_scan){{state.data, (size_t)state.bytes}}, 0, &json);
    if (status)
        return ig_fail_in(status, "the quant_state of the tensor %s", name);
    const json_t *dims = json_object_get(json, "shape");
    const json_t *group = json_object_get(json, "nested_blocksize");
    const json_t *mean = json_object_get(json, "nested_offset");
    int64_t rows = json_integer_value(json_array_get(dims, 0));
    int64_t columns = json_integer_value(json_array_get(dims, 1));
    q->matrix.shape = INGOT_SHAPE(rows, columns);
    q->block[1] = json_integer_value(json_object_get(json, "blocksize"));
    q->group = json_integer_value(group);
    q->mean = (float)json_number_value(mean);
    bool sound = json_array_size(dims) == 2 && is_size(rows) && is_size(columns) &&
                 is_size(q->block[1]) && (!group || (is_size(q->group) && json_is_number(mean))) &&
                 q->code_bytes == parts_of(rows * columns, 2);
    json_decref(json);
    if (!sound)
        return ig_fail(INGOT_ERROR_FORMAT, "the tensor %s does not match its quant_state", name);
    return INGOT_OK;
}

static ingot_status read_4bit(ig_tensor_finder finder, const char *name, ig_raw_tensor state,
                              ig_quantized *q) {
    IG_TRY(read_state(state, name, q));
    const void *levels;
    IG_TRY(get_part(finder, name, ".quant_map", "F32", 4, 16, &levels));
    memcpy(q->levels, levels, 16 * sizeof(float));
    uint64_t blocks = parts_of(ingot_shape_count(q->matrix.shape), q->block[1]);
    if (!q->group)
        return get_part(finder, name, ".absmax", "F32", 4, blocks, &q->scales);
    IG_TRY(get_part(finder, name, ".absmax", "U8", 1, blocks, &q->scales));
    IG_TRY(get_part(finder, name, ".nested_quant_map", "F32", 4, 256, &q->scale_levels));
    return get_part(finder, name, ".nested_absmax", "F32", 4, parts_of((int64_t)blocks, q->group),
                    &q->group_scales);
}

static ingot_status read_mxfp4(ig_tensor_finder finder, const char *name, ig_quantized *q) {
    const ingot_shape bytes = q->matrix.shape;
    if (bytes.rank != 4 || bytes.dims[3] != MXFP4_BLOCK / 2 || !q->code_bytes)
        return ig_fail(INGOT_ERROR_FORMAT,
                       "the tensor %s" IG_MXFP4_CODES " is %s, not [experts, rows, blocks, 16]",
                       name, ig_shape_text(bytes).text);
    q->matrix.shape = INGOT_SHAPE(bytes.dims[0], bytes.dims[2] * MXFP4_BLOCK, bytes.dims[1]);
    q->block[1] = MXFP4_BLOCK;
    for (int code = 0; code < 16; code++) { // E2M1
        int exponent = code >> 1 & 3, fraction = code & 1;
        float size = ldexpf((float)(exponent ? 2 + fraction : fraction), IG_MAX(exponent, 1) - 2);
        q->levels[code] = code & 8 ? -size : size;
    }
    return get_part(finder, name, "_scales", "U8", 1, q->code_bytes / (MXFP4_BLOCK / 2),
                    &q->scales);
}

ingot_status ig_quantized_read(const ig_quantization *how, ig_tensor_finder finder,
                               const char *name, ig_quantized *out) {
    ig_raw_tensor codes = finder.find(finder.user, name);
    *out = (ig_quantized){how->form, {name, how->dtype, codes.shape}, codes.data, codes.bytes};
    if (how->form == IG_STORED_FP8 && !strcmp(codes.type, "F8_E4M3"))
        return read_fp8(how, finder, name, out);
    if (how->form == IG_STORED_MXFP4 && !strcmp(codes.type, "U8") &&
        !ig_quantized_is_part(how, name))
        return read_mxfp4(finder, name, out);
    ig_raw_tensor state = find_part(finder, name, STATE "nf4");
    out->nf4 = state.type != NULL;
    if (!out->nf4)
        state = find_part(finder, name, STATE "fp4");
    if (how->form == IG_STORED_4BIT && state.type)
        return read_4bit(finder, name, state, out);
    out->form = IG_STORED_PLAIN;
    return INGOT_OK;
}

bool ig_quantized_is_part(const ig_quantization *how, const char *name) {
    if (how->form == IG_STORED_FP8)
        return ig_path_ends_with(name, ".weight_scale_inv") ||
               ig_path_ends_with(name, ".activation_scale");
    if (how->form == IG_STORED_MXFP4)
        return ig_path_ends_with(name, "_scales");
    return how->form == IG_STORED_4BIT && strstr(name, ".weight.");
}

static float number_at(const void *data, ingot_dtype dtype, int64_t index) {
    float value;
    ig_convert(&value, INGOT_F32, (const char *)data + (size_t)index * ingot_dtype_size(dtype),
               dtype, 1);
    return value;
}

static float scale_of(const ig_quantized *q, int64_t block) {
    if (!q->group)
        return number_at(q->scales, q->scale_dtype, block);
    // The product is rounded before the sum, as in bitsandbytes.
    volatile float centred =
        number_at(q->scale_levels, INGOT_F32, ((const uint8_t *)q->scales)[block]) *
        number_at(q->group_scales, INGOT_F32, block / q->group);
    return centred + q->mean;
}

// The codes lie transposed, so a run of a row takes one from each of many blocks.
static void expand_mxfp4(const ig_quantized *q, void *data) {
    int64_t count = ingot_shape_count(q->matrix.shape);
    int64_t inputs = q->matrix.shape.dims[1], outputs = q->matrix.shape.dims[2];
    float values[PIECE], powers[256];
    for (int code = 0; code < 256; code++)
        powers[code] = code < 255 ? ldexpf(1, code - 127) : NAN;
    for (int64_t at = 0, run; at < count; at += run) {
        int64_t row = at / outputs, column = at % outputs;
        int64_t from = (row / inputs * outputs + column) * inputs + row % inputs;
        run = IG_MIN(outputs - column, PIECE);
        for (int64_t i = 0; i < run; i++, from += inputs)
            values[i] = powers[((const uint8_t *)q->scales)[from / MXFP4_BLOCK]] *
                        q->levels[q->codes[from / 2] >> from % 2 * 4 & 15];
        ig_convert((char *)data + (size_t)at * ingot_dtype_size(q->matrix.dtype), q->matrix.dtype,
                   values, INGOT_F32, (size_t)run);
    }
}

// A run of elements that share a scale at a time. The first of a byte's two codes is its high half.
void ig_quantized_expand(const ig_quantized *q, void *data) {
    if (q->form == IG_STORED_MXFP4) {
        expand_mxfp4(q, data);
        return;
    }
    bool fp8 = q->form == IG_STORED_FP8;
    int64_t count = ingot_shape_count(q->matrix.shape);
    int64_t width = fp8 ? q->matrix.shape.dims[1] : count;
    int64_t across = (int64_t)parts_of(width, q->block[1]);
    float values[PIECE];
    for (int64_t at = 0, run; at < count; at += run) {
        int64_t column = at % width, band = fp8 ? at / width / q->block[0] : 0;
        run = IG_MIN(IG_MIN(q->block[1] - column % q->block[1], width - column), PIECE);
        float scale = scale_of(q, band * across + column / q->block[1]);
        for (int64_t i = at; i < at + run; i++) {
            int code = fp8 ? q->codes[i] : q->codes[i / 2] >> (i % 2 ? 0 : 4) & 15;
            values[i - at] = scale * q->levels[code];
        }
        ig_convert((char *)data + (size_t)at * ingot_dtype_size(q->matrix.dtype), q->matrix.dtype,
                   values, INGOT_F32, (size_t)run);
    }
}

bool ig_quantized_is_usual_nf4(const ig_quantized *q) {
    return q->nf4 && q->block[1] == USUAL_BLOCK && q->group == USUAL_GROUP;
}

void ig_quantized_copy(const ig_quantized *q, int32_t *words) {
    int64_t blocks = (int64_t)parts_of(ingot_shape_count(q->matrix.shape), q->block[1]);
    memcpy(words, q->codes, q->code_bytes);
    words += ig_divide_up(q->code_bytes, sizeof *words);
    memcpy(words, q->scales, (size_t)blocks);
    words += parts_of(blocks, sizeof *words);
    memcpy(words, &q->mean, sizeof q->mean);
    for (uint64_t group = 0; group < parts_of(blocks, USUAL_GROUP); group++) {
        float scale = q->group ? number_at(q->group_scales, INGOT_F32, (int64_t)group) : 1;
        memcpy(words + 1 + group, &scale, sizeof scale);
    }
}
