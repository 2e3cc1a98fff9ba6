// Every one-source kernel, for any element types and rows of any length.
#include "device/cpu/simd/launches.h"
#include "device/cpu/simd/prelude.h"

#include "cpu_kernel_files.h"

#define IG_KERNEL_ENTRY(name, ...) name##_groups,
const ig_cpu_kernel ig_any_kernels[IG_KERNEL_COUNT] = {
#include "kernel_list.h"
};
