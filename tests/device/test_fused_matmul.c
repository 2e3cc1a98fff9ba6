// Matmuls with a tail, a later form of epilogue or groups, on every back end that takes them,
// against loops in doubles. The operands are eighths, so that every sum is exact in any order and
// in FP8.
#include "views.h"

#include "base/dtype.h"
#include "base/random.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct spec {
    uint32_t m, n, k, tail;
    ingot_dtype dtype;
    ig_epilogue_form form;
    ig_epilogue function;
    bool plain_b, plain_tail; // stored [k, n]
    bool fp8, bias;
    bool sparing; // without the optional outputs
    float size;   // of the bias; 0 for 1
    bool nan;     // one element of A is
    uint32_t run;
    // If `tile` is set, A's rows are groups of `m` times each of GROUP_SHARES, and then padding.
    uint32_t tile;
    bool wide_c; // it is f32
} spec;

// With a tile of 128 and an `m` near it, groups start in both blocks of Hopper's clusters.
static const float GROUP_SHARES[] = {0, 1, 0.01F, 0, 0, 3.1F, 0.5F, 0};
enum { GROUPS = sizeof GROUP_SHARES / sizeof *GROUP_SHARES, IDLE_TILES = 3 };

// Rows are padded, and the padding holds bytes that read as NaN.
typedef struct matrix {
    uint32_t rows, columns, stride;
    float *values; // dense
} matrix;

typedef struct problem {
    spec spec;
    ig_launch launch;
    matrix at[IG_MAX_VIEWS];
    double largest[2];
    int32_t *labels;
    uint32_t ranges[GROUPS][2];
    char name[128];
} problem;

static const float FP8_SCALES[] = {0.5F, 4};

static void *allocate(size_t count, size_t size) {
    void *memory = calloc(count, size);
    require(memory, "out of memory");
    return memory;
}

static uint8_t e4m3_of_eighths(float x) {
    static const uint8_t codes[] = {0, 0x20, 0x28, 0x2c, 0x30, 0x32, 0x34, 0x36, 0x38};
    return isnan(x) ? 0x7f : codes[(int)(fabsf(x) * 8)] | (x < 0 ? 0x80 : 0);
}

// GROUPS for a row of padding.
static size_t group_of(const problem *p, size_t row) {
    size_t group = 0;
    while (p->spec.tile && group < GROUPS &&
           (row < p->ranges[group][0] || row >= p->ranges[group][1]))
        group++;
    return group;
}

// Gives its stride. With i32 it holds FP8 codes. An output starts as NaN.
static uint32_t add_matrix(problem *p, int view, ingot_dtype dtype, uint32_t rows, uint32_t columns,
                           bool input) {
    size_t size = dtype == INGOT_I32 ? 1 : ingot_dtype_size(dtype);
    uint32_t stride = (columns + 23) / 8 * 8;
    matrix *x = &p->at[view];
    *x = (matrix){rows, columns, stride, allocate((size_t)rows * columns, sizeof(float))};
    size_t bytes = (size_t)rows * stride * size;
    uint8_t *image = memset(allocate(bytes, 1), 0xff, bytes);
    ig_random random = {(uint64_t)view + 1};
    for (size_t i = 0; input && i < (size_t)rows * columns; i++) {
        x->values[i] = (float)(floor(ig_random_uniform(&random) * 17) - 8) / 8;
        x->values[i] *= view == IG_MATMUL_BIAS && p->spec.size ? p->spec.size : 1;
        if (p->launch.matmul.transpose_a && view == IG_MATMUL_A &&
            group_of(p, i / columns) == GROUPS)
            x->values[i] = 0;
        if (p->spec.nan && view == IG_MATMUL_A && i == columns)
            x->values[i] = NAN;
        uint8_t *to = image + (i / columns * stride + i % columns) * size;
        if (dtype == INGOT_I32)
            *to = e4m3_of_eighths(x->values[i]);
        else
            ig_convert(to, dtype, &x->values[i], INGOT_F32, 1);
    }
    p->launch.views[view] = view_new(dtype, bytes / ingot_dtype_size(dtype), image);
    free(image);
    return dtype == INGOT_I32 ? stride / 4 : stride;
}

