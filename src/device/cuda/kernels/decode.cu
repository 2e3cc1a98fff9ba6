// Attention for a few queries over long ranges, where tiles would be nearly empty and few. A block
// takes one head of one query, or a split of its range, and streams the keys and values once.
#include "device/cuda/kernels/elements.cuh"

constexpr int THREADS = IG_CUDA_DECODE_THREADS;
constexpr int IN_FLIGHT = 4; // keys that a lane loads before it uses any
constexpr float NO_LEVEL = -1e30f;

// One column of a weighted sum of values. The weights are 2^(score - level) and add up to `total`.
struct partial {
    float level = NO_LEVEL, total = 0, sum = 0;

    METHOD void absorb(partial other) {
        float raised = fmaxf(level, other.level);
        float mine = quick_exp2(level - raised), theirs = quick_exp2(other.level - raised);
        *this = {raised, total * mine + other.total * theirs, sum * mine + other.sum * theirs};
    }
};

template <class T> DEVICE void finish(const ig_cuda_attention &a, partial whole) {
    uint head = blockIdx.x % a.heads, query = blockIdx.x / a.heads;
    bool empty = whole.total == 0;
    global<uint16_t>(a.out.address +
                     uint64_t(query) * a.out.stride)[head * a.head_size + threadIdx.x] =
        T::pack(empty ? 0 : whole.sum / whole.total, 0);
    if (a.log_sum && threadIdx.x == 0)
        global<float>(a.log_sum)[head * a.queries + query] =
            empty ? 0 : (whole.level + __log2f(whole.total)) * LN_2;
}

// The workspace is [queries, heads, splits, head_size] of these.
DEVICE partial &kept(const ig_cuda_attention &a, uint split) {
    return global<partial>(
        a.workspace)[(blockIdx.x * a.splits + split) * a.head_size + threadIdx.x];
}

// A crew of `width` lanes, each with eight columns, takes a key at a time.
template <class T> struct crew_sum {
    float level = NO_LEVEL, total = 0, sums[8] = {};

    METHOD void add(const float (&scores)[IN_FLIGHT], const uint4 (&values)[IN_FLIGHT]) {
        float raised = level;
        UNROLL
        for (float score : scores)
            raised = fmaxf(raised, score);
        float shrink = quick_exp2(level - raised);
        level = raised;
        total *= shrink;
        UNROLL
        for (float &sum : sums)
            sum *= shrink;
        UNROLL
        for (int i = 0; i < IN_FLIGHT; i++) {
            float weight = quick_exp2(scores[i] - level), value[8];
            unpack_eight<T>(values[i], value);
            total += weight;
            UNROLL
            for (int j = 0; j < 8; j++)
                sums[j] = fmaf(weight, value[j], sums[j]);
        }
    }
};

template <class T> DEVICE void decode(const ig_cuda_attention &a) {
    int width = a.head_size <= 64 ? 8 : a.head_size <= 128 ? 16 : 32;
    int crews = THREADS / width, crew = threadIdx.x / width, column = threadIdx.x % width * 8;
    uint head = blockIdx.x % a.heads, query = blockIdx.x / a.heads;
    uint key_head = head / (a.heads / a.key_heads);
    auto load = [&](ig_cuda_tokens tokens, uint token, uint of_head, bool wanted) {
        uint64_t row = tokens.address + uint64_t(token) * tokens.stride;
        return wanted && column < a.head_size
                   ? *global<const uint4>(row + (of_head * a.head_size + column) * 2)
                   : uint4{};
    };
    uint4 q = load(a.q, query, head, true);
    const int *range = global<const int>(a.key_ranges) + 2 * query;
    int share = (max(range[1] - range[0], 0) + a.splits - 1) / a.splits;
    int first = range[0] + blockIdx.y * share, end = min(first + share, range[1]);

    crew_sum<T> own;
    for (int start = first; start < end; start += crews * IN_FLIGHT) {
        uint4 keys[IN_FLIGHT], values[IN_FLIGHT];
        float scores[IN_FLIGHT];
        UNROLL
        for (int i = 0; i < IN_FLIGHT; i++) {
            int key = start + i * crews + crew;
            keys[i] = load(a.k, key, key_head, key < end);
            values[i] = load(a.v, key, key_head, key < end);
        }
        UNROLL
        for (int i = 0; i < IN_FLIGHT; i++) {
            float score = lanes_sum<8>(dot_eight<T>(q, keys[i]));
            for (int step = 8; step < width; step *= 2)
                score += __shfl_xor_sync(ALL_LANES, score, step);
            scores[i] = start + i * crews + crew < end ? score * a.scale * LOG2_E : -INFINITY;
        }
        own.add(scores, values);
    }

    __shared__ float levels[THREADS / 8], totals[THREADS / 8], sums[THREADS * 8];
    if (column == 0) {
        levels[crew] = own.level;
        totals[crew] = own.total;
    }
    UNROLL
    for (int j = 0; j < 8; j++)
        sums[threadIdx.x * 8 + j] = own.sums[j];
    __syncthreads();
    if (threadIdx.x >= a.head_size)
        return;
    partial whole;
    for (int other = 0; other < crews; other++)
        whole.absorb({levels[other], totals[other], sums[other * width * 8 + threadIdx.x]});
    if (a.splits == 1)
        finish<T>(a, whole);
    else
        kept(a, blockIdx.y) = whole;
}

// A thread for each column.
template <class T> DEVICE void join(const ig_cuda_attention &a) {
    partial whole;
    for (uint split = 0; split < a.splits; split++)
        whole.absorb(kept(a, split));
    finish<T>(a, whole);
}

#define ENTRY(pass, type)                                                                          \
    extern "C" __global__ void __launch_bounds__(THREADS)                                          \
        pass##_##type(const __grid_constant__ ig_cuda_attention a) {                               \
        pass<type>(a);                                                                             \
    }

ENTRY(decode, bf16)
ENTRY(decode, f16)
ENTRY(join, bf16)
ENTRY(join, f16)
