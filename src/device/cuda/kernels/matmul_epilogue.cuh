// The epilogue of Hopper's matmul kernel. Warps of its own take each finished tile from shared
// memory, while the teams already multiply the next. There are only three of these warps, so each
// lane works on several vectors at once.
#pragma once

#include "device/cuda/kernels/matmul_layout.cuh"
#include "device/cuda/kernels/prelude.cuh"
#include "device/epilogues.h"

template <class T> DEVICE floats widened(uint4 packed) {
    floats v;
    unpack_eight<T>(packed, v.at);
    return v;
}

DEVICE uint4 *vector_at(ig_cuda_rows matrix, uint row, uint column) {
    return reinterpret_cast<uint4 *>(matrix.address + uint64_t(row) * matrix.stride + column * 2);
}

// Each byte is wanted once, so it should leave the cache first.
DEVICE void copy_vector(uint to, const uint4 *from) {
    asm volatile("{.reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;"
                 " cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, policy;}" ::"r"(to),
                 "l"(from)
                 : "memory");
}

DEVICE uint4 result_at(uint row, uint chunk) {
    return *shared<uint4>(result_address(row, chunk));
}

// The largest magnitude among 16-bit numbers. Their bits order them, with NaN above infinity.
struct magnitudes {
    uint pair = 0;

    METHOD void note(uint4 packed) {
        constexpr uint SIGNS = 0x80008000u;
        pair = __vimax3_u16x2(pair, packed.x & ~SIGNS, packed.y & ~SIGNS);
        pair = __vimax3_u16x2(pair, packed.z & ~SIGNS, packed.w & ~SIGNS);
    }

    // Writes this warp's places in a row of the maxima.
    template <class T> METHOD void write(float *row, uint warp) const {
        float most = T::unpack(__reduce_max_sync(ALL_LANES, max(pair >> 16, pair & 0xffffu))).x;
        uint warps = gridDim.x * EPILOGUE_WARPS, own = blockIdx.x * EPILOGUE_WARPS + warp;
        for (uint i = own + threadIdx.x % WARP * warps; i < IG_CUDA_MATMUL_MAXIMA;
             i += WARP * warps)
            row[i] = most == most ? most : INFINITY;
    }
};

