#include "formats/gguf.h"

#include "base/dtype.h"
#include "base/file.h"
#include "base/sizes.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    VERSION = 3,
    ALIGNMENT = 32,
    LARGEST_F16 = 65504,
};

static const struct {
    uint32_t tensor_code, file_code;
    uint32_t block_bytes; // of IG_GGUF_BLOCK numbers
    float largest;        // that it holds; the quantized types' scales are f16
} types[] = {
    [INGOT_GGUF_F32] = {0, 0, 128, 0x1.fffffep127F},
    [INGOT_GGUF_BF16] = {30, 32, 64, 0x1.fep127F},
    [INGOT_GGUF_F16] = {1, 1, 64, LARGEST_F16},
    [INGOT_GGUF_Q8_0] = {8, 7, 34, 127 * LARGEST_F16},
    [INGOT_GGUF_Q4_0] = {2, 2, 18, 8 * LARGEST_F16},
    [IG_GGUF_MXFP4] = {39, 38, 17, 0x1.8p127F},
};

static void put_number(ig_gguf_keys *keys, uint64_t number, size_t bytes) {
    for (size_t i = 0; i < bytes; i++)
        ig_put_bytes(&keys->out, &(uint8_t){(uint8_t)(number >> (8 * i))}, 1);
}

void ig_gguf_i32_item(ig_gguf_keys *keys, int32_t value) {
    put_number(keys, (uint32_t)value, 4);
}

void ig_gguf_f32_item(ig_gguf_keys *keys, float value) {
    ig_put_bytes(&keys->out, &value, sizeof value);
}

void ig_gguf_string_item(ig_gguf_keys *keys, const char *text, size_t bytes) {
    put_number(keys, bytes, 8);
    ig_put_bytes(&keys->out, text, bytes);
}

static void put_key(ig_gguf_keys *keys, const char *key, ig_gguf_kind kind) {
    ig_text whole = ig_text_of("%s%s", key[0] == '.' ? keys->prefix : "", key);
    ig_gguf_string_item(keys, whole.text, strlen(whole.text));
    put_number(keys, kind, 4);
    keys->count++;
}

void ig_gguf_u32(ig_gguf_keys *keys, const char *key, int64_t value) {
    put_key(keys, key, IG_GGUF_U32);
    put_number(keys, (uint64_t)value, 4);
}

void ig_gguf_f32(ig_gguf_keys *keys, const char *key, double value) {
    put_key(keys, key, IG_GGUF_F32);
    ig_gguf_f32_item(keys, (float)value);
}

void ig_gguf_bool(ig_gguf_keys *keys, const char *key, bool value) {
    put_key(keys, key, IG_GGUF_BOOL);
    put_number(keys, value, 1);
}

void ig_gguf_string(ig_gguf_keys *keys, const char *key, const char *value) {
    put_key(keys, key, IG_GGUF_STRING);
    ig_gguf_string_item(keys, value, strlen(value));
}

void ig_gguf_array(ig_gguf_keys *keys, const char *key, ig_gguf_kind kind, size_t count) {
    put_key(keys, key, IG_GGUF_ARRAY);
    put_number(keys, kind, 4);
    put_number(keys, count, 8);
}

void ig_gguf_describe_type(ig_gguf_keys *keys, ingot_gguf_type type) {
    ig_gguf_u32(keys, "general.file_type", types[type].file_code);
    ig_gguf_u32(keys, "general.quantization_version", 2);
}

ingot_dtype ig_gguf_plain_dtype(ingot_gguf_type type) {
    return type == INGOT_GGUF_BF16 ? INGOT_BF16 : type == INGOT_GGUF_F16 ? INGOT_F16 : INGOT_F32;
}

// Sums of squares over the numbers that were quantized.
typedef struct squares {
    double values, errors;
} squares;

// A block is an f16 scale and then whole numbers to multiply it by: 32 signed bytes in Q8_0, and in
// Q4_0 16 bytes that each hold numbers i and i + 16, plus 8. There the value furthest from zero
// becomes -8, whatever its sign, since that end of the range reaches further.
static void quantize(const float *values, ingot_gguf_type type, uint8_t *block, squares *sums) {
    float furthest = 0;
    for (size_t i = 0; i < IG_GGUF_BLOCK; i++)
        furthest = fabsf(values[i]) > fabsf(furthest) ? values[i] : furthest;
    bool bytes = type == INGOT_GGUF_Q8_0;
    uint16_t bits = ig_float_to_f16(bytes ? fabsf(furthest) / 127 : furthest / -8);
    float scale = ig_f16_to_float(bits);
    float inverse = scale != 0 ? 1 / scale : 0;
    memset(block, 0, types[type].block_bytes);
    memcpy(block, &bits, sizeof bits);
    for (size_t i = 0; i < IG_GGUF_BLOCK; i++) {
        int level = (int)lrintf(values[i] * inverse);
        level = bytes ? IG_MAX(-127, IG_MIN(level, 127)) : IG_MAX(-8, IG_MIN(level, 7));
        double error = (double)scale * level - values[i];
        sums->values += (double)values[i] * values[i];
        sums->errors += error * error;
        if (bytes)
            block[2 + i] = (uint8_t)level;
        else
            block[2 + i % 16] |= (uint8_t)((level + 8) << (i / 16 * 4));
    }
}

