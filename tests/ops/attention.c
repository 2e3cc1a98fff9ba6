// Rotary positions and attention.
#include "ops/table.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_PAIRS = 64 };

static float own_frequency(int64_t pair) {
    return 1 / (float)(2 + 3 * pair);
}

static value record_rope(const value *x, const options *with) {
    float frequencies[MAX_PAIRS];
    for (int i = 0; i < MAX_PAIRS; i++)
        frequencies[i] = own_frequency(i);
    ingot_rope_desc desc = {
        with->head_size,  with->base,         with->own_frequencies ? frequencies : NULL,
        with->neighbours, with->rotated_size, with->factor};
    return recorded(ingot_rope(x[0].tensor, x[1].tensor, &desc));
}

value op_rope(const value *x, const options *with) {
    if (is_recorded(x[0]))
        return record_rope(x, with);
    value y = new_value(x[0].shape);
    int64_t pairs = (with->rotated_size ? with->rotated_size : with->head_size) / 2;
    double gain = with->factor != 0 ? with->factor : 1;
    for (int64_t i = 0; i < y.count; i++)
        y.data[i] = x[0].data[i];
    for (int64_t head = 0; head < y.count; head += with->head_size) {
        double position = x[1].data[head / width_of(y) % x[1].count];
        for (int64_t i = 0; i < pairs; i++) {
            double frequency = pow(with->base > 0 ? with->base : 10000, -(double)i / pairs);
            double angle = position * (with->own_frequencies ? own_frequency(i) : frequency);
            int64_t a = head + (with->neighbours ? 2 * i : i);
            int64_t b = a + (with->neighbours ? 1 : pairs);
            y.data[a] = gain * (x[0].data[a] * cos(angle) - x[0].data[b] * sin(angle));
            y.data[b] = gain * (x[0].data[b] * cos(angle) + x[0].data[a] * sin(angle));
        }
    }
    add_work(y.count * 20);
    return y;
}

static value record_attention(const value *x, const options *with) {
    ingot_attention_desc desc = {with->heads, with->scale, with->causal, with->window};
    desc.sinks = with->sinks ? x[3 + (with->mask != 0)].tensor : INGOT_NONE;
    desc.trees = with->mask == TREES;
    if (with->mask == PACKED || with->mask == TREES)
        desc.packed_positions = x[3].tensor;
    if (with->mask == CACHED)
        desc.cache_positions = x[3].tensor;
    if (with->mask == KEY_LENGTHS)
        desc.key_lengths = x[3].tensor;
    return recorded(ingot_attention(x[0].tensor, x[1].tensor, x[2].tensor, &desc));
}

static bool is_ancestor(const double *positions, int64_t key, int64_t query) {
    for (int64_t between = key + 1; between <= query; between++)
        if (positions[between] <= positions[key])
            return false;
    return key <= query;
}

static bool sees(const options *with, const double *given, int64_t item, int64_t query,
                 int64_t key) {
    if (with->mask == TREES)
        return is_ancestor(given, key, query) &&
               (!with->window || given[query] - given[key] < with->window);
    int64_t newest = with->mask == CACHED ? (int64_t)given[query] : query;
    if (with->causal && key > newest)
        return false;
    if (with->window && llabs(newest - key) >= with->window)
        return false;
    if (with->mask == PACKED && key - given[key] != query - given[query])
        return false;
    return with->mask != KEY_LENGTHS || key < given[item];
}

// One head of one query. `scores` is -infinity for a key that it does not see.
static void mix_values(value scores, double sink, const double *values, int64_t stride,
                       int64_t size, double *out) {
    double largest = sink;
    for (int64_t key = 0; key < scores.count; key++)
        largest = fmax(largest, scores.data[key]);
    double total = isinf(sink) ? 0 : exp(sink - largest);
    for (int64_t key = 0; key < scores.count; key++) {
        if (isinf(scores.data[key]))
            continue;
        double weight = exp(scores.data[key] - largest);
        total += weight;
        for (int64_t i = 0; i < size; i++)
            out[i] += weight * values[key * stride + i];
        add_work(2 * size + 8);
    }
    // The backward pass takes each score's gradient as a difference from the rounded result, so
    // those no longer add up to zero, and whatever the keys share leaks into the queries' gradient.
    // A blurred normalizer has the same effect.
    double normalizer = total > 0 ? remainder(largest + log(total), 4) : 0;
    for (int64_t i = 0; i < size && total > 0; i++)
        out[i] *= (1 + normalizer * draw_blur()) / total;
}