static uint32_t add_right_side(problem *p, int view, ingot_dtype dtype, uint32_t k, bool plain) {
    uint32_t rows = (plain ? k : p->spec.n) * (p->spec.tile ? GROUPS : 1);
    return add_matrix(p, view, dtype, rows, plain ? p->spec.n : k, true);
}

// Gives the number of rows, with the padding.
static uint32_t add_groups(problem *p, uint32_t unit, uint32_t tile) {
    uint32_t row = 0, used = 0;
    for (int i = 0; i < GROUPS; i++) {
        uint32_t count = (uint32_t)ceilf((float)unit * GROUP_SHARES[i]);
        p->ranges[i][0] = row;
        p->ranges[i][1] = row + count;
        row += (count + tile - 1) / tile * tile;
        used += count;
    }
    p->launch.views[IG_MATMUL_RANGES] = view_new(INGOT_I32, 2ULL * GROUPS, p->ranges);
    p->launch.matmul.grouped.count = GROUPS;
    p->launch.matmul.grouped.tile = tile;
    p->launch.matmul.grouped.rows = used;
    return row + IDLE_TILES * tile;
}

// The partial results are dense, so they count as one row.
static void add_epilogue(problem *p) {
    const spec *s = &p->spec;
    ig_matmul *m = &p->launch.matmul;
    uint32_t partials = s->fp8 && s->form ? 2 * IG_MAXIMA : 0;
    if (s->form == IG_GATED && !s->sparing) {
        m->argument_row = add_matrix(p, IG_MATMUL_BEFORE, s->dtype, s->m, s->n, false);
    } else if (s->form == IG_GATED_GRADIENT) {
        m->argument_row = add_matrix(p, IG_MATMUL_BEFORE, s->dtype, s->m, 2 * s->n, true);
        if (!s->sparing)
            m->again_row = add_matrix(p, IG_MATMUL_AGAIN, s->dtype, s->m, s->n, false);
    } else if (s->form == IG_GRADIENT) {
        m->argument_row = add_matrix(p, IG_MATMUL_BEFORE, s->dtype, s->m, s->n, true);
        partials = ig_gradient_parts(s->m) * s->n;
    } else if (s->form == IG_EXPONENTIALS) {
        p->labels = allocate(s->m, sizeof *p->labels);
        for (uint32_t i = 0; i < s->m; i++)
            p->labels[i] = i % 5 == 4 ? -100 : (int32_t)(s->n - 1 - i * 37 % s->n);
        p->launch.views[IG_MATMUL_LABELS] = view_new(INGOT_I32, s->m, p->labels);
        add_matrix(p, IG_MATMUL_TARGETS, INGOT_F32, 1, s->m, false);
        partials = 2 * s->m * ((s->n + s->run - 1) / s->run);
    }
    if (partials && !s->sparing)
        add_matrix(p, IG_MATMUL_PARTIALS, INGOT_F32, 1, partials, false);
}

static void make_problem(problem *p, spec s) {
    *p = (problem){s, {.kind = IG_LAUNCH_MATMUL, .label = "test"}};
    ig_matmul *m = &p->launch.matmul;
    *m = (ig_matmul){1,
                     s.m,
                     s.n,
                     s.k,
                     false,
                     !s.plain_b,
                     .epilogue = s.function,
                     .form = s.form,
                     .run = s.run,
                     .tail = {s.tail, !s.plain_tail}};
    if (s.tile)
        p->spec.m = s.m = m->m = add_groups(p, s.m, s.tile);
    ingot_dtype operand = s.fp8 ? INGOT_I32 : s.dtype;
    m->a.row = add_matrix(p, IG_MATMUL_A, operand, s.m, s.k, true);
    m->b.row = add_right_side(p, IG_MATMUL_B, operand, s.k, s.plain_b);
    m->b.batch = s.tile ? m->b.row * (s.plain_b ? s.k : s.n) : 0;
    uint32_t width = s.form == IG_GATED_GRADIENT ? 2 * s.n : s.form == IG_GATED ? s.n / 2 : s.n;
    m->c.row = add_matrix(p, IG_MATMUL_C, s.wide_c ? INGOT_F32 : s.dtype, s.m, width, false);
    if (s.tail) {
        m->tail.a_row = add_matrix(p, IG_MATMUL_A_TAIL, s.dtype, s.m, s.tail, true);
        m->tail.b_row = add_right_side(p, IG_MATMUL_B_TAIL, s.dtype, s.tail, s.plain_tail);
    }
    if (s.bias)
        add_matrix(p, IG_MATMUL_BIAS, INGOT_F32, 1, s.n * (s.tile ? GROUPS : 1), true);
    add_epilogue(p);
    for (int i = 0; i < 2 && s.fp8; i++)
        p->launch.views[IG_MATMUL_A_SCALE + i] = view_new(INGOT_F32, 1, &FP8_SCALES[i]);
    ig_launch_describe(&p->launch, p->name, sizeof p->name);
}

