#include "device/launch.h"

#include "base/sizes.h"
#include "device/kernel_args.h"

#include <stdio.h>
#include <string.h>

const ig_kernel_info ig_kernels[IG_KERNEL_COUNT] = {
#define IG_KERNEL_ENTRY(name, source, access, tensors, scalars)                                    \
    {#name, source, access, tensors, scalars},
#include "kernel_list.h"
#include "matrix_kernel_list.h"
#undef IG_KERNEL_ENTRY
};

#define IG_KERNEL_ENTRY(name, source, access, tensors, scalars)                                    \
    _Static_assert((tensors) <= IG_MAX_VIEWS && (scalars) <= IG_MAX_SCALARS,                       \
                   #name " has too many arguments");
#include "kernel_list.h"
#include "matrix_kernel_list.h"
#undef IG_KERNEL_ENTRY

ig_launch ig_kernel_launch(ig_kernel_id id, ig_grid grid, const void *args) {
    const ig_kernel_info *info = &ig_kernels[id];
    ig_launch launch = {.kind = IG_LAUNCH_KERNEL, .label = info->name, .kernel = {id, grid}};
    size_t view_bytes = info->tensor_count * sizeof(ig_view);
    memcpy(launch.views, args, view_bytes);
    memcpy(launch.kernel.scalars, (const char *)args + view_bytes,
           info->scalar_count * sizeof(uint32_t));
    return launch;
}

ig_result_steps ig_convolution_steps(const ig_convolution *c) {
    uint32_t pixel = c->groups * c->outputs, row = c->x.result_length * pixel;
    return (ig_result_steps){c->y.result_first * row + c->x.result_first * pixel,
                             c->y.result_length * row, c->y.result_step * row,
                             c->x.result_step * pixel};
}

// The busiest core decides. It takes as long as one more group would, for want of others to overlap
// with at the end, and each group's sums cost some steps to write and to read back.
ig_parts ig_convolution_parts(const ig_convolution *c, uint32_t tiles, uint32_t step,
                              uint32_t cores) {
    enum { MOST_PARTS = 1024, MOST_SUMS = 16 << 20, STEPS_TO_FINISH = 8 };
    uint64_t steps = ig_divide_up(ig_convolution_places(c), step);
    uint64_t sums = (uint64_t)ig_convolution_patch(c) * c->groups * c->outputs;
    uint64_t best = steps, least = UINT64_MAX;
    for (uint64_t parts = 1; parts <= MOST_PARTS && parts * sums <= MOST_SUMS; parts++) {
        uint64_t each = ig_divide_up(steps, parts);
        uint64_t time = (ig_divide_up(tiles * parts, cores) + 1) * (each + STEPS_TO_FINISH);
        best = time < least ? each : best;
        least = IG_MIN(time, least);
    }
    return (ig_parts){(uint32_t)ig_divide_up(steps, best), (uint32_t)(best * step)};
}

static double matmul_flops(const ig_launch *launch) {
    const ig_matmul *matmul = &launch->matmul;
    if (matmul->grouped.count)
        return 2.0 * matmul->grouped.rows * matmul->n *
               (matmul->transpose_a ? matmul->m : matmul->k);
    return 2.0 * matmul->batch * matmul->m * matmul->n * (matmul->k + matmul->tail.k);
}

static double convolution_flops(const ig_launch *launch) {
    const ig_convolution *c = &launch->convolution;
    return 2.0 * ig_convolution_places(c) * ig_convolution_patch(c) * c->groups * c->outputs;
}

static double attention_flops(const ig_launch *launch) {
    const ig_attention *attention = &launch->attention;
    double seen = (double)attention->keys / IG_MAX(attention->batch, 1U);
    if (attention->longest)
        seen = IG_MIN(seen, (double)attention->longest);
    if (attention->causal)
        seen /= 2;
    if (attention->window)
        seen = IG_MIN(seen, (double)attention->window);
    double matmuls = launch->kind == IG_LAUNCH_ATTENTION ? 2 : 5;
    return matmuls * 2 * attention->queries * seen * attention->heads * attention->head_size;
}

// As if sequences were half of their greatest length.
static double paged_flops(const ig_launch *launch) {
    const ig_paged *p = &launch->paged;
    return 2.0 * p->queries * p->longest * p->heads * p->head_size;
}

static const struct {
    ig_primitive primitive;
    int first_written; // it reads the views before this one, and writes the others
    double (*flops)(const ig_launch *launch);
} kinds[] = {
    [IG_LAUNCH_KERNEL] = {IG_PRIMITIVE_KERNEL}, // its ARGS say what it writes
    [IG_LAUNCH_MATMUL] = {IG_PRIMITIVE_MATMUL, IG_MATMUL_C, matmul_flops},
    [IG_LAUNCH_ATTENTION] = {IG_PRIMITIVE_ATTENTION, IG_ATTENTION_OUT, attention_flops},
    [IG_LAUNCH_ATTENTION_BACKWARD] = {IG_PRIMITIVE_ATTENTION, IG_ATTENTION_D_Q, attention_flops},
    [IG_LAUNCH_PAGED_ATTENTION] = {IG_PRIMITIVE_PAGED_ATTENTION, IG_PAGED_OUT, paged_flops},
    [IG_LAUNCH_CONVOLUTION] = {IG_PRIMITIVE_CONVOLUTION, IG_CONVOLUTION_RESULT, convolution_flops},
    [IG_LAUNCH_CONVOLUTION_GRADIENT] = {IG_PRIMITIVE_CONVOLUTION, IG_CONVOLUTION_PARTS,
                                        convolution_flops},
    [IG_LAUNCH_CONVOLUTION_ADJOINT] = {IG_PRIMITIVE_CONVOLUTION, IG_CONVOLUTION_RESULT,
                                       convolution_flops},
    [IG_LAUNCH_TRANSFER] = {IG_PRIMITIVE_TRANSFER, IG_TRANSFER_TO},
};
_Static_assert(IG_COUNT(kinds) == IG_LAUNCH_KIND_COUNT, "each kind has a row");

ig_primitive ig_primitive_of(const ig_launch *launch) {
    return kinds[launch->kind].primitive;
}

unsigned ig_launch_access(const ig_launch *launch, int view) {
    if (!launch->views[view].buffer)
        return 0;
    if (launch->kind == IG_LAUNCH_KERNEL) {
        char letter = ig_kernels[launch->kernel.id].access[view];
        bool reading = letter == 'r' || (letter == 'u' && !launch->kernel.overwrites);
        return (reading ? IG_READ : 0) | (letter != 'r' ? IG_WRITE : 0);
    }
    if (launch->kind == IG_LAUNCH_MATMUL) {
        if (view == IG_MATMUL_C && launch->matmul.accumulate)
            return IG_READ | IG_WRITE;
        if ((view >= IG_MATMUL_A_SCALE && view != IG_WORKSPACE) ||
            (view == IG_MATMUL_BEFORE && launch->matmul.form >= IG_GATED_GRADIENT))
            return IG_READ;
    }
    return view >= kinds[launch->kind].first_written ? IG_WRITE : IG_READ;
}

double ig_launch_flops(const ig_launch *launch) {
    return kinds[launch->kind].flops ? kinds[launch->kind].flops(launch) : 0;
}

double ig_launch_bytes(const ig_launch *launch) {
    double bytes = 0;
    for (int view = 0; view < IG_MAX_VIEWS; view++) {
        unsigned access = ig_launch_access(launch, view);
        const ig_view *range = &launch->views[view];
        uint64_t touched = range->bytes - range->untouched * ingot_dtype_size(range->dtype);
        if (access && (launch->kind == IG_LAUNCH_KERNEL || view != IG_WORKSPACE))
            bytes += (double)touched * (access == (IG_READ | IG_WRITE) ? 2 : 1);
    }
    return bytes;
}

static const char *type_name(const ig_launch *launch, bool tf32) {
    ingot_dtype dtype = launch->views[0].dtype;
    if (ig_is_fp8_matmul(launch))
        return "fp8";
    return tf32 && dtype == INGOT_F32 ? "tf32" : ingot_dtype_name(dtype);
}

void ig_launch_describe(const ig_launch *launch, char *text, size_t size) {
    const ig_matmul *m = &launch->matmul;
    const ig_attention *a = &launch->attention;
    const ig_convolution *c = &launch->convolution;
    const ig_paged *p = &launch->paged;
    static const char *const forms[] = {"", ", gated", ", gated gradient", ", gradient",
                                        ", exponentials"};
    char batch[16] = "", tail[16] = "";
    switch (ig_primitive_of(launch)) {
    case IG_PRIMITIVE_KERNEL:
        snprintf(text, size, "%ux%u", launch->kernel.grid.groups, launch->kernel.grid.span);
        break;
    case IG_PRIMITIVE_MATMUL:
        if (m->batch > 1)
            snprintf(batch, sizeof batch, "%u of ", m->batch);
        if (m->tail.k)
            snprintf(tail, sizeof tail, "+%u", m->tail.k);
        snprintf(text, size, "%s%ux%ux%u%s %c%c %s%s", batch, m->m, m->n, m->k, tail,
                 m->transpose_a ? 't' : 'n', m->transpose_b ? 't' : 'n', type_name(launch, m->tf32),
                 forms[m->form]);
        break;
    case IG_PRIMITIVE_ATTENTION:
        snprintf(text, size, "%ux%u%s, %u/%u heads of %u %s", a->queries, a->keys,
                 a->tree ? " tree" : "", a->heads, a->key_heads, a->head_size,
                 type_name(launch, false));
        break;
    case IG_PRIMITIVE_PAGED_ATTENTION:
        snprintf(text, size, "%ux%u, %u/%u heads of %u %s", p->queries, p->longest, p->heads,
                 p->key_heads, p->head_size, type_name(launch, false));
        break;
    case IG_PRIMITIVE_CONVOLUTION:
        snprintf(text, size, "%ux%ux%u, %ux%u of %u to %u %s", c->batch, c->y.places, c->x.places,
                 c->y.taps, c->x.taps, c->inputs, c->groups * c->outputs,
                 type_name(launch, c->tf32));
        break;
    case IG_PRIMITIVE_TRANSFER:
        snprintf(text, size, "%s", ig_bytes_text(launch->views[IG_TRANSFER_TO].bytes).text);
        break;
    }
}

static bool same_lattice(const ig_sweep *a, const ig_sweep *b) {
    return a->result_length == b->result_length && a->result_step == b->result_step;
}

// Whether two convolutions write different pixels of one image.
static bool take_turns(const ig_launch *one, const ig_launch *other) {
    if (one->kind != IG_LAUNCH_CONVOLUTION || other->kind != IG_LAUNCH_CONVOLUTION)
        return false;
    const ig_convolution *a = &one->convolution, *b = &other->convolution;
    const ig_view *first = &one->views[IG_CONVOLUTION_RESULT];
    const ig_view *second = &other->views[IG_CONVOLUTION_RESULT];
    return first->offset == second->offset && first->dtype == second->dtype &&
           a->groups * a->outputs == b->groups * b->outputs && same_lattice(&a->y, &b->y) &&
           same_lattice(&a->x, &b->x) &&
           (a->y.result_first != b->y.result_first || a->x.result_first != b->x.result_first);
}

bool ig_launch_depends(const ig_launch *later, const ig_launch *earlier) {
    int shared = take_turns(later, earlier) ? IG_CONVOLUTION_RESULT : -1;
    for (int i = 0; i < IG_MAX_VIEWS; i++) {
        unsigned access = ig_launch_access(later, i);
        for (int j = 0; access && j < IG_MAX_VIEWS; j++)
            if (ig_views_overlap(later->views[i], earlier->views[j]) &&
                (i != shared || j != shared) && (access | ig_launch_access(earlier, j)) & IG_WRITE)
                return true;
    }
    return false;
}
