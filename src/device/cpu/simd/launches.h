// Planning each kind of launch as a step, for the instruction set that is being compiled.
#ifndef IG_CPU_LAUNCHES_H
#define IG_CPU_LAUNCHES_H

#include "device/cpu/simd/vector.h"

#define ig_cpu_plan IG_IN_SET(ig_cpu_plan)
#define ig_plan_matmul IG_IN_SET(ig_plan_matmul)
#define ig_plan_grouped_matmul IG_IN_SET(ig_plan_grouped_matmul)
#define ig_plan_attention IG_IN_SET(ig_plan_attention)
#define ig_plan_attention_backward IG_IN_SET(ig_plan_attention_backward)
#define ig_plan_paged_attention IG_IN_SET(ig_plan_paged_attention)
#define ig_plan_convolution IG_IN_SET(ig_plan_convolution)
#define ig_plan_own_kernel IG_IN_SET(ig_plan_own_kernel)
#define ig_any_kernels IG_IN_SET(ig_any_kernels)
#define ig_f32_kernels IG_IN_SET(ig_f32_kernels)

void ig_cpu_plan(ig_cpu_step *step, size_t threads);
void ig_plan_matmul(ig_cpu_step *step, size_t threads);
void ig_plan_grouped_matmul(ig_cpu_step *step);
void ig_plan_attention(ig_cpu_step *step, size_t threads);
void ig_plan_attention_backward(ig_cpu_step *step, size_t threads);
void ig_plan_paged_attention(ig_cpu_step *step, size_t threads);
void ig_plan_convolution(ig_cpu_step *step, size_t threads);
// Changes a planned one-source kernel to the CPU's own version, if there is one for its case.
void ig_plan_own_kernel(ig_cpu_step *step);

extern const ig_cpu_kernel ig_any_kernels[IG_KERNEL_COUNT], ig_f32_kernels[IG_KERNEL_COUNT];
extern const ig_cpu_kernel ig_bf16_kernels[IG_KERNEL_COUNT]; // only with IG_PAIRS

#endif
