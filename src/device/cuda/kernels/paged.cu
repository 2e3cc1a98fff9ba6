// Attention over a paged cache. A block takes one run of queries, for the heads that share a key
// head; each pair of a query and a head is a row. A warp takes 16 rows, and where the run has fewer
// rows than the block could take, as in decoding, the warps divide its pages instead.
//
// A page goes from global memory straight into the registers of mma.sync, 16 bytes a lane. That
// permutes the elements of a head, so Q is permuted to match and the results are put back.
#include "device/cuda/kernels/mma.cuh"
#include "device/cuda/kernels/paged.h"

constexpr int PAGE = IG_CUDA_PAGE_KEYS, PANEL = IG_CUDA_PANEL, PITCH = IG_CUDA_PAGED_PITCH;
constexpr float NO_LEVEL = -1e30f;

// What a lane keeps of its two rows, which are eight apart. Weights are 2^(score - level).
template <class T, int PANELS> struct rows {
    static constexpr int SUMMED = IG_CUDA_PAGED_SUMMED(PANELS), PARTS = PANELS / SUMMED;
    uint4 q[2][2 * PANELS];
    int2 range[2];
    float level[2] = {NO_LEVEL, NO_LEVEL}, total[2] = {};
    float sums[SUMMED][8][4] = {};

    METHOD int first_panel() const {
        return blockIdx.x % PARTS * SUMMED;
    }

    // `page` is the offset of the lane's head in a page, whose first `count` keys may be read.
    METHOD void add_page(const ig_cuda_paged &a, uint64_t page, int first_key, int count) {
        int quad = threadIdx.x % WARP / 4, member = threadIdx.x % 4;
        auto load = [&](uint64_t tensor, int key, uint column) {
            return key < count && column < a.head_size
                       ? *global<const uint4>(tensor + page + key * a.key_stride + 2 * column)
                       : uint4{};
        };
        uint4 values[4];
        auto load_values = [&](int panel) {
            UNROLL
            for (int i = 0; i < 4; i++)
                values[i] = load(a.v, 2 * member + i % 2 + i / 2 * 8,
                                 (first_panel() + panel) * PANEL + 8 * quad);
        };
        load_values(0);
        float scores[2][4] = {};
        UNROLL
        for (int part = 0; part < 2 * PANELS; part++) {
            uint4 upper = q[0][part], lower = q[1][part];
            UNROLL
            for (int half = 0; half < 2; half++) {
                uint4 k = load(a.k, quad + 8 * half, 32 * part + 8 * member);
                multiply_add<T>(scores[half], {upper.x, lower.x, upper.y, lower.y}, k.x, k.y);
                multiply_add<T>(scores[half], {upper.z, lower.z, upper.w, lower.w}, k.z, k.w);
            }
        }
        uint4 weights = weigh(scores, first_key + 2 * member, a.scale * LOG2_E);
        UNROLL
        for (int panel = 0; panel < SUMMED; panel++) {
            if (panel > 0)
                load_values(panel);
            UNROLL
            for (int i = 0; i < 8; i++) {
                auto paired = [&](uint4 even, uint4 odd) {
                    return __byte_perm((&even.x)[i / 2], (&odd.x)[i / 2], i % 2 ? 0x7632 : 0x5410);
                };
                multiply_add<T>(sums[panel][i], weights, paired(values[0], values[1]),
                                paired(values[2], values[3]));
            }
        }
    }

    METHOD uint4 weigh(float (&scores)[2][4], int key, float scale) {
        uint packed[2][2];
        UNROLL
        for (int row = 0; row < 2; row++) {
            float own[4], raised = level[row];
            UNROLL
            for (int i = 0; i < 4; i++) {
                int at = key + i % 2 + i / 2 * 8;
                bool seen = at >= range[row].x && at < range[row].y;
                own[i] = seen ? scores[i / 2][2 * row + i % 2] * scale : -INFINITY;
                raised = fmaxf(raised, own[i]);
            }
            raised = lanes_max<4>(raised);
            float shrink = quick_exp2(level[row] - raised);
            level[row] = raised;
            UNROLL
            for (float &weight : own)
                weight = quick_exp2(weight - raised);
            total[row] = total[row] * shrink + (own[0] + own[1]) + (own[2] + own[3]);
            packed[row][0] = T::pack(own[0], own[1]);
            packed[row][1] = T::pack(own[2], own[3]);
            UNROLL
            for (int i = 0; i < 16 * SUMMED; i++)
                sums[i / 16][i / 2 % 8][2 * row + i % 2] *= shrink;
        }
        return {packed[0][0], packed[1][0], packed[0][1], packed[1][1]};
    }
};