// A block is the exponent of its scale, and then 16 bytes that each hold the codes of numbers i and
// i + 16. The largest of the numbers becomes 4 or 6, so none of the others loses a bit.
static void pack_mxfp4(const float *values, uint8_t *block) {
    static const uint8_t code_of_halves[] = {0, 1, 2, 3, 4, 4, 5, 5, 6, 6, 6, 6, 7};
    float largest = 0x1p-125F;
    for (size_t i = 0; i < IG_GGUF_BLOCK; i++)
        largest = fmaxf(largest, fabsf(values[i]));
    int power = ilogbf(largest) - 2;
    double halves = ldexp(2, -power);
    memset(block, 0, types[IG_GGUF_MXFP4].block_bytes);
    block[0] = (uint8_t)(power + 127);
    for (size_t i = 0; i < IG_GGUF_BLOCK; i++) {
        int code = code_of_halves[IG_MIN((int)(fabsf(values[i]) * halves), 12)] | (values[i] < 0)
                                                                                      << 3;
        block[1 + i % 16] |= (uint8_t)(code << (i / 16 * 4));
    }
}

static size_t count_of(const ig_gguf_tensor *tensor) {
    return (size_t)(IG_MAX(tensor->rows, 1) * tensor->columns);
}

static uint64_t bytes_of(ingot_gguf_type type, size_t count) {
    return (uint64_t)count * types[type].block_bytes / IG_GGUF_BLOCK;
}

static ingot_status pad(ig_writer *writer, uint64_t bytes) {
    static const uint8_t zeros[ALIGNMENT];
    return ig_writer_write(writer, zeros, ig_round_up(bytes, ALIGNMENT) - bytes);
}

static ingot_status write_tensor(ig_writer *writer, const ig_gguf_tensor *tensor,
                                 const float *values, squares *sums) {
    size_t count = count_of(tensor);
    for (size_t i = 0; i < count; i++)
        if (!(fabsf(values[i]) <= types[tensor->type].largest))
            return ig_fail(INGOT_ERROR_NUMERIC, "%s holds %g, which %s", tensor->name, values[i],
                           isfinite(values[i]) ? "is too large for its type; use `dtype` bf16"
                                               : "is not finite");
    for (size_t start = 0; start < count; start += IG_GGUF_BLOCK) {
        uint8_t block[IG_GGUF_BLOCK * sizeof(float)];
        size_t length = IG_MIN(count - start, (size_t)IG_GGUF_BLOCK);
        if (tensor->type < INGOT_GGUF_Q8_0)
            ig_convert(block, ig_gguf_plain_dtype(tensor->type), values + start, INGOT_F32, length);
        else if (tensor->type == IG_GGUF_MXFP4)
            pack_mxfp4(values + start, block);
        else
            quantize(values + start, tensor->type, block, sums);
        IG_TRY(ig_writer_write(writer, block, bytes_of(tensor->type, length)));
    }
    return pad(writer, bytes_of(tensor->type, count));
}

static ingot_status write_header(ig_writer *writer, const ig_gguf_keys *keys,
                                 const ig_gguf_tensor *tensors, size_t count) {
    ig_gguf_keys header = {.out.status = keys->out.status};
    ig_put_bytes(&header.out, "GGUF", 4);
    put_number(&header, VERSION, 4);
    put_number(&header, count, 8);
    put_number(&header, keys->count, 8);
    ig_put_bytes(&header.out, keys->out.text.data, keys->out.text.length);
    uint64_t offset = 0;
    for (const ig_gguf_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        ig_gguf_string_item(&header, tensor->name, strlen(tensor->name));
        put_number(&header, tensor->matrices ? 3 : tensor->rows ? 2 : 1, 4);
        put_number(&header, (uint64_t)tensor->columns, 8); // sizes go from the innermost out
        if (tensor->rows)
            put_number(&header, (uint64_t)(tensor->rows / IG_MAX(tensor->matrices, 1)), 8);
        if (tensor->matrices)
            put_number(&header, (uint64_t)tensor->matrices, 8);
        put_number(&header, types[tensor->type].tensor_code, 4);
        put_number(&header, offset, 8);
        offset += ig_round_up(bytes_of(tensor->type, count_of(tensor)), ALIGNMENT);
    }
    size_t bytes = header.out.text.length;
    ingot_status status = header.out.status ? header.out.status
                                            : ig_writer_write(writer, header.out.text.data, bytes);
    ig_string_free(&header.out.text);
    return status ? status : pad(writer, bytes);
}

ingot_status ig_gguf_write(const char *path, const ig_gguf_keys *keys,
                           const ig_gguf_tensor *tensors, size_t count, ig_gguf_fetch fetch,
                           void *user, double *error) {
    squares sums = {0};
    ig_writer *writer;
    IG_TRY(ig_writer_open(path, &writer));
    ingot_status status = write_header(writer, keys, tensors, count);
    for (size_t i = 0; i < count && !status; i++) {
        float *values = ig_allocate(count_of(&tensors[i]), sizeof(float));
        status = values ? fetch(user, i, values) : INGOT_ERROR_MEMORY;
        if (!status)
            status = write_tensor(writer, &tensors[i], values, &sums);
        free(values);
    }
    *error = sums.values > 0 ? sqrt(sums.errors / sums.values) : 0;
    return ig_writer_finish(writer, status);
}