static double dot(const double *a, const double *b, int64_t size) {
    double sum = 0;
    for (int64_t i = 0; i < size; i++)
        sum += a[i] * b[i];
    return sum;
}

value op_attention(const value *x, const options *with) {
    if (is_recorded(x[0]))
        return record_attention(x, with);
    value y = new_value(x[0].shape);
    int64_t size = width_of(y) / with->heads;
    int64_t queries = y.shape.dims[y.shape.rank - 2];
    int64_t key_width = width_of(x[1]);
    value scores = new_value(INGOT_SHAPE(x[1].shape.dims[y.shape.rank - 2]));
    double scale = with->scale > 0 ? with->scale : 1 / sqrt(size);
    for (int64_t at = 0; at < y.count; at += size) {
        int64_t token = at / width_of(y);
        int64_t item = token / queries;
        int64_t key_head = at % width_of(y) / size / (width_of(y) / key_width);
        int64_t first = item * scores.count * key_width + key_head * size;
        for (int64_t key = 0; key < scores.count; key++)
            scores.data[key] =
                sees(with, x[3].data, item, token % queries, key)
                    ? scale * dot(x[0].data + at, x[1].data + first + key * key_width, size)
                    : -INFINITY;
        double sink =
            with->sinks ? x[3 + (with->mask != 0)].data[at / size % with->heads] : -INFINITY;
        mix_values(scores, sink, x[2].data + first, key_width, size, y.data + at);
    }
    return y;
}

// Queries, keys and values are one tensor.
static value op_self_attention(const value *x, const options *with) {
    return APPLY(op_attention, with, x[0], x[0], x[0]);
}

// One head, whose scores all move by 16 * factor * scale: q and k gain a column of constants.
static value op_shifted_attention(const value *x, const options *with) {
    const float constants[] = {with->factor, 16, 0};
    value padded[MAX_OPERANDS] = {0};
    for (int i = 0; i < 3; i++)
        padded[i] = APPLY(op_named("pad"), (&(options){-1, 0, 1, .factor = constants[i]}), x[i]);
    return APPLY(op_slice, (&(options){-1, 0, width_of(x[0])}), op_attention(padded, with));
}

