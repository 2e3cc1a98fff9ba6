// Matmuls whose A has so few rows that B is best read where it lies, once.
#include "device/cpu/simd/matmul.h"
#include "device/cpu/simd/pairs.h"

enum {
    THIN_ROWS = 8,
    DOT_ROWS = 32,
    THIN_DEPTH = 4096,
    THIN_COLUMNS = 4096,
    THIN_LAYERS = 8,
};

// Packs `from` as the slice's A, and adds its product.
static void add_slice(const ig_cpu_step *step, ig_thin_product *slice, ig_matrix from, float *a) {
    bool dots = step->launch.matmul.transpose_b;
#ifdef IG_PAIRS
    if (dots && step->bf16 == IG_CPU_BF16_DOTS) {
        slice->a_row = ig_pair_words(slice->depth);
        ig_pack_pair_rows(a, from, slice->depth, slice->rows);
        ig_add_pair_dots(slice);
        return;
    }
#endif
    slice->a_row = ig_round_up(slice->depth, WIDTH);
    ig_pack_rows(a, slice->a_row, from, slice->rows, slice->depth);
    (dots ? ig_add_dots : ig_add_combinations)(slice);
}

// Sets `sums` to a thin block's sums over the depths from `first` up to `end`.
static void sum_thin(const ig_cpu_step *step, const ig_block *part, size_t first, size_t end,
                     ig_matrix sums, float *a) {
    ig_thin_product slice = {.rows = part->rows,
                             .columns = part->columns,
                             .a = a,
                             .c = (float *)sums.tensor.data,
                             .c_row = sums.row};
    for (size_t r = 0; r < part->rows; r++)
        memset(slice.c + r * sums.row, 0, ig_round_up(part->columns, WIDTH) * sizeof(float));
    for (size_t k = first; k < end; k += THIN_DEPTH) {
        slice.depth = IG_MIN(end - k, (size_t)THIN_DEPTH);
        slice.b = ig_part_of_b(part, k, 0);
        add_slice(step, &slice, ig_part_of_a(part, 0, k), a);
    }
}

static void run_thin(const ig_cpu_step *step, size_t task, float *scratch) {
    ig_block part;
    if (!ig_find_block(step, task, &part))
        return;
    ig_matrix sums = ig_f32_matrix(scratch, step->block.columns);
    sum_thin(step, &part, 0, part.product->k, sums, scratch + part.rows * sums.row);
    ig_finish_rows(&part, sums, 0, part.rows, part.product->accumulate);
}

// Where one layer's sums for a block lie in the workspace.
static ig_matrix layer_sums(const ig_cpu_step *step, const ig_block *part, size_t layer) {
    ig_matrix all = {{step->tensors[IG_WORKSPACE].data, INGOT_F32},
                     ig_round_up(part->product->n, 16)};
    return ig_corner(all, layer * part->rows, part->first_column);
}

static void run_layer(const ig_cpu_step *step, size_t task, float *scratch) {
    ig_block part;
    if (!ig_find_block(step, task / THIN_LAYERS, &part))
        return;
    size_t layer = task % THIN_LAYERS, k = part.product->k;
    sum_thin(step, &part, k * layer / THIN_LAYERS, k * (layer + 1) / THIN_LAYERS,
             layer_sums(step, &part, layer), scratch);
}

static void add_layers(const ig_cpu_step *step) {
    ig_block part;
    for (size_t i = 0; i < step->tasks / THIN_LAYERS && ig_find_block(step, i, &part); i++) {
        ig_matrix sums = layer_sums(step, &part, 0);
        for (size_t r = 0; r < part.rows; r++)
            for (size_t c = 0; c < part.columns; c += WIDTH) {
                floats sum = splat(0);
                for (size_t layer = 0; layer < THIN_LAYERS; layer++)
                    sum += ig_load(sums.tensor, (layer * part.rows + r) * sums.row + c);
                ig_store(sums.tensor, r * sums.row + c, sum);
            }
        ig_finish_rows(&part, sums, 0, part.rows, part.product->accumulate);
    }
}

bool ig_is_thin(const ig_cpu_step *step) {
    const ig_matmul *product = &step->launch.matmul;
    bool dots = product->transpose_b && step->bf16 != IG_CPU_BF16_AMX;
    return !product->transpose_a && product->m <= (dots ? DOT_ROWS : THIN_ROWS);
}

// Some columns of a B stored [k, n] are a short piece of every row, which streams at half the
// speed. So that is first cut into layers of whole rows, whose sums are added at the end.
void ig_plan_thin(ig_cpu_step *step, size_t threads) {
    const ig_matmul *product = &step->launch.matmul;
    bool layered = !product->transpose_b && product->batch == 1 && product->k >= 256 &&
                   product->n <= 2 * THIN_COLUMNS;
    size_t layers = layered ? THIN_LAYERS : 1;
    size_t parts = ig_divide_up(threads * (product->transpose_b ? 4 : 1), product->batch * layers);
    parts = ig_round_up(ig_divide_up(product->n, THIN_COLUMNS), parts);
    step->block.rows = product->m;
    step->block.columns = ig_part_size(product->n, parts, 32);
    step->tasks = ig_block_count(step) * layers;
    step->scratch_floats =
        product->m *
        (step->block.columns + IG_MIN(ig_round_up(product->k, WIDTH), (size_t)THIN_DEPTH));
    step->run = layered ? run_layer : run_thin;
    step->choice.kernel = "matmul_thin";
    step->choice.source = "src/device/cpu/simd/matmul_thin.c";
    if (layered) {
        step->finish = add_layers;
        step->choice.workspace_bytes =
            layers * product->m * ig_round_up(product->n, 16) * sizeof(float);
    }
}