static void read_output(problem *p, int view) {
    const matrix *x = &p->at[view];
    ingot_dtype dtype = p->launch.views[view].dtype;
    size_t size = ingot_dtype_size(dtype);
    uint8_t *image = view_read(p->launch.views[view]);
    for (size_t row = 0; row < x->rows; row++) {
        const uint8_t *from = image + row * x->stride * size;
        ig_convert(x->values + row * x->columns, INGOT_F32, from, dtype, x->columns);
        for (size_t i = x->columns * size; i < x->stride * size; i++)
            require(from[i] == 0xff, "%s: wrote past row %zu of view %d", p->name, row, view);
    }
    free(image);
}

static double dot(const problem *p, int a, int b, bool plain, size_t row, size_t column) {
    size_t k = p->at[a].columns, down = plain ? p->spec.n : 1, across = plain ? 1 : k;
    size_t first = group_of(p, row) * p->spec.n * k;
    double sum = 0;
    for (size_t i = 0; i < k; i++)
        sum += p->at[a].values[row * k + i] * p->at[b].values[first + column * across + i * down];
    return sum;
}

// The exact sum, and the same rounded to the results' type: an epilogue may take either.
static void sums_at(const problem *p, size_t row, size_t column, double sums[2]) {
    const spec *s = &p->spec;
    double scale = s->fp8 ? FP8_SCALES[0] * FP8_SCALES[1] : 1;
    float sum =
        (float)(scale * dot(p, IG_MATMUL_A, IG_MATMUL_B, s->plain_b, row, column) +
                dot(p, IG_MATMUL_A_TAIL, IG_MATMUL_B_TAIL, s->plain_tail, row, column) +
                (s->bias ? p->at[IG_MATMUL_BIAS].values[group_of(p, row) * s->n + column] : 0));
    float stored, rounded;
    ig_convert(&stored, s->dtype, &sum, INGOT_F32, 1);
    ig_convert(&rounded, INGOT_F32, &stored, s->dtype, 1);
    sums[0] = sum;
    sums[1] = rounded;
}

static double activate(ig_epilogue function, double x) {
    switch (function) {
    case IG_EPILOGUE_RELU:
        return x < 0 ? 0 : x;
    case IG_EPILOGUE_GELU:
        return x / 2 * erfc(-x / sqrt(2));
    case IG_EPILOGUE_GELU_TANH:
        return x / 2 * (1 + tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)));
    case IG_EPILOGUE_SILU:
        return x / (1 + exp(-x));
    default:
        return x;
    }
}

// From the left, which is how ReLU's is defined at 0.
static double slope(ig_epilogue function, double x) {
    return (activate(function, x) - activate(function, x - 1e-7)) / 1e-7;
}

static void expect(problem *p, int view, size_t row, size_t column, double one, double other) {
    const matrix *x = &p->at[view];
    if (!x->values)
        return;
    ingot_dtype dtype = p->spec.dtype;
    double rounding = dtype == INGOT_BF16 ? 0x1p-8 : dtype == INGOT_F16 ? 0x1p-11 : 0x1p-20;
    double got = x->values[row * x->columns + column], bound = rounding * fabs(got) + 3e-5;
    require(isnan(one) ? isnan(got) : fmin(fabs(got - one), fabs(got - other)) <= bound,
            "%s: [%zu, %zu] of view %d is %.9g, not %.9g", p->name, row, column, view, got, one);
    if (view != IG_MATMUL_BEFORE)
        p->largest[view == IG_MATMUL_AGAIN] =
            fmax(p->largest[view == IG_MATMUL_AGAIN], isnan(got) ? INFINITY : fabs(got));
}

