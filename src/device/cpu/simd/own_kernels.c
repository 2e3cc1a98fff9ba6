// The usual cases of a few one-source kernels, written again for a CPU. The shared versions give
// each lane single elements, which on one lane costs several times as much as the memory does.
// These take the same arguments and give the same values.
#include "device/cpu/simd/launches.h"
#include "device/cpu/simd/prelude.h"

#undef KERNEL // the arguments alone

#include "ops/permute.k"
#include "ops/picks.k"
#include "ops/random.k"
#include "ops/windows.k"

#define ARGS_OF(name, arguments)                                                                   \
    name##_args args;                                                                              \
    memcpy(&args, arguments, sizeof args)

enum { SQUARE = 256, AHEAD = 512 };

static size_t squares_of(const transpose_matrices_args *args) {
    return ig_divide_up(args->rows, SQUARE) * ig_divide_up(args->columns, SQUARE);
}

// A square passes through the cache, so that both sides move in long runs.
static void transpose_square(const ig_cpu_step *step, size_t task, float *scratch) {
    ARGS_OF(transpose_matrices, step->tensors);
    size_t start = task / squares_of(&args) * args.rows * args.columns;
    size_t square = task % squares_of(&args), across = ig_divide_up(args.columns, SQUARE);
    size_t row = square / across * SQUARE, column = square % across * SQUARE;
    size_t rows = IG_MIN(args.rows - row, (size_t)SQUARE);
    size_t columns = IG_MIN(args.columns - column, (size_t)SQUARE);
    ig_matrix x = ig_corner((ig_matrix){ig_from(args.x, start), args.rows}, column, row);
    ig_matrix y = ig_corner((ig_matrix){ig_from(args.y, start), args.columns}, row, column);
    ig_pack_panels_transposed(scratch, x, rows, columns);
    for (size_t r = 0; r < rows; r++)
        for (size_t c = 0; c < columns; c += WIDTH) {
            size_t panel = c / TILE_COLUMNS;
            ig_fetch(y, r + ROWS_AHEAD, c);
            ig_store_typed(
                y.tensor, r * y.row + c, columns - c,
                ig_get_floats(scratch + (panel * rows + r) * TILE_COLUMNS + c % TILE_COLUMNS));
        }
}

static void plan_transposition(ig_cpu_step *step) {
    ARGS_OF(transpose_matrices, step->tensors);
    if (IG_MIN(args.rows, args.columns) < 8) // panels would be mostly padding
        return;
    size_t groups =
        ig_divide_up(args.rows, args.tile_rows) * ig_divide_up(args.columns, TRANSPOSE_COLUMNS);
    step->tasks = step->launch.kernel.grid.groups / groups * squares_of(&args);
    step->scratch_floats = (size_t)SQUARE * SQUARE;
    step->run = transpose_square;
}

enum { DRAWN = 8 }; // vectors whose rounds do not wait for each other

// DRAW_UNIFORM of kernel_math.h, with one counter's four words in each run of four elements.
IG_INLINE void draw_uniform(floats draws[DRAWN], uint counter, uint run, uint key_low,
                            uint key_high) {
    const ig_words place = __builtin_convertvector(iota(), ig_words);
    const ig_words first = (ig_words)(place % 4 == 0), second = (ig_words)(place % 4 == 1),
                   third = (ig_words)(place % 4 == 2);
    const ig_words factors = (first & 0xd2511f53) | (third & 0xcd9e8d57);
    ig_words key = (first & key_low) | (third & key_high), bits[DRAWN];
    UNROLL
    for (uint i = 0; i < DRAWN; i++)
        bits[i] = (first & (counter + (i * WIDTH + place) / 4)) | (second & run);
    for (uint round = 0; round < 10; round++) { // unrolled, GCC would run each vector's in turn
        UNROLL
        for (uint i = 0; i < DRAWN; i++)
            bits[i] = (ig_words)ig_exchange((floats)ig_multiply_even(bits[i], factors), 3) ^
                      (ig_words)((ig_longs)bits[i] >> 32) ^ key;
        key += (first & 0x9e3779b9) | (third & 0xbb67ae85);
    }
    UNROLL
    for (uint i = 0; i < DRAWN; i++)
        draws[i] = (__builtin_convertvector((ig_ints)(bits[i] >> 9), floats) + 0.5F) * 0x1p-23F;
}

static void dropout(const void *arguments, uint first, uint end) {
    ARGS_OF(dropout, arguments);
    const uint run = (uint)load_int(args.run, 0), last = min_uint(end * RANDOM_SPAN, args.count);
    const float factor = 1 / (1 - args.rate);
    for (uint start = first * RANDOM_SPAN; start < last; start += DRAWN * WIDTH) {
        floats luck[DRAWN];
        draw_uniform(luck, start / 4, run, args.key_low, args.key_high);
        UNROLL
        for (uint i = 0; i < DRAWN; i++) {
            uint at = start + i * WIDTH;
            if (at >= last)
                break;
            prefetch(args.x, at + AHEAD);
            prefetch(args.y, at + AHEAD);
            floats x = ig_load_held(args.x, at, last - at);
            ig_store_held(args.y, at, last - at,
                          vselect(luck[i] < args.rate, splat(0), x * factor));
        }
    }
}

