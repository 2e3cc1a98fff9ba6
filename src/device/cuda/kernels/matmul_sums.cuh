// The main loop of Hopper's matmul kernel: one thread copies operands into a ring of stages, and
// two teams multiply them.
#pragma once

#include "device/cuda/kernels/matmul_layout.cuh"

// How the operands are stored. A's rows run along k, except for the gradient of groups' matrices,
// where both operands have a row for each k.
enum operands { B_PLAIN, B_TRANSPOSED, FP8, A_TRANSPOSED };

// The matrix of B that a block multiplies by.
struct right_matrix {
    uint group, rows; // it is the matrix of that number, among ones of so many rows
    bool shared;      // with the other block of the cluster
};

// Each block copies its own rows of A. If the two blocks of the cluster share their B, each copies
// one half of it for both.
DEVICE void copy_stage(ring<STAGES> &at, const ig_cuda_map &a, const ig_cuda_map &b, tile t, uint k,
                       operands kind, right_matrix matrix = {0, 0, true}) {
    constexpr uint16_t BOTH = (1 << CLUSTER) - 1;
    uint stage = shared_start() + at.stage * STAGE_BYTES;
    uint full = shared_start() + STAGE_FULL + at.stage * BARRIER_BYTES;
    uint top = matrix.group * matrix.rows;
    auto copy_half = [&](uint half, auto copy) {
        uint to = stage + A_BYTES + half * HALF * ROW_BYTES;
        uint column = half ? t.second_column : t.column;
        if (kind == B_TRANSPOSED || kind == FP8) {
            copy(to, k, top + column);
        } else {
            copy(to, column, top + k);
            copy(to + TILE_BYTES, column + TILE, top + k);
        }
    };
    await_phase(shared_start() + STAGE_EMPTY + at.stage * BARRIER_BYTES, at.parity ^ 1);
    arrive_expecting(full, STAGE_BYTES);
    if (kind == A_TRANSPOSED) {
        copy_box(stage, a, t.row, k, full);
        copy_box(stage + TILE_BYTES, a, t.row + TILE, k, full);
    } else {
        copy_box(stage, a, k, t.row, full);
    }
    if (matrix.shared) {
        copy_half(blockIdx.x % CLUSTER,
                  [&](uint to, uint x, uint y) { multicast_box(to, b, x, y, full, BOTH); });
    } else {
        for (uint half = 0; half < 2; half++)
            copy_half(half, [&](uint to, uint x, uint y) { copy_box(to, b, x, y, full); });
    }
    at.advance();
}

DEVICE right_matrix matrix_of(const arguments &args, tile t) {
    if (!args.groups.ranges)
        return {0, 0, true};
    uint group = group_at(args.groups, t.row);
    bool shared = blockIdx.x % CLUSTER ? range_of(args.groups, group).x < t.row
                                       : group + 1 == args.groups.count ||
                                             range_of(args.groups, group + 1).x > t.row + ROWS;
    return {group, args.group_rows, shared};
}

template <operands KIND> DEVICE void copy_operands(const arguments &args) {
    constexpr uint DEPTH = KIND == FP8 ? 2 * TILE : TILE;
    ring<STAGES> at;
    if constexpr (KIND == A_TRANSPOSED)
        each_group_tile(args, [&](tile t, uint, uint2 range) {
            for (uint k = range.x; k < range.y; k += DEPTH)
                copy_stage(at, args.a, args.b, t, k, KIND);
        });
    else
        each_tile(args, [&](tile t) {
            right_matrix matrix = matrix_of(args, t);
            for (uint step = 0, steps = steps_of(args, t); step < steps; step++)
                copy_stage(at, args.a, args.b, t, step * DEPTH, KIND, matrix);
            matrix.rows = args.tail_group_rows;
            for (uint k = 0; k < args.tail_k; k += TILE)
                copy_stage(at, args.a_tail, args.b_tail, t, k,
                           args.tail_is_transposed ? B_TRANSPOSED : B_PLAIN, matrix);
        });
}

// A lane's share of its team's 64 rows of the tile, laid out as `sums` is.
struct wide_sums {
    static constexpr int COUNT = COLUMNS / 2;
    float at[COUNT];
};

#define WIDE_REGISTERS                                                                             \
    " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, "      \
    "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, "        \
    "%36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, "        \
    "%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65, %66, %67, %68, %69, "        \
    "%70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, %83, %84, %85, %86, "        \
    "%87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98, %99, %100, %101, %102, %103,"     \
    " %104, %105, %106, %107, %108, %109, %110, %111, %112, %113, %114, %115, %116, %117, "        \
    "%118, %119, %120, %121, %122, %123, %124, %125, %126, %127}, "
