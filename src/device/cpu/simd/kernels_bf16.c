// Every one-source kernel, for f32 and bf16 in whole vectors, on processors with AVX-512 BF16.
#define IG_WHOLE_BF16
#include "device/cpu/simd/launches.h"
#include "device/cpu/simd/prelude.h"

#include "cpu_kernel_files.h"

#define IG_KERNEL_ENTRY(name, ...) name##_groups,
const ig_cpu_kernel ig_bf16_kernels[IG_KERNEL_COUNT] = {
#include "kernel_list.h"
};