// Prefetches the share of the next line, of `size` elements, that goes with some of the `picks`.
// Indices lead anywhere in it, so the hardware cannot.
IG_INLINE void prefetch_next(const float *line, uint size, uint picks, uint pick) {
    if (size <= picks && pick < size)
        ig_fetch_address((uintptr_t)line + (size + pick) * sizeof(float));
}

enum { PICK_RUN = CACHE_LINE / sizeof(float) };

// Along the last axis, in f32.
static void pick_in_lines(const void *arguments, uint first, uint end) {
    ARGS_OF(pick, arguments);
    const int32_t *indices = (const int32_t *)args.indices.data;
    float *y = (float *)args.y.data;
    for (uint at = first * PICK_SPAN, last = min_uint(end * PICK_SPAN, args.count); at < last;) {
        const uint line = at / args.picks, stop = min_uint((line + 1) * args.picks, last);
        const float *x = (const float *)args.x.data + (size_t)line * args.size;
        for (; at + PICK_RUN <= stop; at += PICK_RUN) {
            prefetch_next(x, args.size, args.picks, at - line * args.picks);
            prefetch(args.indices, at + AHEAD);
            prefetch(args.y, at + AHEAD);
            UNROLL
            for (size_t i = 0; i < PICK_RUN; i++)
                y[at + i] = (uint)indices[at + i] < args.size ? x[(uint)indices[at + i]] : NAN;
        }
        for (; at < stop; at++)
            y[at] = (uint)indices[at] < args.size ? x[indices[at]] : NAN;
    }
}

static void add_picks_in_lines(const void *arguments, uint first, uint end) {
    ARGS_OF(add_picks, arguments);
    for (size_t line = first * LINE_SPAN; line < min_uint(end * LINE_SPAN, args.lines); line++) {
        const uint *indices = (const uint *)args.indices.data + line * args.picks;
        const float *dy = (const float *)args.dy.data + line * args.picks;
        float *dx = (float *)args.dx.data + line * args.size;
        size_t at = 0;
        for (; at + PICK_RUN <= args.picks; at += PICK_RUN) {
            prefetch_next(dx, args.size, args.picks, (uint)at);
            prefetch(args.indices, line * args.picks + at + AHEAD);
            prefetch(args.dy, line * args.picks + at + AHEAD);
            UNROLL
            for (size_t i = 0; i < PICK_RUN; i++)
                if (indices[at + i] < args.size)
                    dx[indices[at + i]] += dy[at + i];
        }
        for (; at < args.picks; at++)
            if (indices[at] < args.size)
                dx[indices[at]] += dy[at];
    }
}

// Whether windows cover each pixel exactly once, as in most pooling and all upsampling.
static bool windows_tile(const windows_adjoint_args *args) {
    return args->kind != WINDOW_UNFOLD && args->groups == 1 && !present(args->bias) &&
           !args->rectify && args->size_y == args->stride_y && args->size_x == args->stride_x &&
           (args->padding_y | args->padding_x) == 0 && args->dilation_y == 1 &&
           args->dilation_x == 1 && args->height == args->down * args->size_y &&
           args->width == args->across * args->size_x;
}

static void spread_windows(const void *arguments, uint first, uint end) {
    ARGS_OF(windows_adjoint, arguments);
    for (uint row = first; row < end; row++) {
        uint from = row / args.size_y * args.across * args.channels;
        uint to = row * args.width * args.channels, tap = row % args.size_y * args.size_x;
        FOR_TILE(place, c, args.across, args.channels) {
            uint at = from + place * args.channels + c;
            floats value = load(args.results, at) * args.factor;
            floats chosen = present(args.chosen) ? load(args.chosen, at) : splat(0);
            for (uint j = 0; j < args.size_x; j++) {
                uint pixel = to + (place * args.size_x + j) * args.channels + c;
                store(args.images, pixel,
                      present(args.chosen) ? vselect(chosen == (float)(tap + j), value, splat(0))
                                           : value);
            }
        }
    }
}

static bool is_f32(tensor t) {
    return present(t) && t.dtype == INGOT_F32;
}

void ig_plan_own_kernel(ig_cpu_step *step) {
    const ig_kernel_id id = step->launch.kernel.id;
    if (id == IG_KERNEL_transpose_matrices) {
        plan_transposition(step);
    } else if (id == IG_KERNEL_dropout) {
        step->kernel = dropout;
    } else if (id == IG_KERNEL_pick) {
        ARGS_OF(pick, step->tensors);
        if (args.inner == 1 && is_f32(args.x) && is_f32(args.y))
            step->kernel = pick_in_lines;
    } else if (id == IG_KERNEL_add_picks) {
        ARGS_OF(add_picks, step->tensors);
        if (args.inner == 1 && is_f32(args.dy) && is_f32(args.dx))
            step->kernel = add_picks_in_lines;
    } else if (id == IG_KERNEL_windows_adjoint) {
        ARGS_OF(windows_adjoint, step->tensors);
        if (windows_tile(&args))
            step->kernel = spread_windows;
    }
}
