#include "device/shaders/tiling.h"

#include "base/sizes.h"

#include <math.h>

// A tiling, with what one core of an H200 takes for a step of it, in microseconds. Other GPUs
// differ in scale far more than in proportion.
typedef struct candidate {
    ig_sh_tiling tiling; // for matrix units, its lanes count subgroups
    double busy;         // the core's own time
    double alone;        // from start to end, if there is no other group to overlap with
    uint32_t resident;   // groups that a core holds at once
} candidate;

static const candidate matrix_candidates[] = {
    {{IG_SH_KHR, 4, 128, 128, 64, 64, 64, 1}, 0.73, 0.87, 2},
    {{IG_SH_KHR, 8, 128, 128, 64, 64, 32, 1}, 1.03, 1.03, 1},
    {{IG_SH_KHR, 8, 128, 128, 32, 64, 32, 1}, 0.52, 0.70, 2},
    {{IG_SH_KHR, 16, 128, 128, 32, 32, 32, 1}, 0.68, 0.70, 1},
    {{IG_SH_KHR, 4, 128, 64, 64, 64, 32, 1}, 0.52, 0.77, 2},
    {{IG_SH_KHR, 4, 64, 64, 128, 32, 32, 1}, 0.66, 0.80, 2},
    {{IG_SH_KHR, 4, 64, 64, 64, 32, 32, 1}, 0.34, 0.62, 4},
    {{IG_SH_KHR, 4, 64, 64, 32, 32, 32, 1}, 0.21, 0.60, 4},
    {{IG_SH_KHR, 4, 32, 32, 64, 16, 16, 2}, 0.20, 0.56, 6},
    {{IG_SH_KHR, 1, 32, 32, 32, 32, 32, 1}, 0.15, 0.70, 8},
};

static const candidate plain_candidates[] = {
    {{IG_SH_PLAIN, 256, 128, 128, 16, 8, 8, 2}, 1.52, 1.70, 1},
    {{IG_SH_PLAIN, 256, 128, 128, 16, 8, 8, 1}, 1.62, 1.75, 1},
    {{IG_SH_PLAIN, 128, 64, 64, 16, 4, 8, 2}, 0.56, 0.68, 4},
    {{IG_SH_PLAIN, 64, 32, 32, 32, 4, 4, 1}, 0.48, 0.70, 6},
};

enum {
    MOST_SPLITS = 64,
    MOST_WORKSPACE = 128 << 20,
    // Lavapipe ends a shader's loops, silently, after some tens of thousands of turns.
    MOST_STEPS = 512,
};

// More of the same H200's figures.
static const double bytes_per_microsecond = 26e3; // for one core
static const double dispatch_microseconds = 2.3;
static const double microseconds_per_result = 1e-4; // starting a tile, and writing it

// As each shader declares it, for the transposes that need most.
uint32_t ig_sh_tiling_shared_bytes(const ig_sh_tiling *tiling, ig_sh_matrix_shape shape) {
    uint32_t m = tiling->m, n = tiling->n, k = tiling->k;
    if (tiling->method == IG_SH_THIN)
        return 16 * m * tiling->lanes;
    if (tiling->method == IG_SH_PLAIN)
        return 4 * tiling->stages * k * (m + n);
    uint32_t operands = 2 * tiling->stages * (k * (m + n) + 8 * (IG_MAX(m, k) + IG_MAX(n, k)));
    uint32_t results =
        4 * (m / tiling->part_m) * (n / tiling->part_n) * shape.m * (tiling->part_n + 8);
    return IG_MAX(operands, results);
}

static bool fits(const ig_sh_features *features, ig_sh_matrix_shape shape,
                 const ig_sh_tiling *tiling) {
    // The smallest tile, 32 by 32, has to do even for narrow subgroups.
    uint32_t most_sums = IG_MAX(tiling->lanes * features->sums_per_lane, 32U * 32);
    if (tiling->lanes > features->max_lanes || tiling->m * tiling->n > most_sums ||
        ig_sh_tiling_shared_bytes(tiling, shape) > features->shared_bytes)
        return false;
    if (!shape.m)
        return true;
    // A part is whole matrices, and each lane moves equally many vectors of 8 elements.
    return tiling->part_m % shape.m == 0 && tiling->part_n % shape.n == 0 &&
           tiling->k % shape.k == 0 &&
           IG_MIN(tiling->m, tiling->n) * tiling->k % (8 * tiling->lanes) == 0;
}

