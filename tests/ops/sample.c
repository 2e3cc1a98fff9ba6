#include "ops/sample.h"

#include "base/dtype.h"
#include "base/random.h"
#include "support/tensors.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// Doubles leave the quotient right to about 1e-9, and few steps this short cross a ReLU's kink.
#define STEP 1e-6
// Small enough that its effects are in proportion to it.
#define BLUR 1e-6

enum {
    PROBE_BUDGET = 200000, // steps of the reference for each operand's random probes
    EDGE_PROBES = 5,
    BLURRED_DRAWS = 2,
    BLURRED_PROBES = 16,
};

static float rounded(double exact, bool narrow) {
    float x = (float)exact;
    return narrow ? ig_f16_to_float(ig_float_to_f16(ig_bf16_to_float(ig_float_to_bf16(x)))) : x;
}

static float draw_real(ig_random *random, double low, double high, bool narrow) {
    return rounded(low + (high - low) * ig_random_uniform(random), narrow);
}

static double draw(const operand *spec, value x, int64_t i, ig_random *random, bool narrow) {
    switch (spec->fill) {
    case FILL_WEIGHT: {
        double bound = sqrt(3.0 / fmax(1, width_of(x)));
        return draw_real(random, -bound, bound, narrow);
    }
    case FILL_DISTINCT:
        return (double)(i * 97 % 251 - 150) / 64 + spec->low;
    case FILL_LISTED_REALS:
        return rounded(spec->list[i], narrow);
    case FILL_LISTED_INTEGERS:
        return spec->list[i];
    case FILL_IDS:
    case FILL_PROMPTED:
        if ((spec->fill == FILL_IDS ? ig_random_uniform(random) : i) < spec->low)
            return INGOT_IGNORE_LABEL;
        return ig_random_below(random, (uint64_t)spec->high);
    case FILL_COUNTING:
        return spec->low + i;
    case FILL_SEQUENCES:
        // The longer a sequence is, the likelier that it ends.
        if (i == 0 || pow((x.data[i - 1] + 1) / spec->high, 3) > ig_random_uniform(random))
            return 0;
        return x.data[i - 1] + 1;
    case FILL_BRANCHES:
        if (i > 0 && ig_random_below(random, (uint64_t)spec->high) == 0)
            return ig_random_below(random, (uint64_t)x.data[i - 1] + 1);
        return i > 0 ? x.data[i - 1] + 1 : 0;
    default:
        return draw_real(random, spec->low, spec->high, narrow);
    }
}

bool has_margins(const row *r, int index) {
    fill kind = r->operands[index].fill;
    return r->margin && (kind == FILL_REALS || kind == FILL_WEIGHT || kind == FILL_DISTINCT);
}

static value lasting_value(ingot_shape shape) {
    int64_t count = ingot_shape_count(shape);
    return (value){.data = allocate(count, sizeof(double)), .shape = shape, .count = count};
}

static sample_operand draw_operand(const row *r, int index, ig_random *random, bool narrow) {
    const operand *spec = &r->operands[index];
    ingot_shape shape = spec->shape;
    if (has_margins(r, index))
        shape.dims[shape.rank - 1] += 2 * r->margin;
    value x = lasting_value(shape);
    for (int64_t i = 0; i < x.count; i++)
        x.data[i] = draw(spec, x, i, random, narrow);
    return (sample_operand){.array = x, .real = spec->fill < FILL_IDS};
}

value sample_apply(const sample *s, const value *operands) {
    const row *r = s->row;
    value x[MAX_OPERANDS];
    for (int i = 0; i < MAX_OPERANDS; i++) {
        x[i] = operands[i];
        if (!has_margins(r, i))
            continue;
        int64_t sizes[] = {r->margin, width_of(x[i]) - 2 * r->margin, r->margin};
        if (is_recorded(x[i])) {
            ingot_tensor parts[3];
            ingot_split(x[i].tensor, -1, sizes, 3, parts);
            x[i] = recorded(parts[1]);
        } else {
            x[i] = op_slice(&x[i], &(options){.axis = -1, .start = sizes[0], .size = sizes[1]});
        }
    }
    options with = r->with;
    with.seed = s->seed;
    return r->op(x, &with);
}

static value reference(const sample *s) {
    value x[MAX_OPERANDS];
    for (int i = 0; i < MAX_OPERANDS; i++)
        x[i] = s->operands[i].array;
    return sample_apply(s, x);
}

