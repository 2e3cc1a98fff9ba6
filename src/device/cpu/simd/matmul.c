// Tiled matmuls. For each slice of the depth, a task packs its part of B into panels, which then
// stay in the core's second cache while strips of A pass over them.
#include "device/cpu/simd/matmul.h"

#include "device/cpu/simd/launches.h"
#include "device/cpu/simd/pairs.h"

enum {
    SUM_FLOATS = 128 << 10,               // the sums of a block whose C is not f32
    BAND_ROWS = FETCH_PERIOD * TILE_ROWS, // rows of A that are packed together
    SHORT_ROWS = 128,
    SHORT_WORDS = 512,
    MOST_TAIL = 256,
    F32_PANEL_WORDS = WIDTH == 16 ? 96 << 10 : 48 << 10, // cores with AVX-512 have larger caches
};

// Rows of A, ready to multiply. The strip at row r starts at data[r * row].
typedef struct band {
    const float *data;
    size_t row, a_row, a_step;
} band;

static band band_of_rows(const void *data, size_t row) {
    return (band){data, row, row, 1};
}

// Rows of f32 are read where they lie.
static band f32_band(float *packed, ig_matrix a, bool transposed, size_t depth, size_t rows,
                     size_t readable) {
    if (transposed) {
        ig_pack_strips(packed, a, depth, rows, readable);
        return (band){packed, depth + IG_STRIP_SLACK, 1, TILE_ROWS};
    }
    if (a.tensor.dtype == INGOT_F32)
        return band_of_rows(a.tensor.data, a.row);
    ig_pack_rows(packed, ig_round_up(depth, WIDTH), a, rows, depth);
    return band_of_rows(packed, ig_round_up(depth, WIDTH));
}

#ifdef IG_PAIRS
_Static_assert(BAND_ROWS % IG_AMX_ROWS == 0, "AMX must not read past a band");

// Whole groups of rows of whole, aligned words are read where they lie.
static band pair_band(float *packed, ig_matrix a, bool transposed, size_t depth, size_t rows,
                      size_t readable) {
    (void)readable;
    if (!transposed && rows % IG_AMX_ROWS == 0 && depth % (2 * WIDTH) == 0 && a.row % 2 == 0 &&
        (uintptr_t)a.tensor.data % sizeof(float) == 0)
        return band_of_rows(a.tensor.data, a.row / 2);
    (transposed ? ig_pack_pair_rows_transposed : ig_pack_pair_rows)(packed, a, depth, rows);
    return band_of_rows(packed, ig_pair_words(depth));
}
#endif

// One kind of arithmetic, with the layout and the sizes of blocks that suit it. Sizes in scratch
// memory count 32-bit words.
typedef struct multiplier {
    const char *tiled_name, *short_name;
    size_t per_word;    // elements of the depth
    size_t strip_rows;  // for one call of `multiply`
    size_t most_words;  // in a slice of the depth
    size_t panel_words; // the packed slice of B; two threads may share a second cache
    double pack_cost;   // of an element, in multiply-adds
    void (*pack_panels[2])(float *to, ig_matrix from, size_t depth, size_t columns); // by transpose
    band (*pack_band)(float *packed, ig_matrix a, bool transposed, size_t depth, size_t rows,
                      size_t readable);
    void (*multiply)(const ig_product *product);
} multiplier;

// clang-format off
static const multiplier multipliers[] = {
    [IG_CPU_BF16_WIDENED] = {"matmul_tiled", "matmul_short", 1, TILE_ROWS, 256, F32_PANEL_WORDS, 12,
        {ig_pack_panels, ig_pack_panels_transposed}, f32_band, ig_multiply},
#ifdef IG_PAIRS
    [IG_CPU_BF16_DOTS] = {"matmul_tiled_pairs", "matmul_short_pairs", 2, TILE_ROWS, 384, 96 << 10, 12,
        {ig_pack_pair_panels, ig_pack_pair_panels_transposed}, pair_band, ig_multiply_pairs},
    [IG_CPU_BF16_AMX] = {"matmul_tiled_amx", "matmul_short_amx", 2, BAND_ROWS, 512, 192 << 10, 96,
        {ig_pack_pair_panels, ig_pack_pair_panels_transposed}, pair_band, ig_multiply_amx},
#endif
};
// clang-format on