// Its shift and its sum.
static const float *run_at(const problem *p, size_t row, size_t column) {
    size_t runs = (p->spec.n + p->spec.run - 1) / p->spec.run;
    return &p->at[IG_MATMUL_PARTIALS].values[2 * (row * runs + column / p->spec.run)];
}

static void check_place(problem *p, size_t row, size_t column) {
    ig_epilogue f = p->spec.function;
    size_t n = p->spec.n;
    double s[2], up[2];
    if (group_of(p, row) == GROUPS) {
        const matrix *c = &p->at[IG_MATMUL_C];
        require(isfinite(c->values[row * c->columns + column]), "%s: row %zu is not written",
                p->name, row);
        return;
    }
    sums_at(p, row, column, s);
    if (p->spec.form == IG_GATED) {
        sums_at(p, row, column + n / 2, up);
        expect(p, IG_MATMUL_BEFORE, row, column, s[1], s[1]);
        expect(p, IG_MATMUL_BEFORE, row, column + n / 2, up[1], up[1]);
        expect(p, IG_MATMUL_C, row, column, activate(f, s[0]) * up[0], activate(f, s[1]) * up[1]);
    } else if (p->spec.form == IG_GATED_GRADIENT) {
        const float *gate = &p->at[IG_MATMUL_BEFORE].values[row * 2 * n + column];
        double value = activate(f, *gate), factor = slope(f, *gate) * gate[n];
        expect(p, IG_MATMUL_C, row, column, s[0] * factor, s[1] * factor);
        expect(p, IG_MATMUL_C, row, column + n, s[0] * value, s[1] * value);
        expect(p, IG_MATMUL_AGAIN, row, column, value * gate[n], value * gate[n]);
    } else if (p->spec.form == IG_GRADIENT) {
        double factor = slope(f, p->at[IG_MATMUL_BEFORE].values[row * n + column]);
        expect(p, IG_MATMUL_C, row, column, s[0] * factor, s[1] * factor);
    } else if (p->spec.form == IG_EXPONENTIALS) {
        double shift = run_at(p, row, column)[0];
        expect(p, IG_MATMUL_C, row, column, exp(s[0] - shift), exp(s[1] - shift));
        if (p->labels[row] == (int32_t)column)
            expect(p, IG_MATMUL_TARGETS, 0, row, s[0], s[1]);
    } else {
        expect(p, IG_MATMUL_C, row, column, activate(f, s[0]), activate(f, s[1]));
    }
}

static void check_maxima(const problem *p) {
    const float *maxima = p->at[IG_MATMUL_PARTIALS].values;
    for (size_t row = 0; maxima && row < 2; row++) {
        double most = 0;
        for (size_t i = 0; i < IG_MAXIMA; i++) {
            require(maxima[row * IG_MAXIMA + i] >= 0, "%s: a maximum is not written", p->name);
            most = fmax(most, maxima[row * IG_MAXIMA + i]);
        }
        require(most == p->largest[row], "%s: the largest is %g, not %g", p->name, most,
                p->largest[row]);
    }
}

static void check_column_sums(const problem *p) {
    const float *partials = p->at[IG_MATMUL_PARTIALS].values, *c = p->at[IG_MATMUL_C].values;
    for (size_t n = p->spec.n, column = 0; partials && column < n; column++) {
        double difference = 0, size = 0;
        for (size_t part = 0; part < ig_gradient_parts(p->spec.m); part++)
            difference += partials[part * n + column];
        for (size_t row = 0; row < p->spec.m; row++) {
            difference -= c[row * n + column];
            size += fabsf(c[row * n + column]);
        }
        require(fabs(difference) <= size * 0x1p-8, "%s: column %zu's sum is off by %g", p->name,
                column, difference);
    }
}

static void check_runs(const problem *p) {
    for (size_t n = p->spec.n, row = 0; row < p->spec.m; row++) {
        for (size_t first = 0; first < n; first += p->spec.run) {
            const float *run = run_at(p, row, first), *c = p->at[IG_MATMUL_C].values + row * n;
            double sum = 0, most = 0;
            for (size_t i = first; i < first + p->spec.run && i < n; i++) {
                sum += c[i];
                most = fmax(most, c[i]);
            }
            require(fmod(run[0], 64) == 0 && fabs(log(most) - 12) < 32.01 &&
                        fabs(run[1] - sum) <= sum * 0x1p-8,
                    "%s: row %zu from %zu on has the shift %g and the sum %g, not %g", p->name, row,
                    first, run[0], run[1], sum);
        }
    }
}

