// Every one-source kernel, for f32 in whole vectors.
#define IG_WHOLE_F32
#include "device/cpu/simd/launches.h"
#include "device/cpu/simd/prelude.h"

#include "cpu_kernel_files.h"

#define IG_KERNEL_ENTRY(name, ...) name##_groups,
const ig_cpu_kernel ig_f32_kernels[IG_KERNEL_COUNT] = {
#include "kernel_list.h"
};