#define SIXTEEN_SUMS(x, i)                                                                         \
    FOUR_SUMS(x, i), FOUR_SUMS(x, i + 4), FOUR_SUMS(x, i + 8), FOUR_SUMS(x, i + 12)
#define WIDE_SUMS(x)                                                                               \
    SIXTEEN_SUMS(x, 0), SIXTEEN_SUMS(x, 16), SIXTEEN_SUMS(x, 32), SIXTEEN_SUMS(x, 48),             \
        SIXTEEN_SUMS(x, 64), SIXTEEN_SUMS(x, 80), SIXTEEN_SUMS(x, 96), SIXTEEN_SUMS(x, 112)
#define WIDE_PRODUCT(shape, transposes)                                                            \
    asm volatile("{.reg .pred add; setp.ne.b32 add, %130, 0; wgmma.mma_async.sync.aligned." shape  \
                     WIDE_REGISTERS "%128, %129, add, 1, 1" transposes ";}"                        \
                 : WIDE_SUMS(c.at)                                                                 \
                 : "l"(a), "l"(b), "r"(int(add)), "n"(int(A_DOWN)), "n"(int(B_DOWN)))
#define NARROW_PRODUCT(type) WIDE_PRODUCT("m64n256k16.f32." type "." type, ", %131, %132")

DEVICE void ready(wide_sums &c) {
    asm volatile("" : WIDE_SUMS(c.at)::"memory");
}

// wgmma's description of swizzled tiles that lie side by side, or of one that is taller.
DEVICE uint64_t describe_tiles(uint address) {
    constexpr uint EIGHT_ROWS = 8 * ROW_BYTES >> 4, SWIZZLE_128 = 1u << 30;
    return uint64_t(SWIZZLE_128 | EIGHT_ROWS) << 32 | (address >> 4 & 0x3fff) |
           TILE_BYTES >> 4 << 16;
}

// Starts the product of one slice of a stage: 32 bytes along k.
template <class T, operands KIND>
DEVICE void multiply_slice(wide_sums &c, uint stage, uint team, uint slice, bool add) {
    constexpr bool A_DOWN = KIND == A_TRANSPOSED, B_DOWN = A_DOWN || KIND == B_PLAIN; // k runs down
    constexpr uint ALONG = 32 >> 4, DOWN = 16 * ROW_BYTES >> 4;
    uint64_t a = describe_tiles(stage + team * TILE_BYTES) + slice * (A_DOWN ? DOWN : ALONG);
    uint64_t b = describe_tiles(stage + A_BYTES) + slice * (B_DOWN ? DOWN : ALONG);
    if constexpr (KIND == FP8)
        WIDE_PRODUCT("m64n256k32.f32.e4m3.e4m3", "");
    else
        FOR_TYPE(T, NARROW_PRODUCT);
}

// Tells both blocks' copying threads that this team has read a stage.
DEVICE void release_stage(uint stage) {
    uint lane = threadIdx.x % TEAM;
    if (lane % WARP == 0 && lane / WARP < CLUSTER)
        arrive_at(shared_start() + STAGE_EMPTY + stage * BARRIER_BYTES, lane / WARP);
}

// Multiplies the next `steps` stages, with SLICE_COUNT slices of each, and waits for the sums.
template <class T, operands KIND, uint SLICE_COUNT = SLICES>
DEVICE void multiply_stages(wide_sums &c, ring<STAGES> &at, uint team, uint steps, bool add) {
    uint last = 0, step = 0;
    ready(c);
    // ptxas would run the products one by one if the loop might have no turn.
    _Pragma("unroll 1") do {
        await_phase(shared_start() + STAGE_FULL + at.stage * BARRIER_BYTES, at.parity);
        begin_products();
        UNROLL
        for (uint slice = 0; slice < SLICE_COUNT; slice++)
            multiply_slice<T, KIND>(c, shared_start() + at.stage * STAGE_BYTES, team, slice,
                                    add || step > 0 || slice > 0);
        end_products();
        await_products<1>();
        if (step > 0)
            release_stage(last);
        last = at.stage;
        at.advance();
    }
    while (++step < steps)
        ;
    await_products<0>();
    ready(c);
    release_stage(last);
}

// Past its end the tail reads as zeros, so a short one takes only the slices that it needs.
template <class T, operands KIND>
DEVICE void multiply_tail(wide_sums &c, ring<STAGES> &at, uint team, uint k) {
    if (k <= 16)
        multiply_stages<T, KIND, 1>(c, at, team, 1, true);
    else if (k <= 32)
        multiply_stages<T, KIND, 2>(c, at, team, 1, true);
    else
        multiply_stages<T, KIND>(c, at, team, (k + TILE - 1) / TILE, true);
}