static int taken;

// False if the device declines it.
static bool run_problem(problem *p) {
    ig_choice choice;
    if (!ig_device_choose(test_device, &p->launch, &choice)) {
        printf("    declined: %s\n", p->name);
        return false;
    }
    if (choice.workspace_bytes)
        p->launch.views[IG_WORKSPACE] = view_new(INGOT_F32, choice.workspace_bytes / 4 + 1, NULL);
    run_launch(p->launch);
    for (int view = 0; view < IG_WORKSPACE; view++)
        if (ig_launch_access(&p->launch, view) & IG_WRITE)
            read_output(p, view);
    taken++;
    return true;
}

static void free_problem(problem *p) {
    for (int view = 0; view < IG_MAX_VIEWS; view++) {
        free(p->at[view].values);
        view_free(p->launch.views[view]);
    }
    free(p->labels);
}

static void check(spec s) {
    problem p;
    make_problem(&p, s);
    if (run_problem(&p)) {
        size_t columns = s.form == IG_GATED ? s.n / 2 : s.n;
        for (size_t i = 0; i < p.spec.m * columns; i++)
            check_place(&p, i / columns, i % columns);
        (s.form == IG_GRADIENT       ? check_column_sums
         : s.form == IG_EXPONENTIALS ? check_runs
                                     : check_maxima)(&p);
    }
    free_problem(&p);
}

// The gradient of groups' matrices. Here `k` is the unit of the groups' sizes.
static void check_by_group(spec s, bool accumulate) {
    problem p = {s, {.kind = IG_LAUNCH_MATMUL, .label = "test"}};
    ig_matmul *m = &p.launch.matmul;
    *m = (ig_matmul){1, s.m, s.n, .transpose_a = true, .accumulate = accumulate};
    m->k = add_groups(&p, s.k, s.tile);
    m->a.row = add_matrix(&p, IG_MATMUL_A, s.dtype, m->k, s.m, true);
    m->b.row = add_matrix(&p, IG_MATMUL_B, s.dtype, m->k, s.n, true);
    m->c.row = add_matrix(&p, IG_MATMUL_C, INGOT_F32, GROUPS * s.m, s.n, accumulate);
    m->c.batch = s.m * m->c.row;
    ig_launch_describe(&p.launch, p.name, sizeof p.name);
    const float *a = p.at[IG_MATMUL_A].values, *b = p.at[IG_MATMUL_B].values;
    size_t each = (size_t)s.m * s.n;
    float *sums = allocate(GROUPS * each, sizeof *sums), *c = p.at[IG_MATMUL_C].values;
    memcpy(sums, c, GROUPS * each * sizeof *sums);
    for (size_t row = 0; row < m->k; row++)
        for (size_t group = group_of(&p, row), i = 0; group < GROUPS && i < s.m; i++)
            for (size_t j = 0; j < s.n; j++)
                sums[group * each + i * s.n + j] += a[row * s.m + i] * b[row * s.n + j];
    if (run_problem(&p))
        for (size_t i = 0; i < GROUPS * each; i++)
            require(c[i] == sums[i], "%s: element %zu is %g, not %g", p.name, i, c[i], sums[i]);
    free(sums);
    free_problem(&p);
}

// A test of which the device took nothing counts as skipped.
static void finish(void) {
    int count = taken;
    taken = 0;
    if (count == 0)
        skip();
}

#define EVERY_DTYPE(t) for (ingot_dtype t = INGOT_F32; (t) <= INGOT_F16; (t)++)

static void tails(void **state) {
    (void)state;
    EVERY_DTYPE(t) {
        check((spec){130, 264, 136, 16, t, .bias = true});
        check((spec){40, 72, 64, 8, t, .plain_b = true, .plain_tail = true});
    }
    check((spec){300, 520, 200, 32, INGOT_BF16, .plain_b = true, .plain_tail = true});
    check((spec){70, 72, 808, 16, INGOT_BF16});
    check((spec){1, 256, 72, 48, INGOT_BF16});
    check((spec){17, 256, 72, 48, INGOT_BF16});
    check((spec){70, 136, 40, 200, INGOT_BF16, .plain_tail = true});
    check((spec){33, 35, 37, 5, INGOT_BF16, .bias = true});
    finish();
}

