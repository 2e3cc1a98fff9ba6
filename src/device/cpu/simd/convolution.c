// Convolutions, as matmuls whose patches are gathered a band at a time into the first cache.
#include "device/cpu/simd/blocks.h"
#include "device/cpu/simd/launches.h"

enum {
    MOST_DEPTH = 288,
    MOST_COLUMNS = 192, // so the packed slice of weights takes about what a matmul's does
    MOST_ROWS = 64 * TILE_ROWS,
    BAND_ROWS = 2 * TILE_ROWS,
    // A run of channels is copied in whole vectors, so the last may pass the depth.
    BAND_ROW = MOST_DEPTH + 16,
    PLACES_AHEAD = 48,
    GRADIENT_DEPTH = 128, // places
    GRADIENT_ROWS = 240,  // elements of a patch
    WANTED_TASKS = 32,    // of a weight's gradient, whose parts may not follow the thread count
};

typedef struct place {
    uint32_t item, y, x;
} place;

static place place_at(const ig_convolution *c, size_t number) {
    size_t row = number / c->x.places;
    return (place){(uint32_t)(row / c->y.places), (uint32_t)(row % c->y.places),
                   (uint32_t)(number % c->x.places)};
}

IG_INLINE place next_place(const ig_convolution *c, place at) {
    if (++at.x < c->x.places)
        return at;
    return at.y + 1 < c->y.places ? (place){at.item, at.y + 1} : (place){at.item + 1};
}

// A window's first tap. Coordinates in the padding wrap round, and so does the index with them.
typedef struct corner {
    uint32_t y, x, index;
} corner;

// Some elements of the patches at some places, all of one group.
typedef struct patches {
    const ig_convolution *c;
    size_t readable; // elements of the image
    corner corners[GRADIENT_DEPTH];
    size_t count, first, depth;
} patches;

static void aim(patches *p, size_t group, size_t first_place, size_t count) {
    const ig_convolution *c = p->c;
    place at = place_at(c, first_place);
    p->count = count;
    for (size_t i = 0; i < count; i++, at = next_place(c, at)) {
        uint32_t y = at.y * c->y.stride + (uint32_t)c->y.start;
        uint32_t x = at.x * c->x.stride + (uint32_t)c->x.start;
        uint32_t pixel = (at.item * c->y.length + y) * c->x.length + x;
        p->corners[i] = (corner){y, x, (pixel * c->groups + (uint32_t)group) * c->inputs};
    }
}

// Elements of a patch that lie side by side in the image too.
typedef struct run {
    corner first; // from the window's
    uint32_t length;
} run;

// A run for each tap, and the same runs joined where they touch. Those serve windows that lie
// wholly inside the image, which most do.
typedef struct runs {
    run of_taps[MOST_DEPTH], joined[MOST_DEPTH];
    size_t tap_count, joined_count;
    uint32_t last_tap; // its index
} runs;

static void find_runs(const patches *p, runs *found) {
    const ig_convolution *c = p->c;
    uint32_t channel = (uint32_t)(p->first % c->inputs);
    uint32_t tap = (uint32_t)(p->first / c->inputs);
    found->tap_count = found->joined_count = found->last_tap = 0;
    run *last = NULL;
    for (uint32_t left = (uint32_t)p->depth; left > 0; tap++, channel = 0) {
        uint32_t y = tap / c->x.taps * c->y.dilation, x = tap % c->x.taps * c->x.dilation;
        run own = {{y, x, (y * c->x.length + x) * c->groups * c->inputs + channel},
                   IG_MIN(c->inputs - channel, left)};
        found->of_taps[found->tap_count++] = own;
        if (last && last->first.index + last->length == own.first.index)
            last->length += own.length;
        else
            *(last = &found->joined[found->joined_count++]) = own;
        found->last_tap = own.first.index;
        left -= own.length;
    }
}

// Whole vectors are copied, and the next run overwrites the surplus.
IG_INLINE void copy_run(float *to, ig_matrix image, size_t index, size_t length, size_t readable) {
    if (index + length + WIDTH <= readable)
        for (size_t i = 0; i < length; i += WIDTH)
            ig_put_floats(to + i, ig_load(image.tensor, index + i));
    else
        for (size_t i = 0; i < length; i += WIDTH)
            ig_put_floats(to + i, ig_load_any(image.tensor, index + i, length - i));
}