// Each lane fetches the bias of two columns, and the team shares them through shared memory.
DEVICE float2 fetch_bias(const arguments &args, tile t) {
    uint first = t.column + threadIdx.x % TEAM, second = t.second_column + threadIdx.x % TEAM;
    uint start = args.groups.ranges ? group_at(args.groups, t.row) * args.n : 0;
    return {load_one(args.bias, start + min(first, args.n - 1)),
            load_one(args.bias, start + min(second, args.n - 1))};
}

DEVICE void add_bias(wide_sums &c, uint team, float2 fetched) {
    float *bias = shared<float>(shared_start() + BIAS) + team * COLUMNS;
    meet(1 + team, TEAM); // the last tile's has been read
    bias[threadIdx.x % TEAM] = fetched.x;
    bias[threadIdx.x % TEAM + HALF] = fetched.y;
    meet(1 + team, TEAM);
    UNROLL
    for (int i = 0; i < wide_sums::COUNT; i++)
        c.at[i] += bias[sums::column(i)];
}

// Rounds the sums, and leaves them in shared memory for the epilogue.
template <class T> DEVICE void hand_over(const wide_sums &c, uint team, uint parity) {
    uint lane = threadIdx.x % WARP, row = team * TILE + threadIdx.x % TEAM / WARP * 16 + lane % 16;
    await_phase(shared_start() + RESULT_EMPTY, parity ^ 1);
    UNROLL
    for (int i = 0; i < wide_sums::COUNT / 8; i++) {
        const float *x = &c.at[8 * i];
        store_matrices(
            result_address(row, 2 * i + lane / 16),
            {T::pack(x[0], x[1]), T::pack(x[2], x[3]), T::pack(x[4], x[5]), T::pack(x[6], x[7])});
    }
    arrive(shared_start() + RESULT_FULL);
}

template <class T, operands KIND> DEVICE void multiply_tiles(const arguments &args, uint team) {
    ring<STAGES> at;
    uint parity = 0;
    float scale = KIND == FP8 ? *args.a_scale * *args.b_scale : 1;
    each_tile(args, [&](tile t) {
        wide_sums c;
        float2 bias = args.bias.address ? fetch_bias(args, t) : float2{};
        multiply_stages<T, KIND>(c, at, team, steps_of(args, t), false);
        if constexpr (KIND == FP8) {
            UNROLL
            for (float &sum : c.at)
                asm volatile("mul.f32 %0, %0, %1;" : "+f"(sum) : "f"(scale)); // in place
        }
        if (args.tail_k && args.tail_is_transposed)
            multiply_tail<T, B_TRANSPOSED>(c, at, team, args.tail_k);
        else if (args.tail_k)
            multiply_tail<T, B_PLAIN>(c, at, team, args.tail_k);
        if (args.bias.address)
            add_bias(c, team, bias);
        hand_over<T>(c, team, parity);
        parity ^= 1;
    });
}

// The gradient of groups' matrices is f32, which has no room in shared memory, so the teams store
// it themselves. Each element is added to only once, so the atomic addition is deterministic, and
// it spares the wait for a load.
template <class T> DEVICE void multiply_group_tiles(const arguments &args, uint team) {
    ring<STAGES> at;
    each_group_tile(args, [&](tile t, uint group, uint2 range) {
        wide_sums c;
        if (range.x < range.y)
            multiply_stages<T, A_TRANSPOSED>(c, at, team, (range.y - range.x + TILE - 1) / TILE,
                                             false);
        else if (args.accumulate)
            return;
        UNROLL
        for (int half = 0; half < 2; half++) {
            uint row = t.row + team * TILE + sums::row(half);
            uint64_t offset = uint64_t(group * args.group_rows + row) * args.c.stride;
            float *start = reinterpret_cast<float *>(args.c.address + offset) + t.column;
            uint columns = row < args.m ? args.n - t.column : 0;
            UNROLL
            for (int i = 2 * half; i < wide_sums::COUNT; i += 4) {
                float2 *to = reinterpret_cast<float2 *>(start + sums::column(i));
                float2 pair = range.x < range.y ? float2{c.at[i], c.at[i + 1]} : float2{};
                if (i / 4 * 8 < columns && args.accumulate)
                    asm volatile("red.global.add.v2.f32 [%0], {%1, %2};" ::"l"(to), "f"(pair.x),
                                 "f"(pair.y));
                else if (i / 4 * 8 < columns)
                    __stcs(to, pair);
            }
        }
    });
}
