#include "device/cpu/simd/launches.h"

#include "base/sizes.h"

enum {
    TASKS_PER_THREAD = 8, // enough that a thread which starts late does not hold up the rest
    LEAST_TASK_ELEMENTS = 2048,
};

// NOLINTNEXTLINE(readability-non-const-parameter): every task has this signature
static void run_groups(const ig_cpu_step *step, size_t task, float *scratch) {
    (void)scratch;
    uint64_t groups = step->launch.kernel.grid.groups;
    step->kernel(step->tensors, (uint32_t)(groups * task / step->tasks),
                 (uint32_t)(groups * (task + 1) / step->tasks));
}

static const ig_cpu_kernel *kernels_for(const ig_cpu_step *step) {
    const ig_kernel_call *call = &step->launch.kernel;
    bool bf16 = false, f16 = false;
    for (uint32_t i = 0; i < ig_kernels[call->id].tensor_count; i++) {
        bf16 |= step->tensors[i].dtype == INGOT_BF16;
        f16 |= step->tensors[i].dtype == INGOT_F16;
    }
    if (call->grid.sizes % WIDTH != 0 || f16)
        return ig_any_kernels;
#ifdef IG_PAIRS
    if (bf16 && step->set->bf16 != IG_CPU_BF16_WIDENED)
        return ig_bf16_kernels;
#endif
    return bf16 ? ig_any_kernels : ig_f32_kernels;
}

static void plan_kernel(ig_cpu_step *step, size_t threads) {
    const ig_kernel_call *call = &step->launch.kernel;
    const ig_kernel_info *info = &ig_kernels[call->id];
    step->kernel = kernels_for(step)[call->id];
    memcpy(step->tensors + info->tensor_count, call->scalars, info->scalar_count * sizeof(float));

    uint64_t elements = (uint64_t)call->grid.groups * IG_MAX(call->grid.span, 64U);
    size_t tasks = IG_MIN(threads * TASKS_PER_THREAD, ig_divide_up(elements, LEAST_TASK_ELEMENTS));
    step->tasks = IG_MIN(tasks, call->grid.groups);
    step->run = run_groups;
    ig_plan_own_kernel(step);
}

void ig_cpu_plan(ig_cpu_step *step, size_t threads) {
    switch (step->launch.kind) {
    case IG_LAUNCH_KERNEL:
        plan_kernel(step, threads);
        break;
    case IG_LAUNCH_MATMUL:
        if (step->launch.matmul.grouped.count)
            ig_plan_grouped_matmul(step);
        else
            ig_plan_matmul(step, threads);
        break;
    case IG_LAUNCH_ATTENTION:
        ig_plan_attention(step, threads);
        break;
    case IG_LAUNCH_ATTENTION_BACKWARD:
        ig_plan_attention_backward(step, threads);
        break;
    case IG_LAUNCH_PAGED_ATTENTION:
        ig_plan_paged_attention(step, threads);
        break;
    case IG_LAUNCH_CONVOLUTION:
    case IG_LAUNCH_CONVOLUTION_GRADIENT:
        ig_plan_convolution(step, threads);
        break;
    case IG_LAUNCH_CONVOLUTION_ADJOINT: // declined
    case IG_LAUNCH_TRANSFER:            // no back end is given one
        break;
    }
}
