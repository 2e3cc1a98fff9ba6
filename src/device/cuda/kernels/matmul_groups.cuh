// The ranges of a grouped matmul, as its two kernels read them.
#pragma once

#include "device/cuda/kernels/elements.cuh"
#include "device/cuda/kernels/matmul.h"

// A group's first row, and one past its last.
DEVICE uint2 range_of(ig_cuda_groups groups, uint group) {
    return __ldca(reinterpret_cast<const uint2 *>(groups.ranges) + group);
}

// The last group that starts at or before `row`.
DEVICE uint group_at(ig_cuda_groups groups, uint row) {
    uint low = 0;
    _Pragma("unroll 1") for (uint high = groups.count; high - low > 1;) {
        uint middle = (low + high) / 2;
        bool reached = range_of(groups, middle).x <= row;
        low = reached ? middle : low;
        high = reached ? high : middle;
    }
    return low;
}