static size_t words_in(const ig_cpu_step *step, size_t depth) {
    return multipliers[step->bf16].per_word == 2 ? ig_pair_words(depth) : depth;
}

// A slice of `depth` elements, whose B is `panels`. Each band adds its own A and C.
static ig_product slice_of(const ig_cpu_step *step, const float *panels, size_t depth,
                           size_t columns, size_t sum_row, bool add) {
    return (ig_product){.columns = columns,
                        .depth = words_in(step, depth),
                        .b = panels,
                        .b_panel = words_in(step, depth) * TILE_COLUMNS,
                        .b_step = TILE_COLUMNS,
                        .c_row = sum_row,
                        .add = add};
}

// What the strip at `row` fetches of A: the rows of the next, or its share of the next band if that
// is packed.
static ig_ahead ahead_of_strip(const ig_block *part, size_t row, size_t k, size_t depth,
                               bool packed) {
    size_t size = ingot_dtype_size(part->a.tensor.dtype), row_bytes = part->a.row * size;
    if (!part->product->transpose_a) {
        size_t next = row + (packed ? BAND_ROWS : TILE_ROWS);
        return (ig_ahead){ig_address(part->a, next, k), TILE_ROWS, row_bytes, FETCH_PERIOD * size};
    }
    size_t within = row % BAND_ROWS;
    return (ig_ahead){ig_address(part->a, k + depth * within / BAND_ROWS, row - within + BAND_ROWS),
                      BAND_ROWS * size / CACHE_LINE + 1, CACHE_LINE, row_bytes};
}

// All of the next band, for a multiplier that takes whole bands.
static ig_ahead ahead_of_band(const ig_block *part, size_t row, size_t k, size_t depth) {
    const bool transposed = part->product->transpose_a;
    const size_t size = ingot_dtype_size(part->a.tensor.dtype), next = row + BAND_ROWS;
    return (ig_ahead){transposed ? ig_address(part->a, k, next) : ig_address(part->a, next, k),
                      next >= part->rows ? 0
                      : transposed       ? depth
                                         : BAND_ROWS,
                      part->a.row * size, CACHE_LINE,
                      ig_divide_up((transposed ? BAND_ROWS : depth) * size, CACHE_LINE)};
}

// Multiplies one band of A, from depth `k` on, with the panels in `strip`, whose C is the band's.
static void multiply_band(const ig_cpu_step *step, const ig_block *part, ig_product strip,
                          size_t row, size_t rows, size_t k, size_t depth, float *packed) {
    const multiplier *by = &multipliers[step->bf16];
    band a = by->pack_band(packed, ig_part_of_a(part, row, k), part->product->transpose_a, depth,
                           rows, part->rows - row);
    float *c = strip.c;
    strip.a_row = a.a_row;
    strip.a_step = a.a_step;
    for (size_t r = 0; r < rows; r += by->strip_rows) {
        strip.rows = IG_MIN(rows - r, by->strip_rows);
        strip.a = a.data + r * a.row;
        strip.c = c + r * strip.c_row;
        strip.ahead = by->strip_rows == BAND_ROWS
                          ? ahead_of_band(part, row, k, depth)
                          : ahead_of_strip(part, row + r, k, depth, a.data == packed);
        by->multiply(&strip);
    }
}

static size_t sum_columns(const ig_cpu_step *step) {
    return ig_block_halves(&step->launch.matmul) * step->block.columns;
}

static size_t panel_floats(const ig_cpu_step *step, size_t depth) {
    return words_in(step, depth) * sum_columns(step);
}