static double direction(const sample *s, int64_t element) {
    ig_random random = {s->seed + (uint64_t)element};
    return ig_random_next(&random) >> 63 ? 1 : -1;
}

// How far sum(result * upstream) moves when the operand moves along the probe.
static double response(sample *s, value x, const probe *p, double distance) {
    for (int64_t i = 0, at = p->first; i < p->count; i++, at += p->step)
        x.data[at] += distance * direction(s, at);
    value y = reference(s);
    double sum = 0;
    for (int64_t i = 0; i < y.count; i++)
        sum += (y.data[i] - s->result.data[i]) * s->upstream[i];
    release_values();
    return sum;
}

static double derivative_along(sample *s, sample_operand *o, probe p) {
    double *saved = allocate(p.count, sizeof(double));
    for (int64_t i = 0; i < p.count; i++)
        saved[i] = o->array.data[p.first + i * p.step];
    double forward = response(s, o->array, &p, STEP);
    double backward = response(s, o->array, &p, -2 * STEP);
    for (int64_t i = 0; i < p.count; i++)
        o->array.data[p.first + i * p.step] = saved[i];
    free(saved);
    return (forward - backward) / (2 * STEP);
}

static void add_probe(sample *s, sample_operand *o, probe p) {
    p.derivative = derivative_along(s, o, p);
    o->probes[o->probe_count++] = p;
}

// Probes the whole operand at once, and then each element if that is affordable. If not, it probes
// the edges, where kernels go wrong, and as many random elements as the budget allows.
static void probe_operand(sample *s, sample_operand *o, ig_random *random) {
    int64_t count = o->array.count;
    int64_t affordable = (s->row->swept ? PROBE_BUDGET / 20 : PROBE_BUDGET) / s->work;
    o->probes = allocate(EDGE_PROBES + affordable, sizeof(probe));
    add_probe(s, o, (probe){0, 1, count});
    if (s->row->large)
        return;
    if (count < EDGE_PROBES + affordable) {
        for (int64_t i = 0; i < count; i++)
            add_probe(s, o, (probe){i, 1, 1});
        return;
    }
    int64_t width = width_of(o->array);
    add_probe(s, o, (probe){count - width, 1, width});
    add_probe(s, o, (probe){width - 1, width, count / width});
    if (affordable) {
        add_probe(s, o, (probe){0, 1, 1});
        add_probe(s, o, (probe){count - 1, 1, 1});
    }
    for (int64_t i = 0; i < affordable; i++)
        add_probe(s, o, (probe){(int64_t)ig_random_below(random, count), 1, 1});
}

sample *sample_new(const row *r, uint64_t seed, bool narrow) {
    sample *s = allocate(1, sizeof *s);
    *s = (sample){.row = r, .seed = seed};
    ig_random random = {seed};
    for (int i = 0; i < MAX_OPERANDS; i++)
        if (r->operands[i].fill != FILL_ABSENT)
            s->operands[i] = draw_operand(r, i, &random, narrow);

    value y = reference(s);
    s->result = lasting_value(y.shape);
    memcpy(s->result.data, y.data, y.count * sizeof(double));
    s->work = release_values();
    s->upstream = allocate(y.count, sizeof(float));
    for (int64_t i = 0; i < y.count; i++)
        s->upstream[i] = draw_real(&random, 0.5, 1.5, narrow) * direction(s, ~i);
    return s;
}

// A blurred step scales the gradient that flows back through it just as it scales its value. So the
// blurred reference errs as a device does in both passes, and is as sensitive where terms cancel.
static void measure_spreads(sample *s, uint64_t seed) {
    set_blur(BLUR, seed);
    value y = reference(s);
    for (int64_t i = 0; i < y.count; i++)
        s->spread = fmax(s->spread, fabs(y.data[i] - s->result.data[i]) / BLUR);
    release_values();
    for (sample_operand *o = s->operands; o < s->operands + MAX_OPERANDS; o++) {
        for (int64_t i = 0; i < o->probe_count && i < BLURRED_PROBES; i++) {
            double moved = derivative_along(s, o, o->probes[i]) - o->probes[i].derivative;
            o->spread = fmax(o->spread, fabs(moved) / BLUR / sqrt(o->probes[i].count));
        }
    }
    set_blur(0, 0);
}

