// Decides whether a conditional node of the running graph runs its body.
#include "device/cuda/kernels/condition.h"

extern "C" __global__ void set_condition(const ig_cuda_condition a) {
    cudaGraphSetConditional(a.handle, *a.live > a.needless_up_to);
}