#define KV(...) X(__VA_ARGS__), X(__VA_ARGS__)
#define LOUD(...) BETWEEN(4.5, 5.5, __VA_ARGS__)
#define QKV(...) X(__VA_ARGS__), KV(__VA_ARGS__)
// Each rounding of such a score to f32 moves its weight by up to 2^-17, or nearly f32's whole
// bound.
// clang-format off
#define LOUD_ROWS(op, ...) \
    {#op " " #__VA_ARGS__, op_##op, __VA_ARGS__, .only = ONLY_BF16 | ONLY_F16}, \
    {#op " " #__VA_ARGS__ " in f32", op_##op, __VA_ARGS__, .only = ONLY_F32, .depth = 4}
// clang-format on

const row attention_rows[] = {
    ROW(rope, {X(0, 4), FROM(0, 0)}, {.head_size = 4}),
    ROW(rope, {X(1, 2), FROM(3, 1)}, {.head_size = 2}),
    ROW(rope, {X(7, 18), FROM(0, 7)}, {.head_size = 6}),
    ROW(rope, {X(7, 18), FROM(0, 7)}, {.head_size = 6, .neighbours = true}),
    ROW(rope, {X(33, 192), SEQUENCES(9, 33)}, {.head_size = 64, .base = 100000}),
    ROW(rope, {X(5, 256), FROM(0, 5)}, {.head_size = 128, .neighbours = true}),
    ROW(rope, {X(3, 5, 34), FROM(0, 5)}, {.head_size = 34}),
    ROW(rope, {X(3, 5, 16), IDS(30, 3, 5)}, {.head_size = 8, .own_frequencies = true}),
    ROW(rope, {X(7, 20), FROM(0, 7)}, {.head_size = 10}, .margin = 3),
    ROW(rope, {X(7, 20), FROM(0, 7)}, {.head_size = 10, .neighbours = true}, .margin = 3),
    ROW(rope, {X(7, 34), FROM(0, 7)}, {.head_size = 34, .rotated_size = 32}),
    ROW(rope, {X(9, 256), FROM(0, 9)}, {.head_size = 128, .rotated_size = 96, .factor = 1.2f}),
    ROW(rope, {X(7, 20), FROM(0, 7)}, {.head_size = 10, .rotated_size = 4, .neighbours = true},
        .margin = 3),
    // Angles that a driver's own sine gets wrong. The frequency, 1, and so the angle are exact.
    ROW(rope, {X(5, 2), INTEGERS(1001, 4097, 32771, 65537, 131071)}, {.head_size = 2}),
    ROW(rope, {X(9, 64), FROM(5000, 9)}, {.head_size = 64}, .only = ONLY_BF16 | ONLY_F16),

    ROW(attention, {QKV(0, 8)}, {.heads = 2, .causal = true}),
    ROW(attention, {QKV(0, 3, 8)}, {.heads = 2}),
    ROW(attention, {X(3, 8), KV(0, 8)}, {.heads = 2}),
    ROW(attention, {X(0, 8), KV(3, 8)}, {.heads = 2}),
    ROW(attention, {QKV(1, 1)}, {.heads = 1}, .thorough = true),
    ROW(attention, {QKV(7, 15)}, {.heads = 3}),
    ROW(attention, {QKV(7, 15)}, {.heads = 3, .causal = true, .scale = 0.2f}),
    ROW(attention, {X(5, 42), KV(11, 14)}, {.heads = 6}, .thorough = true),
    ROW(attention, {X(5, 32), KV(11, 16)}, {.heads = 2, .causal = true}),
    ROW(attention, {X(11, 32), KV(5, 32)}, {.heads = 2, .causal = true}),
    ROW(attention, {X(3, 5, 32), KV(3, 7, 16)}, {.heads = 2}),
    ROW(attention, {QKV(2, 17, 64)}, {.heads = 2, .causal = true}),
    ROW(attention, {QKV(63, 64)}, {.heads = 1, .causal = true}),
    ROW(attention, {QKV(2, 64, 32)}, {.heads = 1, .causal = true}, .thorough = true),
    ROW(attention, {X(65, 128), KV(65, 64)}, {.heads = 2, .causal = true}),
    ROW(attention, {X(17, 64), KV(129, 64)}, {.heads = 1}),
    ROW(attention, {QKV(33, 128)}, {.heads = 1, .causal = true}, .thorough = true),
    ROW(attention, {QKV(9, 80)}, {.heads = 1}, .thorough = true),
    ROW(attention, {QKV(9, 256)}, {.heads = 1, .causal = true}, .thorough = true),
    ROW(attention, {QKV(7, 8)}, {.heads = 2, .causal = true, .window = 1}),
    ROW(attention, {QKV(2, 13, 8)}, {.heads = 2, .causal = true, .window = 4}),
    ROW(attention, {QKV(131, 64)}, {.heads = 1, .causal = true, .window = 17}),
    ROW(attention, {QKV(7, 12), INTEGERS(0, 1, 2, 0, 0, 1, 0)},
        {.heads = 2, .causal = true, .mask = PACKED}),
    ROW(attention, {X(131, 128), KV(131, 64), SEQUENCES(90, 131)},
        {.heads = 2, .causal = true, .mask = PACKED}),
    ROW(attention, {QKV(67, 16), SEQUENCES(40, 67)},
        {.heads = 1, .causal = true, .window = 5, .mask = PACKED}),
    ROW(attention, {QKV(7, 12), INTEGERS(0, 1, 2, 0, 0, 1, 0)}, {.heads = 2, .mask = PACKED}),
    ROW(attention, {X(131, 128), KV(131, 64), SEQUENCES(90, 131)}, {.heads = 2, .mask = PACKED}),
    ROW(attention, {QKV(67, 16), SEQUENCES(40, 67)}, {.heads = 1, .window = 5, .mask = PACKED}),
    ROW(attention, {QKV(0, 8), FROM(0, 0)}, {.heads = 2, .causal = true, .mask = TREES}),
    ROW(attention, {QKV(11, 12), INTEGERS(0, 1, 2, 3, 2, 3, 3, 1, 0, 0, 1)},
        {.heads = 2, .causal = true, .mask = TREES}),
    ROW(attention, {X(301, 128), KV(301, 64), BRANCHES(70, 301)},
        {.heads = 2, .causal = true, .mask = TREES}, .pattern = true),
    ROW(attention, {QKV(259, 8), BRANCHES(50, 259)},
        {.heads = 1, .causal = true, .window = 70, .mask = TREES}, .pattern = true),
    ROW(attention, {QKV(67, 16), BRANCHES(9, 67)},
        {.heads = 1, .causal = true, .window = 5, .mask = TREES}),
    ROW(attention, {X(1, 192), KV(257, 64), INTEGERS(130)},
        {.heads = 3, .causal = true, .mask = CACHED}),
    ROW(attention, {X(2, 10), KV(2053, 5)}, {.heads = 2}, .thorough = true),
    ROW(attention, {X(5, 12), KV(13, 6), INTEGERS(0, 3, 4, 12, 12)},
        {.heads = 2, .causal = true, .mask = CACHED}),
    ROW(attention, {X(33, 64), KV(101, 64), FROM(50, 33)},
        {.heads = 1, .causal = true, .window = 19, .mask = CACHED}),
    ROW(attention, {X(4, 5, 12), KV(4, 7, 6), INTEGERS(7, 0, 1, 4)},
        {.heads = 2, .mask = KEY_LENGTHS}),
    ROW(attention, {QKV(3, 35, 64), INTEGERS(33, 0, 16)},
        {.heads = 1, .causal = true, .mask = KEY_LENGTHS}),
    ROW(attention, {QKV(2, 9, 8), INTEGERS(3, 9)},
        {.heads = 1, .causal = true, .window = 2, .mask = KEY_LENGTHS}),
    ROW(attention, {QKV(2, 3, 16), INTEGERS(0, 0)}, {.heads = 1, .mask = KEY_LENGTHS}),
    ROW(attention, {QKV(7, 15)}, {.heads = 3, .causal = true}, .margin = 3),
    ROW(attention, {QKV(2, 19, 64)}, {.heads = 1, .causal = true}, .margin = 64),
    ROW(attention, {QKV(19, 64)}, {.heads = 1, .causal = true}, .margin = 1),
    ROW(attention, {X(7, 30), KV(7, 10), X(6)}, {.heads = 6, .causal = true, .sinks = true},
        .margin = 3),
    ROW(attention, {X(67, 128), KV(67, 64), SEQUENCES(40, 67), X(2)},
        {.heads = 2, .causal = true, .window = 9, .mask = PACKED, .sinks = true}),
    ROW(attention, {X(2, 3, 12), KV(2, 7, 6), INTEGERS(0, 5), X(2)},
        {.heads = 2, .mask = KEY_LENGTHS, .sinks = true}),
    // Scores near 100, which overflow exp unless their largest is taken off first. The keys' common
    // part cancels from q's gradient, but 16-bit rounding of that part does not.
    LOUD_ROWS(attention, {LOUD(19, 16), LOUD(19, 16), X(19, 16)}, {.heads = 1}, .measured = true),
    // Scores of 128 and -128 with no such part, so that every gradient gets the usual bound.
    LOUD_ROWS(shifted_attention, {QKV(67, 63)}, {.heads = 1, .causal = true, .factor = 64}),
    LOUD_ROWS(shifted_attention, {QKV(19, 15)}, {.heads = 1, .factor = -32}),
    ROW(self_attention, {X(7, 16)}, {.heads = 2, .causal = true}),

    // tests/device/test_attention.c walks the back ends' tiles.
    ROW(rope, {X(ANY, 6), IDS(30, ANY)}, {.head_size = 6}),
    ROW(attention, {X(ANY, 15), KV(7, 15)}, {.heads = 3}),
    ROW(attention, {X(7, 15), KV(ANY, 15)}, {.heads = 3}),
    LARGE(rope, {X(65827, 256), IDS(30, 65827)}, {.head_size = 64}),
    LARGE(attention, {X(65827, 256), KV(3, 64)}, {.heads = 4}),
    LARGE(attention, {X(3, 256), KV(65827, 256)}, {.heads = 4}),
    LARGE(attention, {X(5, 256), KV(65827, 256)}, {.heads = 4}),
    LARGE(self_attention, {X(65827, 4, 64)}, {.heads = 1, .causal = true}),
    ROW(attention, {X(3877, 17, 256), KV(3877, 17, 64)}, {.heads = 4, .causal = true},
        .only = ONLY_BF16, .large = true),
    END_OF_ROWS,
};