IG_INLINE void gather_patches(ig_matrix image, float *band, const patches *p, const runs *all) {
    const ig_sweep y = p->c->y, x = p->c->x;
    // A window is inside if its corner is below these, which may be negative.
    const int64_t inner_height = (int64_t)y.length - (int64_t)(y.taps - 1) * y.dilation;
    const int64_t inner_width = (int64_t)x.length - (int64_t)(x.taps - 1) * x.dilation;
    const size_t count = p->count, readable = p->readable;
    const run *joined_end = all->joined + all->joined_count,
              *taps_end = all->of_taps + all->tap_count;
    // The last tap is the first to reach each pixel.
    const uint32_t channels = IG_MIN(p->c->inputs, (uint32_t)MOST_DEPTH);
    const uint32_t ahead = all->last_tap + PLACES_AHEAD * x.stride * p->c->groups * p->c->inputs;
    for (size_t r = 0; r < count; r++) {
        const corner own = p->corners[r];
        float *to = band + r * BAND_ROW;
        for (size_t i = 0; i < channels; i += CACHE_LINE / sizeof(float))
            ig_fetch(image, 0, (uint32_t)(own.index + ahead) + i);
        if (own.y < inner_height && own.x < inner_width) {
            for (const run *at = all->joined; at < joined_end; to += at++->length)
                copy_run(to, image, own.index + at->first.index, at->length, readable);
            continue;
        }
        for (const run *at = all->of_taps; at < taps_end; to += at++->length) {
            const size_t length = at->length;
            if (own.y + at->first.y < y.length && own.x + at->first.x < x.length)
                copy_run(to, image, (uint32_t)(own.index + at->first.index), length, readable);
            else
                for (size_t i = 0; i < length; i += WIDTH)
                    ig_put_floats(to + i, ig_held(splat(0))); // held, or this becomes a call
        }
    }
}

// band[count][BAND_ROW] takes the patches.
static void gather(float *band, const patches *p, const runs *all, ig_cpu_tensor image) {
    IG_FOR_TYPE(gather_patches, ((ig_matrix){image}), band, p, all);
}

// A task's part of a matmul: rows and columns of one group, in one part of the sum.
typedef struct block {
    size_t row, rows, column, columns, group, part;
} block;

static size_t rows_of(const ig_launch *launch) {
    return launch->kind == IG_LAUNCH_CONVOLUTION ? ig_convolution_places(&launch->convolution)
                                                 : ig_convolution_patch(&launch->convolution);
}

static size_t block_count(const ig_cpu_step *step) {
    const ig_convolution *c = &step->launch.convolution;
    return c->groups * ig_divide_up(rows_of(&step->launch), step->block.rows) *
           ig_divide_up(c->outputs, step->block.columns);
}

static block find_block(const ig_cpu_step *step, size_t task) {
    const ig_convolution *c = &step->launch.convolution;
    size_t rows = rows_of(&step->launch), down = ig_divide_up(rows, step->block.rows);
    size_t across = ig_divide_up(c->outputs, step->block.columns);
    size_t row = task % down * step->block.rows,
           column = task / down % across * step->block.columns;
    return (block){row,
                   IG_MIN(step->block.rows, rows - row),
                   column,
                   IG_MIN(step->block.columns, c->outputs - column),
                   task / down / across % c->groups,
                   task / down / across / c->groups};
}

static size_t elements_of(const ig_view *view) {
    return view->bytes / ingot_dtype_size(view->dtype);
}

static void write_places(const ig_cpu_step *step, const block *own, const float *sums, size_t row,
                         size_t rows) {
    const ig_convolution *c = &step->launch.convolution;
    const ig_result_steps steps = ig_convolution_steps(c);
    const ig_cpu_tensor bias = step->tensors[IG_CONVOLUTION_BIAS];
    const ig_cpu_tensor result = step->tensors[IG_CONVOLUTION_RESULT];
    const size_t channel = own->group * c->outputs + own->column, columns = own->columns;
    const bool rectify = c->rectify;
    place at = place_at(c, own->row + row);
    for (size_t r = 0; r < rows; r++, at = next_place(c, at), sums += step->block.columns) {
        size_t to = steps.first + at.item * steps.item + at.y * steps.y + at.x * steps.x + channel;
        for (size_t i = 0; i < columns; i += WIDTH) {
            ig_fetch((ig_matrix){result, steps.x}, PLACES_AHEAD, to + i);
            floats sum = ig_get_floats(sums + i);
            if (bias.data)
                sum += ig_load_part(bias, channel + i, columns - i);
            ig_store_part(result, to + i, columns - i, rectify ? vmax(splat(0), sum) : sum);
        }
    }
}

// For each slice of the depth, the weights stay in the second cache while bands of patches pass.
static void run_forward(const ig_cpu_step *step, size_t task, float *scratch) {
    const ig_convolution *c = &step->launch.convolution;
    const block own = find_block(step, task);
    const size_t depth = ig_convolution_patch(c), sum_row = step->block.columns;
    float *band = scratch, *panels = band + BAND_ROWS * BAND_ROW;
    float *sums = panels + MOST_DEPTH * sum_row;
    ig_matrix weights = {step->tensors[IG_CONVOLUTION_WEIGHT], depth};
    weights = ig_corner(weights, own.group * c->outputs + own.column, 0);
    patches p = {c, elements_of(&step->launch.views[IG_CONVOLUTION_IMAGE])};
    for (; p.first < depth; p.first += p.depth) {
        p.depth = IG_MIN(step->block.depth, depth - p.first);
        runs all;
        find_runs(&p, &all);
        ig_pack_panels_transposed(panels, ig_corner(weights, 0, p.first), p.depth, own.columns);
        for (size_t row = 0; row < own.rows; row += BAND_ROWS) {
            aim(&p, own.group, own.row + row, IG_MIN(own.rows - row, (size_t)BAND_ROWS));
            gather(band, &p, &all, step->tensors[IG_CONVOLUTION_IMAGE]);
            float *band_sums = p.depth == depth ? sums : sums + row * sum_row;
            ig_multiply(&(ig_product){p.count, ig_round_up(own.columns, TILE_COLUMNS), p.depth,
                                      band, BAND_ROW, 1, panels, p.depth * TILE_COLUMNS,
                                      TILE_COLUMNS, band_sums, sum_row, p.first > 0});
            if (p.first + p.depth == depth)
                write_places(step, &own, band_sums, row, p.count);
        }
    }
}