// A part must have room for columns of the gate and of `up`, or for whole runs of logits.
static uint32_t least_part_n(const ig_matmul *product, ig_sh_matrix_shape shape) {
    if (product->form == IG_EXPONENTIALS && shape.m)
        return IG_SHORT_RUN;
    return product->form == IG_GATED ? 2 * (shape.m ? shape.n : 4) : 0;
}

// On matrix units, a gradient's columns are summed over 32 rows of a part, four columns to a lane.
static uint32_t least_part_m(const ig_matmul *product, ig_sh_matrix_shape shape) {
    return product->form == IG_GRADIENT && shape.m ? 32 : 0;
}

static bool suits_form(const ig_sh_features *features, const ig_matmul *product,
                       ig_sh_matrix_shape shape, const ig_sh_tiling *tiling) {
    uint32_t rows = least_part_m(product, shape);
    return tiling->part_n >= least_part_n(product, shape) && tiling->part_m >= rows &&
           (!rows || tiling->part_n <= 4 * features->subgroup_size);
}

static uint64_t tile_count(const ig_matmul *product, const ig_sh_tiling *tiling) {
    return product->batch * ig_divide_up(product->m, tiling->m) *
           ig_divide_up(product->n, tiling->n);
}

static uint64_t bytes_of_one_split(const ig_matmul *product) {
    return sizeof(float) * product->batch * product->m * ig_round_up(product->n, 4);
}

static uint32_t most_splits(const ig_sh_features *features, const ig_matmul *product) {
    if (product->grouped.count)
        return 1;
    uint64_t room = IG_MIN(features->max_buffer_bytes, MOST_WORKSPACE);
    return (uint32_t)IG_MIN(IG_MAX(room / bytes_of_one_split(product), 1U), MOST_SPLITS);
}

// The busiest core decides, so this sees both a last wave that is nearly empty and the waste in
// tiles that hang over an edge.
static double microseconds(const ig_sh_features *features, const ig_matmul *product,
                           const candidate *option, uint32_t splits) {
    const ig_sh_tiling *tiling = &option->tiling;
    uint64_t groups = ig_divide_up(tile_count(product, tiling) * splits, features->cores);
    uint64_t steps = ig_divide_up(ig_divide_up(product->k, splits), tiling->k);
    double step =
        fmax(groups * option->busy, ig_divide_up(groups, option->resident) * option->alone);
    double time = steps * step + microseconds_per_result * groups * tiling->m * tiling->n;
    if (splits == 1)
        return time;
    double bytes = 2.0 * splits * bytes_of_one_split(product);
    return time + dispatch_microseconds + bytes / (bytes_per_microsecond * features->cores);
}

// Its lanes are 0 if none fits.
static ig_sh_tiling quickest(const ig_sh_features *features, const ig_matmul *product,
                             ig_sh_matrix_shape shape) {
    const candidate *options = shape.m ? matrix_candidates : plain_candidates;
    size_t count = shape.m ? IG_COUNT(matrix_candidates) : IG_COUNT(plain_candidates);
    uint32_t most = most_splits(features, product);
    ig_sh_tiling best = {0};
    double least = INFINITY;
    for (size_t i = 0; i < count; i++) {
        candidate option = options[i];
        option.tiling.lanes *= shape.m ? features->subgroup_size : 1;
        if (!fits(features, shape, &option.tiling) ||
            !suits_form(features, product, shape, &option.tiling))
            continue;
        for (uint32_t splits = 1; splits <= most; splits++) {
            double time = microseconds(features, product, &option, splits);
            if (time < least) {
                least = time;
                best = option.tiling;
                best.splits = splits;
            }
        }
    }
    return best;
}

static bool is_thin(const ig_matmul *product) {
    return product->m <= 8 && !product->transpose_a;
}