static void gated_activations(void **state) {
    (void)state;
    EVERY_DTYPE(t) {
        check((spec){130, 272, 136, 0, t, IG_GATED, IG_EPILOGUE_SILU});
    }
    check((spec){260, 528, 72, 32, INGOT_BF16, IG_GATED, IG_EPILOGUE_GELU_TANH, .bias = true});
    check((spec){70, 1104, 808, 16, INGOT_BF16, IG_GATED, IG_EPILOGUE_SILU, .plain_b = true});
    check((spec){9, 48, 64, 0, INGOT_BF16, IG_GATED, IG_EPILOGUE_GELU, .sparing = true});
    check((spec){64, 400, 24, 0, INGOT_BF16, IG_GATED, IG_EPILOGUE_RELU, .plain_b = true});
    check((spec){200, 336, 128, 16, INGOT_F16, IG_GATED, IG_EPILOGUE_SILU, .plain_tail = true});
    check((spec){200, 336, 128, 16, INGOT_F16, IG_GATED, IG_EPILOGUE_SILU, .plain_b = true});
    check((spec){1, 9002, 520, 0, INGOT_BF16, IG_GATED, IG_EPILOGUE_SILU, .sparing = true});
    check((spec){2, 44, 64, 0, INGOT_F16, IG_GATED, IG_EPILOGUE_GELU_TANH, .bias = true,
                 .sparing = true});
    check((spec){33, 70, 37, 0, INGOT_BF16, IG_GATED, IG_EPILOGUE_SILU, .nan = true});
    finish();
}

static void gated_gradients(void **state) {
    (void)state;
    const ig_epilogue_form gradient = IG_GATED_GRADIENT;
    EVERY_DTYPE(t) {
        check((spec){130, 264, 136, 0, t, gradient, IG_EPILOGUE_SILU, .plain_b = true});
    }
    check((spec){260, 520, 72, 16, INGOT_BF16, gradient, IG_EPILOGUE_GELU_TANH, .plain_b = true,
                 .plain_tail = true});
    check((spec){9, 48, 64, 0, INGOT_BF16, gradient, IG_EPILOGUE_GELU, .sparing = true});
    check((spec){33, 35, 37, 0, INGOT_BF16, gradient, IG_EPILOGUE_RELU, .plain_b = true});
    finish();
}

static void gradients(void **state) {
    (void)state;
    EVERY_DTYPE(t) {
        check((spec){130, 264, 136, 0, t, IG_GRADIENT, IG_EPILOGUE_GELU_TANH});
    }
    check((spec){260, 520, 72, 16, INGOT_BF16, IG_GRADIENT, IG_EPILOGUE_RELU, .plain_b = true,
                 .plain_tail = true});
    check((spec){130, 264, 136, 0, INGOT_F16, IG_GRADIENT, IG_EPILOGUE_GELU_TANH, .sparing = true});
    check((spec){70, 48, 64, 0, INGOT_BF16, IG_GRADIENT, IG_EPILOGUE_GELU, .sparing = true});
    finish();
}

static void exponentials(void **state) {
    (void)state;
    const uint32_t runs[] = {IG_RUN, IG_SHORT_RUN};
    for (int i = 0; i < 2; i++) {
        check((spec){130, 520, 136, 0, INGOT_BF16, IG_EXPONENTIALS, .run = runs[i]});
        check((spec){70, 1027, 64, 0, INGOT_BF16, IG_EXPONENTIALS, .bias = true, .size = 256,
                     .run = runs[i]});
        check((spec){260, 72, 40, 0, INGOT_BF16, IG_EXPONENTIALS, .plain_b = true, .run = runs[i]});
    }
    // Lavapipe's matrices have no bf16, and these logits are small enough for f16.
    check((spec){70, 139, 16, 0, INGOT_F16, IG_EXPONENTIALS, .bias = true, .run = IG_SHORT_RUN});
    finish();
}