_Static_assert((int)GRADIENT_ROWS <= MOST_DEPTH && (int)BAND_ROWS <= GRADIENT_DEPTH, "");

// The patches, transposed, times the result's gradient.
static void run_gradient(const ig_cpu_step *step, size_t task, float *scratch) {
    const ig_convolution *c = &step->launch.convolution;
    const block own = find_block(step, task);
    const size_t filters = (size_t)c->groups * c->outputs;
    const size_t channel = own.group * c->outputs + own.column;
    const size_t first = own.part * step->block.depth;
    const size_t end = IG_MIN(first + step->block.depth, ig_convolution_places(c));
    float *band = scratch, *panels = band + GRADIENT_DEPTH * BAND_ROW;
    float *sums = (float *)step->tensors[IG_CONVOLUTION_PARTS].data +
                  (own.part * ig_convolution_patch(c) + own.row) * filters + channel;
    ig_matrix d_result = {step->tensors[IG_CONVOLUTION_D_RESULT], filters};
    patches p = {c, elements_of(&step->launch.views[IG_CONVOLUTION_IMAGE]), .first = own.row,
                 .depth = own.rows};
    runs all;
    find_runs(&p, &all);
    for (size_t at = first; at < end; at += GRADIENT_DEPTH) {
        aim(&p, own.group, at, IG_MIN(end - at, (size_t)GRADIENT_DEPTH));
        gather(band, &p, &all, step->tensors[IG_CONVOLUTION_IMAGE]);
        ig_pack_panels(panels, ig_corner(d_result, at, channel), p.count, own.columns);
        ig_multiply(&(ig_product){own.rows, own.columns, p.count, band, 1, BAND_ROW, panels,
                                  p.count * TILE_COLUMNS, TILE_COLUMNS, sums, filters, at > first});
    }
}

// The size of each of the fewest nearly equal pieces of at most `most`, in whole units.
static size_t piece_size(size_t size, size_t most, size_t unit) {
    return ig_round_up(ig_divide_up(size, ig_divide_up(size, most / unit * unit)), unit);
}

static void plan_forward(ig_cpu_step *step, size_t threads) {
    const ig_convolution *c = &step->launch.convolution;
    size_t places = ig_convolution_places(c);
    size_t down = ig_divide_up(places, MOST_ROWS);
    size_t others = c->groups * ig_divide_up(c->outputs, step->block.columns);
    while (down * others % threads != 0 && down * others < 8 * threads)
        down++;
    step->block.rows = ig_round_up(ig_divide_up(places, down), TILE_ROWS);
    step->block.depth = piece_size(ig_convolution_patch(c), MOST_DEPTH, 16);
    step->tasks = block_count(step);
    step->scratch_floats =
        BAND_ROWS * BAND_ROW + (MOST_DEPTH + step->block.rows) * step->block.columns;
    step->run = run_forward;
    step->choice.kernel = "convolution";
}

static void plan_gradient(ig_cpu_step *step) {
    const ig_convolution *c = &step->launch.convolution;
    size_t places = ig_convolution_places(c);
    step->block.rows = piece_size(ig_convolution_patch(c), GRADIENT_ROWS, TILE_ROWS);
    size_t parts = ig_divide_up(WANTED_TASKS, block_count(step));
    step->block.depth = ig_round_up(ig_divide_up(places, parts), 4 * GRADIENT_DEPTH);
    step->choice.parts = (uint32_t)ig_divide_up(places, step->block.depth);
    step->tasks = block_count(step) * step->choice.parts;
    step->scratch_floats = GRADIENT_DEPTH * (BAND_ROW + step->block.columns);
    step->run = run_gradient;
    step->choice.kernel = "convolution_gradient";
}

void ig_plan_convolution(ig_cpu_step *step, size_t threads) {
    step->block.columns = piece_size(step->launch.convolution.outputs, MOST_COLUMNS, TILE_COLUMNS);
    if (step->launch.kind == IG_LAUNCH_CONVOLUTION)
        plan_forward(step, threads);
    else
        plan_gradient(step);
    step->choice.source = "src/device/cpu/simd/convolution.c";
}