static size_t band_floats(const ig_cpu_step *step) {
    size_t depth = IG_MAX(step->block.depth, step->launch.matmul.tail.k);
    return BAND_ROWS * ig_round_up(words_in(step, depth) + IG_STRIP_SLACK, WIDTH);
}

static bool sums_in_place(const ig_cpu_step *step) {
    return step->launch.views[IG_MATMUL_C].dtype == INGOT_F32 && !step->launch.matmul.form;
}

// Rows of sums that wait in scratch memory. With one slice, each band is finished before the next.
static size_t sum_rows(const ig_cpu_step *step) {
    return step->block.depth >= step->launch.matmul.k ? BAND_ROWS : step->block.rows;
}

// Packs a slice of the block's B, from `k` on.
static ig_product pack_slice(const ig_cpu_step *step, const ig_block *part, size_t k, size_t depth,
                             float *panels, size_t sum_row, bool add) {
    const ig_matmul *product = part->product;
    const size_t halves = ig_block_halves(product),
                 padded = ig_round_up(part->columns, TILE_COLUMNS);
    for (size_t half = 0; half < halves; half++)
        multipliers[step->bf16].pack_panels[product->transpose_b](
            panels + half * padded * words_in(step, depth),
            ig_part_of_b(part, k, half * ig_block_span(product)), depth, part->columns);
    // Sums in scratch memory have room for whole tiles.
    return slice_of(step, panels, depth, sums_in_place(step) ? part->columns : halves * padded,
                    sum_row, add);
}

// The block of the tail's operands. `thin` takes their sizes.
static ig_block tail_of(const ig_cpu_step *step, ig_block part, ig_matmul *thin) {
    *thin = *part.product;
    thin->k = thin->tail.k;
    thin->transpose_b = thin->tail.transpose_b;
    part.product = thin;
    part.a = ig_corner((ig_matrix){step->tensors[IG_MATMUL_A_TAIL], thin->tail.a_row},
                       part.first_row, 0);
    part.b = (ig_matrix){step->tensors[IG_MATMUL_B_TAIL], thin->tail.b_row};
    part.b = ig_part_of_b(&part, 0, part.first_column);
    return part;
}

static void run_tiled(const ig_cpu_step *step, size_t task, float *scratch) {
    ig_block part;
    if (!ig_find_block(step, task, &part))
        return;
    const ig_matmul *product = part.product;
    const size_t rank = product->tail.k;
    float *panels = scratch, *tail_panels = panels + panel_floats(step, step->block.depth);
    float *packed = tail_panels + panel_floats(step, rank);
    bool in_place = sums_in_place(step);
    bool finished = in_place && !part.bias.data && product->epilogue == IG_EPILOGUE_NONE;
    ig_matrix sums =
        in_place ? part.c : ig_f32_matrix(packed + band_floats(step), sum_columns(step));
    ig_matmul thin;
    ig_block tail = rank ? tail_of(step, part, &thin) : part;
    ig_product tail_slice =
        rank ? pack_slice(step, &tail, 0, rank, tail_panels, sums.row, true) : (ig_product){0};

    for (size_t k = 0; k < product->k; k += step->block.depth) {
        size_t depth = IG_MIN(step->block.depth, product->k - k);
        ig_product slice = pack_slice(step, &part, k, depth, panels, sums.row,
                                      k > 0 || (product->accumulate && in_place));
        for (size_t row = 0; row < part.rows; row += BAND_ROWS) {
            size_t rows = IG_MIN(part.rows - row, (size_t)BAND_ROWS);
            ig_matrix own = ig_corner(sums, in_place ? row : row % sum_rows(step), 0);
            slice.c = tail_slice.c = (float *)own.tensor.data;
            multiply_band(step, &part, slice, row, rows, k, depth, packed);
            if (k + depth < product->k)
                continue;
            if (rank)
                multiply_band(step, &tail, tail_slice, row, rows, 0, rank, packed);
            if (!finished)
                ig_finish_rows(&part, own, row, rows, product->accumulate && !in_place);
        }
    }
}