// Enough loads must be under way to cover memory's delay: from many columns if there are many, and
// else from many places along k.
static ig_sh_tiling thin_tiling(const ig_sh_features *features, const ig_matmul *product,
                                ingot_dtype b_type) {
    uint32_t rows = product->m <= 2 ? product->m : product->m <= 4 ? 4 : 8;
    uint32_t lanes = rows == 8 ? 128 : IG_MIN(features->max_lanes, 256U);
    ig_sh_tiling tiling = {IG_SH_THIN, lanes, rows, 32, lanes, .splits = 1};
    if (product->transpose_b && rows == 1 && ingot_dtype_size(b_type) == 2 &&
        product->k % (8 * lanes) == 0) {
        // A lane asks for 16 elements of four columns at once, which pays only in whole steps.
        tiling.n = product->form == IG_GATED || product->k % (16 * lanes) != 0 ? 8 : 4;
        tiling.k = 64 * lanes / tiling.n;
    } else if (product->transpose_b) {
        bool deep = product->k >= 4 * lanes && product->n < 32 * features->cores &&
                    product->form != IG_GATED;
        tiling.n = deep ? 4 : lanes / 16;
        tiling.k = 16 * lanes / tiling.n;
    }
    uint64_t wanted = 4 * features->cores / tile_count(product, &tiling);
    if (wanted >= 4)
        tiling.splits = (uint32_t)IG_MAX(IG_MIN(wanted, product->k / (2 * tiling.k)), 1U);
    tiling.splits = IG_MIN(tiling.splits, most_splits(features, product));
    return tiling;
}

// Compiling for an emulated device takes longer than most matmuls run, so small ones share a few
// small shaders.
static ig_sh_tiling emulated_tiling(const ig_sh_features *features, const ig_matmul *product,
                                    ig_sh_matrix_shape shape) {
    bool large = (double)product->m * product->n * product->k > (is_thin(product) ? 1.5e5 : 8e6);
    if (is_thin(product))
        return large ? (ig_sh_tiling){0}
                     : (ig_sh_tiling){IG_SH_THIN, 32, 1, 16, 32, .splits = 1, .general = true};
    ig_sh_tiling tiling = {IG_SH_PLAIN, 64, 32, 32, large ? 16 : 4, 4, 4, 1 + large};
    if (shape.m) {
        uint32_t part = IG_MAX(shape.m, shape.n) << large;
        uint32_t lanes = 4 * features->subgroup_size, k = IG_MAX(shape.k, 4 * lanes / part);
        tiling = (ig_sh_tiling){IG_SH_KHR, lanes, 2 * part, 2 * part, k, part, part, 1 + large};
    }
    for (; tiling.part_n < least_part_n(product, shape); tiling.part_n *= 2)
        tiling.n *= 2;
    for (; tiling.part_m < least_part_m(product, shape); tiling.part_m *= 2)
        tiling.m *= 2;
    tiling.general = !large;
    uint32_t wanted = tile_count(product, &tiling) < 16 ? product->k / 1024 : 1;
    tiling.splits = IG_MIN(IG_MAX(wanted, 1U), most_splits(features, product));
    return fits(features, shape, &tiling) && suits_form(features, product, shape, &tiling)
               ? tiling
               : (ig_sh_tiling){0};
}

// A grouped matmul costs what a batch would, if its groups had equally many rows. A few rows take a
// whole tile of the matrix units, which then still keep up with memory.
static ig_matmul as_batch(ig_matmul product, ig_sh_matrix_shape shape) {
    if (!product.grouped.count)
        return product;
    uint32_t rows = IG_MAX(product.grouped.rows, 1U), used = IG_MIN(product.grouped.count, rows);
    uint32_t each =
        (uint32_t)ig_round_up(rows / used, IG_MAX(product.grouped.tile, shape.m ? 16 : 1));
    product.batch = product.transpose_a ? product.grouped.count : used;
    *(product.transpose_a ? &product.k : &product.m) = each;
    return product;
}

ig_sh_tiling ig_sh_choose_tiling(const ig_sh_features *features, const ig_launch *launch) {
    ingot_dtype dtype = launch->views[IG_MATMUL_A].dtype;
    ig_sh_matrix_shape none = {0}, shape = ig_sh_matrix_shape_for(features, dtype);
    if (launch->views[IG_MATMUL_B].dtype != dtype)
        shape = none;
    const ig_matmul batch = as_batch(launch->matmul, shape), *product = &batch;
    ig_sh_tiling tiling = {0};
    if (features->software)
        tiling = emulated_tiling(features, product, shape);
    if (!tiling.lanes && is_thin(product))
        tiling = thin_tiling(features, product, launch->views[IG_MATMUL_B].dtype);
    if (!tiling.lanes)
        tiling = quickest(features, product, shape);
    if (!tiling.lanes)
        tiling = quickest(features, product, none);
    uint64_t steps = ig_divide_up(launch->matmul.k, tiling.k);
    if (features->software)
        tiling.splits = (uint32_t)IG_MAX(tiling.splits, ig_divide_up(steps, MOST_STEPS));
    return tiling;
}