// With KNOWN, the function is that one.
template <class T, uint KNOWN> struct finisher {
    // Going forward, eight lanes take a row, and each of them every eighth vector.
    static constexpr uint ROW_LANES = 8, VECTORS = COLUMNS / WIDTH / ROW_LANES;
    static constexpr uint APART = ROW_LANES * WIDTH, WARP_ROWS = WARP / ROW_LANES;

    const arguments &args;
    uint warp, lane = threadIdx.x % WARP, parity = 0;
    magnitudes of_c, of_again;

    METHOD uint function() const {
        return KNOWN ? KNOWN : args.function;
    }

    METHOD uint height(tile t) const {
        return t.row < args.m ? min(ROWS, args.m - t.row) : 0;
    }

    METHOD void await_result() const {
        await_phase(shared_start() + RESULT_FULL, parity);
    }

    // A warp's lanes go round together, so some may get a row that is past the matrix's end.
    template <class Visit> METHOD void each_row(tile t, Visit visit) const {
        _Pragma("unroll 1") for (uint first = warp * WARP_ROWS; first < height(t);
                                 first += EPILOGUE_WARPS * WARP_ROWS) {
            uint r = first + lane / ROW_LANES;
            uint4 x[VECTORS];
            UNROLL
            for (uint i = 0; i < VECTORS; i++)
                x[i] = result_at(r, lane % ROW_LANES + i * ROW_LANES);
            visit(t.row + r, t.column + lane % ROW_LANES * WIDTH, x);
        }
    }

    METHOD void activation(tile t) {
        await_result();
        each_row(t, [&](uint row, uint column, const uint4(&x)[VECTORS]) {
            uint4 *c = vector_at(args.c, row, column),
                  *before = vector_at(args.before, row, column);
            UNROLL
            for (uint i = 0; i < VECTORS; i++) {
                bool inside = row < args.m && column + i * APART < args.n;
                uint4 y =
                    function() ? pack_eight<T>(activated(function(), widened<T>(x[i])).at) : x[i];
                if (inside && args.before.address)
                    __stcs(before + i * ROW_LANES, x[i]);
                if (inside)
                    c[i * ROW_LANES] = y;
            }
        });
    }

    METHOD void gated(tile t) {
        await_result();
        each_row(t, [&](uint row, uint column, const uint4(&x)[VECTORS]) {
            uint4 *c = vector_at(args.c, row, column),
                  *before = vector_at(args.before, row, column);
            UNROLL
            for (uint i = 0; i < VECTORS / 2; i++) {
                bool inside = row < args.m && column + i * APART < args.n / 2;
                uint4 gate = x[i], up = x[i + VECTORS / 2];
                uint4 y =
                    pack_eight<T>((activated(function(), widened<T>(gate)) * widened<T>(up)).at);
                if (inside && args.before.address) {
                    __stcs(before + i * ROW_LANES, gate);
                    __stcs(before + i * ROW_LANES + args.n / 2 / WIDTH, up);
                }
                if (inside) {
                    c[i * ROW_LANES] = y;
                    of_c.note(y);
                }
            }
        });
    }

    METHOD void pick_targets(tile t) const {
        constexpr uint THREADS = EPILOGUE_WARPS * WARP, TURNS = (ROWS + THREADS - 1) / THREADS;
        uint columns[TURNS];
        UNROLL
        for (uint i = 0, r = warp * WARP + lane; i < TURNS; i++, r += THREADS)
            columns[i] =
                r < height(t)
                    ? reinterpret_cast<const uint *>(args.before.address)[t.row + r] - t.column
                    : COLUMNS;
        await_result();
        UNROLL
        for (uint i = 0, r = warp * WARP + lane; i < TURNS; i++, r += THREADS)
            if (columns[i] < COLUMNS)
                reinterpret_cast<float *>(args.again.address)[t.row + r] =
                    T::unpack(
                        shared<uint16_t>(result_address(r, columns[i] / WIDTH))[columns[i] % WIDTH])
                        .x;
    }

    template <bool WHOLE> METHOD void exponentials(tile t) {
        uint runs = (args.n + COLUMNS - 1) / COLUMNS;
        each_row(t, [&](uint row, uint column, const uint4(&x)[VECTORS]) {
            floats logits[VECTORS], top = splat(KERNEL_LOWEST), sums = splat(0);
            UNROLL
            for (uint i = 0; i < VECTORS; i++) {
                uint left = args.n - min(column + i * APART, args.n);
                logits[i] = fill_past<WHOLE>(widened<T>(x[i]), -INFINITY, left);
                top = i ? vmax(top, logits[i]) : logits[i];
            }
            float shift = shift_for(lanes_max<ROW_LANES>(max_of(top)));
            UNROLL
            for (uint i = 0; i < VECTORS; i++) {
                floats e = vexp(logits[i] - shift);
                sums = i ? sums + e : e;
                uint4 *to = vector_at(args.c, row, column) + i * ROW_LANES;
                uint left = row < args.m ? args.n - min(column + i * APART, args.n) : 0;
                if (WHOLE || left >= WIDTH) {
                    __stcs(to, pack_eight<T>(e.at));
                } else {
                    UNROLL
                    for (uint j = 0; j < WIDTH - 1; j++)
                        if (j < left)
                            reinterpret_cast<uint16_t *>(to)[j] = T::pack(e.at[j], 0);
                }
            }
            float sum = lanes_sum<ROW_LANES>(sum_of(sums));
            if (lane % ROW_LANES == 0 && row < args.m)
                reinterpret_cast<float2 *>(args.partials)[row * runs + t.column / COLUMNS] = {shift,
                                                                                              sum};
        });
    }

    // Going back, a warp takes a row. Each lane copies its part of the argument, PARTS vectors,
    // some rows ahead to hide the memory's latency. Loads into registers cannot do that, since
    // waiting for one of them waits for the later ones too.
    template <uint PARTS, class Visit> METHOD void each_row_back(tile t, Visit visit) const {
        constexpr uint PART_BYTES = COLUMNS * 2, AHEAD = ARGUMENT_BYTES / (PARTS * PART_BYTES);
        uint column = t.column + lane * WIDTH, rows = column < args.n ? height(t) : 0;
        constexpr uint PREFETCHED = 8 * EPILOGUE_WARPS; // rows further still, into the cache
        uint places = shared_start() + ARGUMENT + warp * ARGUMENT_BYTES + lane * CHUNK_BYTES;
        auto fetch = [&](uint slot, uint r) {
            UNROLL
            for (uint i = 0; i < PARTS && r < rows; i++)
                copy_vector(places + (slot * PARTS + i) * PART_BYTES,
                            vector_at(args.before, t.row + r, column + i * args.n));
            asm volatile("cp.async.commit_group;" ::: "memory");
            UNROLL
            for (uint i = 0; i < PARTS && r + PREFETCHED < rows; i++)
                asm volatile("prefetch.global.L2 [%0];" ::"l"(
                    vector_at(args.before, t.row + r + PREFETCHED, column + i * args.n)));
        };
        uint4 next[PARTS + 1];
        auto take = [&](uint slot, uint r) {
            asm volatile("cp.async.wait_group %0;" ::"n"(AHEAD - 1) : "memory");
            next[0] = result_at(min(r, ROWS - 1), lane);
            UNROLL
            for (uint i = 0; i < PARTS; i++)
                next[1 + i] = *shared<uint4>(places + (slot * PARTS + i) * PART_BYTES);
        };
        for (uint slot = 0; slot < AHEAD; slot++)
            fetch(slot, warp + slot * EPILOGUE_WARPS);
        await_result();
        ring<AHEAD> at;
        take(0, warp);
        _Pragma("unroll 1") for (uint r = warp; r < rows; r += EPILOGUE_WARPS) {
            floats dy = widened<T>(next[0]), x = widened<T>(next[1]), up = widened<T>(next[PARTS]);
            fetch(at.stage, r + AHEAD * EPILOGUE_WARPS);
            at.advance();
            take(at.stage, r + EPILOGUE_WARPS);
            visit(t.row + r, column, dy, x, up);
        }
    }

    METHOD void gated_gradient(tile t) {
        each_row_back<2>(t, [&](uint row, uint column, floats dy, floats x, floats up) {
            GATED_GRADIENT(y, dx, d_up, function(), x, up, dy);
            uint4 results[] = {pack_eight<T>(dx.at), pack_eight<T>(d_up.at), pack_eight<T>(y.at)};
            __stcs(vector_at(args.c, row, column), results[0]);
            __stcs(vector_at(args.c, row, column + args.n), results[1]);
            if (args.again.address)
                __stcs(vector_at(args.again, row, column), results[2]);
            if (args.partials) {
                of_c.note(results[0]);
                of_c.note(results[1]);
                of_again.note(args.again.address ? results[2] : uint4{});
            }
        });
    }

    // A tile has four rows of partial sums: one for each warp, and one of zeros.
    METHOD void gradient(tile t) {
        floats sums = splat(0);
        each_row_back<1>(t, [&](uint row, uint column, floats dy, floats x, floats) {
            floats dx = dy * slope_of(function(), x, gate_of(function(), x));
            __stcs(vector_at(args.c, row, column), pack_eight<T>(dx.at));
            sums += dx;
        });
        ig_cuda_tensor partials = {reinterpret_cast<char *>(args.partials), INGOT_F32,
                                   sizeof(float)};
        uint column = t.column + lane * WIDTH;
        for (uint part = warp; args.partials && t.row < args.m && column < args.n && part < 4;
             part += EPILOGUE_WARPS)
            store_whole(partials, (t.row / ROWS * 4 + part) * args.n + column,
                        part == warp ? sums : splat(0));
    }

    METHOD void finish_tiles() {
        each_tile(args, [&](tile t) {
            if (args.form == IG_CUDA_GATED_GRADIENT) {
                gated_gradient(t);
            } else if (args.form == IG_CUDA_GATED) {
                gated(t);
            } else if (args.form == IG_CUDA_GRADIENT) {
                gradient(t);
            } else if (KNOWN || args.form == IG_CUDA_ACTIVATION) {
                activation(t);
            } else {
                pick_targets(t);
                if (t.column + COLUMNS <= args.n && t.row + ROWS <= args.m)
                    exponentials<true>(t);
                else
                    exponentials<false>(t);
            }
            arrive(shared_start() + RESULT_EMPTY);
            parity ^= 1;
        });
        if (args.partials && args.form <= IG_CUDA_GATED_GRADIENT) {
            of_c.write<T>(args.partials, warp);
            of_again.write<T>(args.partials + IG_CUDA_MATMUL_MAXIMA, warp);
        }
    }
};

// Branches on the function would keep a lane's vectors from overlapping, so the usual three get
// their own code.
template <class T> DEVICE void finish_tiles(const arguments &args, uint warp) {
    if (args.function == FUNCTION_SILU)
        finisher<T, FUNCTION_SILU>{args, warp}.finish_tiles();
    else if (args.function == FUNCTION_GELU_TANH)
        finisher<T, FUNCTION_GELU_TANH>{args, warp}.finish_tiles();
    else if (args.function == FUNCTION_GELU)
        finisher<T, FUNCTION_GELU>{args, warp}.finish_tiles();
    else
        finisher<T, 0>{args, warp}.finish_tiles();
}