// Who a block's rows are, and how its warps divide them: warp = way * tiles + tile.
struct division {
    uint first_query, key_head, sharing, row_count, tiles, ways;

    METHOD uint query(uint row) const {
        return first_query + row / sharing;
    }
    METHOD uint head(uint row) const {
        return key_head * sharing + row % sharing;
    }
};

DEVICE float *partial_of(const ig_cuda_paged &a, uint query, uint head, uint split) {
    return global<float>(a.partials) +
           ((uint64_t(query) * a.heads + head) * a.splits + split) * (a.head_size + 2);
}

template <class T>
DEVICE void store_pair(const ig_cuda_paged &a, uint query, uint head, uint column, float2 sums,
                       float level, float total) {
    if (a.sinks)
        total += quick_exp2(global<const float>(a.sinks)[head] * LOG2_E - level);
    float factor = total == 0 ? 0 : 1 / total;
    *global<uint>(a.out + uint64_t(query) * a.out_stride + (head * a.head_size + column) * 2) =
        T::pack(sums.x * factor, sums.y * factor);
}

// Adds up, over the ways, one panel of the upper or lower rows that the warps have put in `shared`.
template <class T>
DEVICE void gather(const ig_cuda_paged &a, const division &d, const float *shared, int half,
                   int panel) {
    for (uint item = threadIdx.x; item < d.tiles * 8 * WARP; item += blockDim.x) {
        uint tile = item / (8 * WARP), line = item / WARP % 8, pair = 2 * (item % WARP);
        uint row = 16 * tile + 8 * half + line, column = panel * PANEL + pair;
        if (row >= d.row_count || column >= a.head_size)
            continue;
        const float *first = shared + (tile * 8 + line) * PITCH;
        uint step = d.tiles * IG_CUDA_PAGED_WARP_FLOATS;
        float level = NO_LEVEL, total = 0;
        float2 sums = {};
#pragma unroll 4
        for (uint way = 0; way < d.ways; way++)
            level = fmaxf(level, first[way * step + PANEL]);
#pragma unroll 4
        for (const float *from = first; from < first + d.ways * step; from += step) {
            float factor = quick_exp2(from[PANEL] - level);
            total = fmaf(factor, from[PANEL + 1], total);
            sums = {fmaf(factor, from[pair], sums.x), fmaf(factor, from[pair + 1], sums.y)};
        }
        if (a.splits == 1) {
            store_pair<T>(a, d.query(row), d.head(row), column, sums, level, total);
            continue;
        }
        float2 *kept = (float2 *)partial_of(a, d.query(row), d.head(row), blockIdx.y);
        kept[column / 2] = sums;
        if (column == 0)
            kept[a.head_size / 2] = {level, total};
    }
}

template <class T, int PANELS>
DEVICE void finish(const ig_cuda_paged &a, const division &d, const rows<T, PANELS> &own) {
    extern __shared__ float4 room[];
    uint member = threadIdx.x % 4;
    float *shared = &room->x, *line = shared + threadIdx.x / 4 * PITCH;
    UNROLL
    for (int half = 0; half < 2; half++) {
        if (half * 8 >= d.row_count)
            break;
        float total = lanes_sum<4>(own.total[half]);
        UNROLL
        for (int panel = 0; panel < own.SUMMED; panel++) {
            const auto &s = own.sums[panel];
            if (half || panel)
                __syncthreads();
            UNROLL
            for (int i = 0; i < 4; i++) {
                int at = i % 2 * 4, of = 2 * half + i / 2;
                ((float4 *)line)[4 * member + i] = {s[at][of], s[at + 1][of], s[at + 2][of],
                                                    s[at + 3][of]};
            }
            if (member == 0)
                *(float2 *)(line + PANEL) = {own.level[half], total};
            __syncthreads();
            gather<T>(a, d, shared, half, own.first_panel() + panel);
        }
    }
}

