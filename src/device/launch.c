#include "device/launch.h"

#include "base/sizes.h"
#include "device/kernel_args.h"

#include <stdio.h>
#include <string.h>

const ig_kernel_info ig_kernels[IG_KERNEL_COUNT] = {
#define IG_KERNEL_ENTRY(name, source, access, tensors, scalars)                                    \
    {#name, source, access, tensors, scalars},
#include "kernel_list.h"
#undef IG_KERNEL_ENTRY
};

#define IG_KERNEL_ENTRY(name, source, access, tensors, scalars)                                    \
    _Static_assert((tensors) <= IG_MAX_VIEWS && (scalars) <= IG_MAX_SCALARS,                       \
                   #name " has too many arguments");
#include "kernel_list.h"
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

unsigned ig_launch_access(const ig_launch *launch, int view) {
    if (!launch->views[view].buffer)
        return 0;
    if (launch->kind == IG_LAUNCH_KERNEL) {
        char letter = ig_kernels[launch->kernel.id].access[view];
        bool reading = letter == 'r' || (letter == 'u' && !launch->kernel.overwrites);
        return (reading ? IG_READ : 0) | (letter != 'r' ? IG_WRITE : 0);
    }
    if (launch->kind == IG_LAUNCH_MATMUL && view == IG_MATMUL_C && launch->matmul.accumulate)
        return IG_READ | IG_WRITE;
    int first_written = launch->kind == IG_LAUNCH_MATMUL      ? IG_MATMUL_C
                        : launch->kind == IG_LAUNCH_ATTENTION ? IG_ATTENTION_OUT
                                                              : IG_ATTENTION_D_Q;
    return view >= first_written ? IG_WRITE : IG_READ;
}

double ig_launch_flops(const ig_launch *launch) {
    if (launch->kind == IG_LAUNCH_KERNEL)
        return 0;
    if (launch->kind == IG_LAUNCH_MATMUL) {
        const ig_matmul *product = &launch->matmul;
        return 2.0 * product->batch * product->m * product->n * product->k;
    }
    const ig_attention *attention = &launch->attention;
    double seen = (double)attention->keys / IG_MAX(attention->batch, 1U);
    if (attention->longest)
        seen = IG_MIN(seen, (double)attention->longest);
    if (attention->causal)
        seen /= 2;
    if (attention->window)
        seen = IG_MIN(seen, (double)attention->window);
    double products = launch->kind == IG_LAUNCH_ATTENTION ? 2 : 5;
    return products * 2 * attention->queries * seen * attention->heads * attention->head_size;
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

void ig_launch_describe(const ig_launch *launch, char *text, size_t size) {
    const char *dtype = ingot_dtype_name(launch->views[0].dtype);
    if (launch->kind == IG_LAUNCH_KERNEL) {
        snprintf(text, size, "%ux%u", launch->kernel.grid.groups, launch->kernel.grid.span);
    } else if (launch->kind == IG_LAUNCH_MATMUL) {
        const ig_matmul *product = &launch->matmul;
        char batch[16] = "";
        if (product->batch > 1)
            snprintf(batch, sizeof batch, "%u of ", product->batch);
        snprintf(text, size, "%s%ux%ux%u %c%c %s", batch, product->m, product->n, product->k,
                 product->transpose_a ? 't' : 'n', product->transpose_b ? 't' : 'n',
                 product->tf32 && launch->views[0].dtype == INGOT_F32 ? "tf32" : dtype);
    } else {
        const ig_attention *attention = &launch->attention;
        snprintf(text, size, "%ux%u, %u/%u heads of %u %s", attention->queries, attention->keys,
                 attention->heads, attention->key_heads, attention->head_size, dtype);
    }
}

static bool overlap(const ig_view *a, const ig_view *b) {
    return a->buffer == b->buffer && a->offset < b->offset + b->bytes &&
           b->offset < a->offset + a->bytes;
}

bool ig_launch_depends(const ig_launch *later, const ig_launch *earlier) {
    for (int i = 0; i < IG_MAX_VIEWS; i++) {
        unsigned access = ig_launch_access(later, i);
        for (int j = 0; access && j < IG_MAX_VIEWS; j++)
            if (overlap(&later->views[i], &earlier->views[j]) &&
                (access | ig_launch_access(earlier, j)) & IG_WRITE)
                return true;
    }
    return false;
}