// Finishes `count` columns of a block from `first` on, whose sums lie transposed.
static void finish_transposed(const ig_block *part, ig_matrix sums, size_t first, size_t count,
                              float *panel) {
    for (size_t column = first; column < first + count; column += TILE_COLUMNS) {
        ig_block piece = *part;
        piece.columns = IG_MIN(first + count - column, (size_t)TILE_COLUMNS);
        piece.c = ig_corner(part->c, 0, column);
        if (part->before.tensor.data)
            piece.before = ig_corner(part->before, 0, column);
        if (part->bias.data)
            piece.bias = ig_from(part->bias, column);
        ig_pack_panels_transposed(panel, ig_corner(sums, column, 0), part->rows, piece.columns);
        ig_finish_rows(&piece, ig_f32_matrix(panel, TILE_COLUMNS), 0, part->rows,
                       part->product->accumulate);
    }
}

// Too few rows would not repay the packing of B. So the two change roles, for the transpose of C:
// A is packed, and the rows of B pass over it.
static void run_short(const ig_cpu_step *step, size_t task, float *scratch) {
    ig_block part;
    if (!ig_find_block(step, task, &part))
        return;
    const ig_block swapped = {part.product, .rows = part.columns, .a = part.b};
    const size_t width = ig_round_up(part.rows, TILE_COLUMNS), end = part.product->k;
    float *packed = scratch + words_in(step, step->block.depth) * width;
    float *panel = packed + band_floats(step);
    ig_matrix sums = ig_f32_matrix(panel + width * TILE_COLUMNS, width);
    for (size_t k = 0; k < end; k += step->block.depth) {
        size_t depth = IG_MIN(step->block.depth, end - k);
        multipliers[step->bf16].pack_panels[true](scratch, ig_part_of_a(&part, 0, k), depth,
                                                  part.rows);
        ig_product slice = slice_of(step, scratch, depth, width, width, k > 0);
        for (size_t column = 0; column < part.columns; column += BAND_ROWS) {
            size_t count = IG_MIN(part.columns - column, (size_t)BAND_ROWS);
            slice.c = (float *)ig_corner(sums, column, 0).tensor.data;
            multiply_band(step, &swapped, slice, column, count, k, depth, packed);
            if (k + depth == end)
                finish_transposed(&part, sums, column, count, panel);
        }
    }
}

// The time, in multiply-adds for each unit of depth, until the last thread has finished its blocks.
// Narrow blocks read A more often, and short ones pack B more often.
static double blocks_cost(const ig_cpu_step *step, size_t rows, size_t columns, size_t threads) {
    const ig_matmul *product = &step->launch.matmul;
    const double pack_b = multipliers[step->bf16].pack_cost;
    const double read_a = product->transpose_a ? pack_b : pack_b / 3;
    size_t tasks = product->batch * ig_divide_up(product->m, rows) *
                   ig_divide_up(ig_block_span(product), columns);
    double each = (rows + pack_b) * (double)(ig_block_halves(product) * columns) + read_a * rows;
    // Threads never keep exactly in step, so a share of one block is spent waiting at the end.
    return each * ((double)ig_divide_up(tasks, threads) + (threads > 1 ? 0.05 : 0));
}

// The depth of nearly equal slices of at most `words`.
static size_t slice_depth(const ig_cpu_step *step, size_t words) {
    size_t k = step->launch.matmul.k, per_word = multipliers[step->bf16].per_word;
    return ig_part_size(k, ig_divide_up(k, words * per_word), 16 * per_word);
}