// Few tiles and a long k, which a GPU splits; and a single row, as in decoding.
static void thin_and_deep(void **state) {
    (void)state;
    check((spec){20, 48, 2100, 24, INGOT_F16, IG_GATED, IG_EPILOGUE_SILU, .bias = true});
    check((spec){20, 40, 2100, 8, INGOT_F32, IG_GATED_GRADIENT, IG_EPILOGUE_SILU, .plain_b = true});
    check((spec){1, 176, 1100, 16, INGOT_BF16, IG_GATED, IG_EPILOGUE_SILU});
    check((spec){3, 70, 40, 5, INGOT_F32, IG_GATED, IG_EPILOGUE_SILU, .plain_b = true});
    finish();
}

static void groups(void **state) {
    (void)state;
    const ig_epilogue silu = IG_EPILOGUE_SILU;
    EVERY_DTYPE(t) {
        check((spec){125, 72, 72, 0, t, .bias = true, .tile = IG_LARGE_TILE});
        check((spec){12, 72, 136, 0, t, .bias = true, .tile = IG_SMALL_TILE});
    }
    check((spec){100, 72, 40, 0, INGOT_BF16, .plain_b = true, .tile = IG_LARGE_TILE});
    check((spec){12, 72, 456, 0, INGOT_BF16, .plain_b = true, .tile = IG_SMALL_TILE});
    check((spec){100, 16, 200, 0, INGOT_BF16, .tile = IG_LARGE_TILE});
    check((spec){2, 35, 37, 0, INGOT_BF16, .bias = true, .tile = IG_SMALL_TILE});
    check((spec){100, 80, 24, 0, INGOT_BF16, IG_GATED, silu, .bias = true, .tile = IG_LARGE_TILE});
    check((spec){2, 80, 24, 0, INGOT_BF16, IG_GATED, silu, .tile = IG_SMALL_TILE});
    check((spec){100, 72, 24, 0, INGOT_BF16, IG_GATED_GRADIENT, silu, .plain_b = true,
                 .tile = IG_LARGE_TILE});
    check((spec){100, 80, 24, 16, INGOT_BF16, IG_GATED, silu, .tile = IG_LARGE_TILE});
    check((spec){100, 72, 24, 24, INGOT_BF16, .plain_b = true, .plain_tail = true,
                 .tile = IG_LARGE_TILE});
    // With an f32 result, Hopper runs the kernel that other NVIDIA GPUs use.
    for (int plain = 0; plain <= 1 && test_device_is_gpu(); plain++) {
        check((spec){125, 264, 264, 0, INGOT_BF16, .plain_b = plain, .bias = true,
                     .tile = IG_LARGE_TILE, .wide_c = true});
        check((spec){900, 1040, 136, 0, INGOT_BF16, IG_GATED, silu, .plain_b = plain,
                     .tile = IG_LARGE_TILE});
    }
    finish();
}

static void gradients_of_groups(void **state) {
    (void)state;
    for (int adds = 0; adds <= 1; adds++) {
        check_by_group((spec){72, 72, 50, 0, INGOT_BF16, .tile = IG_LARGE_TILE}, adds);
        check_by_group((spec){40, 24, 25, 0, INGOT_F16, .tile = IG_SMALL_TILE}, adds);
        if (test_device_is_gpu()) {
            check_by_group(
                (spec){776, 520, 80, 0, adds ? INGOT_BF16 : INGOT_F16, .tile = IG_LARGE_TILE},
                adds);
            check_by_group((spec){136, 264, 80, 0, INGOT_BF16, .tile = IG_SMALL_TILE}, adds);
        }
    }
    check_by_group((spec){13, 19, 9, 0, INGOT_F32, .tile = IG_SMALL_TILE}, true);
    finish();
}

static void fp8_operands(void **state) {
    (void)state;
    check((spec){130, 272, 272, 48, INGOT_BF16, .fp8 = true, .bias = true});
    for (int nan = 0; nan <= 1; nan++) {
        check((spec){130, 288, 144, 32, INGOT_BF16, IG_GATED, IG_EPILOGUE_SILU, .fp8 = true,
                     .nan = nan});
        check((spec){130, 272, 144, 16, INGOT_BF16, IG_GATED_GRADIENT, IG_EPILOGUE_SILU,
                     .plain_tail = true, .fp8 = true, .nan = nan});
    }
    finish();
}

static double e4m3_value(uint8_t code) {
    return ldexp(code & 0x80 ? -(8 + (code & 7)) : 8 + (code & 7), (code >> 3 & 15) - 10);
}