template <class T, int PANELS> DEVICE void attend(const ig_cuda_paged &a) {
    let_next_start();
    await_inputs();
    uint lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    uint block = blockIdx.x / rows<T, PANELS>::PARTS;
    division d = {block / a.key_heads, block % a.key_heads, a.heads / a.key_heads};
    const int2 *ranges = global<const int2>(a.ranges);
    int2 seen = ranges[d.first_query];
    int2 run = a.runs ? global<const int2>(a.runs)[d.first_query] : int2{0, 1};
    if (run.y == 0)
        return;
    if (run.y > 1)
        seen.y = ranges[d.first_query + run.y - 1].y;
    d.row_count = run.y * d.sharing;
    d.tiles = d.row_count <= 16 ? 1 : d.row_count <= 32 ? 2 : 4;
    d.ways = blockDim.x / WARP / d.tiles;

    rows<T, PANELS> own;
    UNROLL
    for (int half = 0; half < 2; half++) {
        uint row = warp % d.tiles * 16 + 8 * half + lane / 4;
        bool real = row < d.row_count;
        own.range[half] = real ? ranges[d.query(row)] : int2{};
        uint64_t head = a.q + uint64_t(d.query(row)) * a.q_stride + d.head(row) * a.head_size * 2;
        UNROLL
        for (uint part = 0; part < 2 * PANELS; part++) {
            uint column = 32 * part + lane % 4 * 8;
            own.q[half][part] =
                real && column < a.head_size ? *global<const uint4>(head + 2 * column) : uint4{};
        }
    }

    // Warps take pages in turn, so they stay even however long the sequence is. Each lane looks up
    // one of the warp's next 32 pages.
    int step = a.splits * d.ways, end = (seen.y + PAGE - 1) / PAGE;
    for (int index = seen.x / PAGE + blockIdx.y * d.ways + warp / d.tiles; index < end;) {
        int later = index + lane * step;
        uint listed = a.table && later < end ? global<const uint>(a.table)[run.x + later] : later;
        for (int turn = 0; turn < WARP && index < end; turn++, index += step) {
            uint page = min(__shfl_sync(ALL_LANES, listed, turn), a.pages - 1);
            own.add_page(a, page * a.page_stride + d.key_head * a.head_stride, index * PAGE,
                         seen.y - index * PAGE);
        }
    }
    finish(a, d, own);
}

// A block takes one head of one query, and a thread two of its elements.
template <class T> DEVICE void join(const ig_cuda_paged &a) {
    let_next_start();
    await_inputs();
    uint query = blockIdx.x / a.heads, head = blockIdx.x % a.heads;
    float level = NO_LEVEL, total = 0;
    float2 sums = {};
#pragma unroll 8
    for (uint split = 0; split < a.splits; split++) {
        const float2 *kept = (const float2 *)partial_of(a, query, head, split);
        float2 other = kept[threadIdx.x], facts = kept[a.head_size / 2];
        float raised = fmaxf(level, facts.x);
        float mine = quick_exp2(level - raised), theirs = quick_exp2(facts.x - raised);
        level = raised;
        total = total * mine + facts.y * theirs;
        sums = {sums.x * mine + other.x * theirs, sums.y * mine + other.y * theirs};
    }
    store_pair<T>(a, query, head, 2 * threadIdx.x, sums, level, total);
}

#define ATTEND(type, panels)                                                                       \
    extern "C" __global__ void __launch_bounds__(IG_CUDA_PAGED_WARPS(panels) * WARP)               \
        paged_##panels##_##type(const __grid_constant__ ig_cuda_paged a) {                         \
        attend<type, panels>(a);                                                                   \
    }
#define ENTRIES(type)                                                                              \
    ATTEND(type, 1)                                                                                \
    ATTEND(type, 2)                                                                                \
    ATTEND(type, 4)                                                                                \
    ATTEND(type, 8)                                                                                \
    extern "C" __global__ void join_##type(const __grid_constant__ ig_cuda_paged a) {              \
        join<type>(a);                                                                             \
    }

ENTRIES(bf16)
ENTRIES(f16)