static void plan_tiled(ig_cpu_step *step, size_t threads) {
    const ig_matmul *product = &step->launch.matmul;
    const multiplier *by = &multipliers[step->bf16];
    size_t depth = slice_depth(step, by->most_words);
    const size_t halves = ig_block_halves(product), span = ig_block_span(product);
    // An epilogue's partial results must not straddle blocks.
    const size_t row_unit = product->form == IG_GRADIENT ? IG_PART_ROWS : by->strip_rows;
    const size_t column_unit = product->form == IG_EXPONENTIALS ? IG_RUN : TILE_COLUMNS;
    size_t most_columns = IG_MIN(by->panel_words / words_in(step, depth), 1024U) / halves;
    most_columns = IG_MAX(most_columns / column_unit, 1U) * column_unit;
    bool in_place = sums_in_place(step);
    size_t least_across = ig_divide_up(span, most_columns);
    size_t least_down = in_place || depth >= product->k
                            ? 1
                            : ig_divide_up(product->m, SUM_FLOATS / halves / most_columns);
    size_t choices = 2 * IG_MIN(threads, 32U);
    double best = INFINITY;
    for (size_t across = least_across; across < least_across + choices; across++)
        for (size_t down = least_down; down < least_down + choices; down++) {
            size_t rows = ig_part_size(product->m, down, row_unit);
            size_t columns = ig_part_size(span, across, column_unit);
            double cost = blocks_cost(step, rows, columns, threads);
            if (cost < best) {
                best = cost;
                step->block.rows = rows;
                step->block.columns = columns;
            }
        }
    step->block.depth = depth;
    step->tasks = ig_block_count(step);
    step->scratch_floats = panel_floats(step, depth) + panel_floats(step, product->tail.k) +
                           band_floats(step) + (in_place ? 0 : sum_rows(step) * sum_columns(step));
    step->run = run_tiled;
    step->choice.kernel = by->tiled_name;
}

static bool is_short(const ig_matmul *product) {
    return product->m <= SHORT_ROWS && !product->transpose_a && product->transpose_b &&
           product->n >= 4 * product->m && product->k >= product->m;
}

static void plan_short(ig_cpu_step *step, size_t threads) {
    const ig_matmul *product = &step->launch.matmul;
    size_t width = ig_round_up(product->m, TILE_COLUMNS);
    const multiplier *by = &multipliers[step->bf16];
    size_t parts = ig_round_up(ig_divide_up(product->n, SUM_FLOATS / 2 / width),
                               ig_divide_up(threads, product->batch));
    step->block.rows = product->m;
    step->block.columns = ig_part_size(product->n, parts, TILE_COLUMNS);
    step->block.depth = slice_depth(step, IG_MIN(by->panel_words / width, (size_t)SHORT_WORDS));
    step->tasks = ig_block_count(step);
    step->scratch_floats =
        (words_in(step, step->block.depth) + TILE_COLUMNS + step->block.columns) * width +
        band_floats(step);
    step->run = run_short;
    step->choice.kernel = by->short_name;
}

// Only tiled matmuls are fused, since the other two kinds gain more from their own loops. The
// gated forms' maxima serve FP8 alone.
static bool can_fuse(const ig_cpu_step *step) {
    const ig_matmul *product = &step->launch.matmul;
    bool maxima = product->form < IG_GRADIENT && step->launch.views[IG_MATMUL_PARTIALS].buffer;
    return !ig_is_thin(step) && !is_short(product) &&
           (product->form != IG_EXPONENTIALS || product->run == IG_RUN) &&
           product->tail.k <= MOST_TAIL && !maxima;
}

void ig_plan_matmul(ig_cpu_step *step, size_t threads) {
    const ig_view *views = step->launch.views;
    if (views[IG_MATMUL_A].dtype == INGOT_BF16 && views[IG_MATMUL_B].dtype == INGOT_BF16)
        step->bf16 = ig_cpu_bf16_of(step->set);
    const ig_matmul *product = &step->launch.matmul;
    if (ig_is_fused_matmul(&step->launch) && !can_fuse(step))
        return;
    if (ig_is_thin(step)) {
        ig_plan_thin(step, threads);
        return;
    }
    if (is_short(product))
        plan_short(step, threads);
    else
        plan_tiled(step, threads);
    step->choice.source = "src/device/cpu/simd/matmul.c";
}