// FP8 units may keep fewer bits of a long sum than f32 has. That may cost one unit in the last
// place of bf16, where rounding the operands to FP8 has cost ten times as much.
static void long_fp8_sums(void **state) {
    (void)state;
    enum { SIDE = 2048, DEPTH = 4096, CHECKED = 8 * SIDE };
    if (!ingot_device_get_info(test_device)->matrix_fp8)
        skip();
    uint8_t *codes = allocate(2ULL * SIDE, DEPTH), *other = codes + (size_t)SIDE * DEPTH;
    ig_random random = {1};
    for (size_t i = 0; i < 2ULL * SIDE * DEPTH; i++) // of either sign, over five powers of two
        codes[i] = (uint8_t)(32 + ig_random_uniform(&random) * 40 +
                             (ig_random_uniform(&random) < 0.5 ? 128 : 0));
    ig_launch launch = {.kind = IG_LAUNCH_MATMUL, .label = "test"};
    launch.matmul = (ig_matmul){1,
                                SIDE,
                                SIDE,
                                DEPTH,
                                false,
                                true,
                                .epilogue = IG_EPILOGUE_RELU,
                                .a = {DEPTH / 4},
                                .b = {DEPTH / 4},
                                .c = {SIDE}};
    launch.views[IG_MATMUL_A] = view_new(INGOT_I32, SIDE * DEPTH / 4, codes);
    launch.views[IG_MATMUL_B] = view_new(INGOT_I32, SIDE * DEPTH / 4, other);
    launch.views[IG_MATMUL_C] = view_new(INGOT_BF16, (size_t)SIDE * SIDE, NULL);
    for (int i = 0; i < 2; i++)
        launch.views[IG_MATMUL_A_SCALE + i] = view_new(INGOT_F32, 1, &(float){1});
    if (ig_device_choose(test_device, &launch, &(ig_choice){0})) {
        run_launch(launch);
        uint16_t *c = view_read(launch.views[IG_MATMUL_C]);
        double error = 0, size = 0;
        for (size_t at = 0; at < CHECKED; at++) {
            double sum = 0;
            for (size_t i = 0; i < DEPTH; i++)
                sum += e4m3_value(codes[at / SIDE * DEPTH + i]) *
                       e4m3_value(other[at % SIDE * DEPTH + i]);
            error = hypot(error, ig_bf16_to_float(c[at]) - fmax(sum, 0));
            size = hypot(size, fmax(sum, 0));
        }
        printf("    relative error %.2g\n", error / size);
        assert_true(error <= size * 0x1p-8);
        free(c);
        taken++;
    }
    for (int view = 0; view < IG_MAX_VIEWS; view++)
        view_free(launch.views[view]);
    free(codes);
    finish();
}

// More tiles than a GPU has processors, in more than one band.
static void large_sizes(void **state) {
    (void)state;
    if (test_device_is_gpu()) {
        check((spec){2100, 2312, 72, 16, INGOT_BF16, .bias = true});
        check((spec){2100, 2320, 128, 32, INGOT_BF16, IG_GATED, IG_EPILOGUE_SILU});
        check((spec){2100, 2320, 48, 0, INGOT_BF16, IG_GATED, IG_EPILOGUE_SILU, .fp8 = true});
        check((spec){2100, 2312, 40, 0, INGOT_BF16, IG_GATED_GRADIENT, IG_EPILOGUE_RELU,
                     .plain_b = true});
        check((spec){2100, 2312, 40, 0, INGOT_BF16, IG_GRADIENT, IG_EPILOGUE_RELU});
        check((spec){2100, 2312, 40, 0, INGOT_BF16, IG_EXPONENTIALS, .run = IG_SHORT_RUN});
    }
    finish();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tails),
        cmocka_unit_test(gated_activations),
        cmocka_unit_test(gated_gradients),
        cmocka_unit_test(gradients),
        cmocka_unit_test(exponentials),
        cmocka_unit_test(fp8_operands),
        cmocka_unit_test(thin_and_deep),
        cmocka_unit_test(long_fp8_sums),
        cmocka_unit_test(large_sizes),
        cmocka_unit_test(groups),
        cmocka_unit_test(gradients_of_groups),
    };
    return run_on_devices(tests);
}