void sample_probe(sample *s) {
    ig_random random = {~s->seed};
    for (sample_operand *o = s->operands; o < s->operands + MAX_OPERANDS; o++)
        if (!s->row->forward && o->real && o->array.count)
            probe_operand(s, o, &random);
    for (int draw = 0; draw < BLURRED_DRAWS && s->row->measured; draw++)
        measure_spreads(s, ig_random_next(&random));
}

void sample_free(sample *s) {
    if (!s)
        return;
    for (int i = 0; i < MAX_OPERANDS; i++) {
        free(s->operands[i].array.data);
        free(s->operands[i].probes);
    }
    free(s->result.data);
    free(s->upstream);
    free(s);
}

static bool within(double got, double want, double bound) {
    return isfinite(got) && fabs(got - want) <= bound;
}

// What is zero only by cancellation has no size of its own, and is judged against the operands'.
static bool is_nothing(double largest) {
    return largest < 1e-7;
}

static bool has_no_gradient(const sample_operand *o) {
    double largest = 0;
    for (int64_t i = 0; i < o->probe_count; i++)
        largest = fmax(largest, fabs(o->probes[i].derivative));
    return is_nothing(largest / sqrt(o->array.count));
}

bool result_matches(const sample *s, const float *got, double tolerance) {
    const double *want = s->result.data;
    double largest = 0;
    for (int64_t i = 0; i < s->result.count; i++)
        largest = fmax(largest, fabs(want[i]));
    if (is_nothing(largest))
        largest = 1;
    for (int64_t i = 0; i < s->result.count; i++) {
        double bound = tolerance * (s->row->extreme ? fmax(1, fabs(want[i])) : largest + s->spread);
        if (!within(got[i], want[i], bound)) {
            print_error("element %lld of %lld of the result is %.9g, not %.9g within %.3g\n",
                        (long long)i, (long long)s->result.count, got[i], want[i], bound);
            return false;
        }
    }
    return true;
}

// In f32, since GCC 12 for Arm crashes on a maximum that widens.
static float largest_size(const float *x, int64_t count) {
    float largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = fmaxf(largest, fabsf(x[i]));
    return largest;
}

// Rounding errors add up along a direction as the elements do: by their squares. So a probe is
// judged against the norm of what it covers, or against the largest element if that is more. A
// wild element cannot hide behind the bound that it raises, since the first probe covers them all.
bool gradient_matches(const sample *s, int index, const float *got, double tolerance) {
    const sample_operand *o = &s->operands[index];
    double largest = largest_size(got, o->array.count);
    bool unit = s->row->extreme || has_no_gradient(o);

    // Backwards, since a single element says more about a fault than the whole does.
    for (int64_t n = o->probe_count - 1; n >= 0; n--) {
        const probe *p = &o->probes[n];
        double sum = 0;
        double squares = 0;
        for (int64_t i = 0, at = p->first; i < p->count; i++, at += p->step) {
            sum += got[at] * direction(s, at);
            squares += (double)got[at] * got[at];
        }
        double bound = tolerance * fmax(sqrt(squares), unit ? sqrt(p->count) : largest);
        bound += tolerance * o->spread * sqrt(p->count);
        if (!within(sum, p->derivative, bound)) {
            double sign = direction(s, p->first);
            print_error("operand %d's gradient, over %lld of its %lld elements from %lld in steps "
                        "of %lld, is %.9g, not %.9g within %.3g\n",
                        index, (long long)p->count, (long long)o->array.count, (long long)p->first,
                        (long long)p->step, sign * sum, sign * p->derivative, bound);
            return false;
        }
    }
    return true;
}

bool runs_agree(const sample *s, int index, const float *got, const float *other,
                double tolerance) {
    bool gradient = index >= 0;
    int64_t count = gradient ? s->operands[index].array.count : s->result.count;
    double largest = largest_size(other, count);
    if (gradient ? has_no_gradient(&s->operands[index]) : is_nothing(largest))
        largest = 1;
    double bound = tolerance * (largest + (gradient ? s->operands[index].spread : s->spread));
    for (int64_t i = 0; i < count; i++) {
        if (!within(got[i], other[i], bound)) {
            print_error(
                "element %lld of %s is %.9g in one run and %.9g in another, over %.3g apart\n",
                (long long)i, gradient ? "a gradient" : "the result", got[i], other[i], bound);
            return false;
        }
    }
    return true;
}
