// Small kernels that the back end itself needs.
#include "device/cuda/kernels/elements.cuh"

// Notes the time in nanoseconds, for profiles.
extern "C" __global__ void stamp(uint64_t *time) {
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    *time = now;
}

extern "C" __global__ void find_nonzero(const ig_cuda_search a) {
    uint bits = 0;
    for (uint64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < a.words;
         i += gridDim.x * blockDim.x)
        bits |= global<const uint>(a.address)[i];
    if (__syncthreads_or(bits != 0) && threadIdx.x == 0)
        *a.found = 1;
}

DEVICE uint index_of(const ig_cuda_matrix &x, uint batch, uint row, uint column) {
    return batch * x.batch_stride + row * x.row_stride + column * x.column_stride;
}

extern "C" __global__ void convert(const ig_cuda_conversion a) {
    uint i = blockIdx.x * IG_CUDA_CONVERSION_THREADS + threadIdx.x;
    uint column = i % a.n, row = i / a.n % a.m, batch = i / a.n / a.m;
    if (batch >= a.batch)
        return;
    float x = load_one(a.from.tensor, index_of(a.from, batch, row, column));
    if (a.bias.address)
        x += load_one(a.bias, column);
    store_one(a.to.tensor, index_of(a.to, batch, row, column), x);
}

// Any product at all, slowly, for layouts that cuBLASLt refuses. A thread sums one element.
extern "C" __global__ void plain_product(const ig_cuda_product p) {
    constexpr uint TILE = IG_CUDA_PRODUCT_TILE;
    __shared__ float a[TILE][TILE], b[TILE][TILE];
    uint across = (p.n + TILE - 1) / TILE, down = (p.m + TILE - 1) / TILE;
    uint x = threadIdx.x % TILE, y = threadIdx.x / TILE, batch = blockIdx.x / across / down;
    uint row = blockIdx.x / across % down * TILE + y, column = blockIdx.x % across * TILE + x;
    float sum = 0;
    for (uint k = 0; k < p.k; k += TILE) {
        a[y][x] =
            row < p.m && k + x < p.k ? load_one(p.a.tensor, index_of(p.a, batch, row, k + x)) : 0;
        b[y][x] = column < p.n && k + y < p.k
                      ? load_one(p.b.tensor, index_of(p.b, batch, k + y, column))
                      : 0;
        __syncthreads();
        for (uint i = 0; i < TILE; i++)
            sum = fmaf(a[y][i], b[i][x], sum);
        __syncthreads();
    }
    if (row >= p.m || column >= p.n)
        return;
    uint at = index_of(p.c, batch, row, column);
    if (p.bias.address)
        sum += load_one(p.bias, column);
    store_one(p.c.tensor, at, p.accumulate ? sum + load_one(p.c.tensor, at) : sum);
}
