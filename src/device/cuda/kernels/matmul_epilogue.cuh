// The epilogue of Hopper's matmul kernel. Warps of its own take each finished tile from shared
// memory, while the teams already multiply the next.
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
DEVICE void copy_vector(uint to, const char *from) {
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

    METHOD uint4 note(uint4 packed) {
        constexpr uint SIGNS = 0x80008000u;
        pair = __vimax3_u16x2(pair, packed.x & ~SIGNS, packed.y & ~SIGNS);
        pair = __vimax3_u16x2(pair, packed.z & ~SIGNS, packed.w & ~SIGNS);
        return packed;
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

// The warps take the rows of a tile in turn.
template <class T, uint KNOWN> struct finisher {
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

    METHOD void activation(tile t) {
        uint column = t.column + lane * WIDTH, rows = column < args.n ? height(t) : 0;
        await_result();
        _Pragma("unroll 2") for (uint r = warp; r < rows; r += EPILOGUE_WARPS) {
            uint4 x = result_at(r, lane);
            if (args.before.address)
                __stcs(vector_at(args.before, t.row + r, column), x);
            if (function())
                x = pack_eight<T>(activated(function(), widened<T>(x)).at);
            *vector_at(args.c, t.row + r, column) = x;
        }
    }

    // Half a warp takes each row.
    METHOD void gated(tile t) {
        constexpr uint CHUNKS = HALF / WIDTH;
        uint chunk = lane % CHUNKS, column = t.column + chunk * WIDTH;
        uint rows = column < args.n / 2 ? height(t) : 0;
        await_result();
        _Pragma("unroll 2") for (uint r = 2 * warp + lane / CHUNKS; r < rows;
                                 r += 2 * EPILOGUE_WARPS) {
            uint4 gate = result_at(r, chunk), up = result_at(r, chunk + CHUNKS);
            if (args.before.address) {
                __stcs(vector_at(args.before, t.row + r, column), gate);
                __stcs(vector_at(args.before, t.row + r, column + args.n / 2), up);
            }
            floats y = activated(function(), widened<T>(gate)) * widened<T>(up);
            *vector_at(args.c, t.row + r, column) = of_c.note(pack_eight<T>(y.at));
        }
    }

    // Each lane copies its part of the argument some rows ahead, to hide the memory's latency.
    // Loads into registers cannot do that: waiting for one of them waits for the later ones too.
    METHOD void gated_gradient(tile t) {
        constexpr uint HALF_BYTES = ARGUMENT_ROW_BYTES / 2;
        uint column = t.column + lane * WIDTH, rows = column < args.n ? height(t) : 0;
        uint places =
            shared_start() + ARGUMENT + warp * AHEAD * ARGUMENT_ROW_BYTES + lane * CHUNK_BYTES;
        const char *from = reinterpret_cast<char *>(vector_at(args.before, t.row + warp, column));
        uint fetched = warp;
        auto fetch = [&](uint place) {
            if (fetched < rows) {
                copy_vector(place, from);
                copy_vector(place + HALF_BYTES, from + 2 * args.n);
            }
            asm volatile("cp.async.commit_group;" ::: "memory");
            fetched += EPILOGUE_WARPS;
            from += EPILOGUE_WARPS * args.before.stride;
        };
        for (uint slot = 0; slot < AHEAD; slot++)
            fetch(places + slot * ARGUMENT_ROW_BYTES);
        await_result();
        ring<AHEAD> at;
        _Pragma("unroll 1") for (uint r = warp; r < rows; r += EPILOGUE_WARPS, at.advance()) {
            uint place = places + at.stage * ARGUMENT_ROW_BYTES;
            asm volatile("cp.async.wait_group %0;" ::"n"(AHEAD - 1) : "memory");
            floats x = widened<T>(*shared<uint4>(place));
            floats up = widened<T>(*shared<uint4>(place + HALF_BYTES));
            floats dy = widened<T>(result_at(r, lane));
            GATED_GRADIENT(y, dx, d_up, function(), x, up, dy);
            uint4 results[] = {pack_eight<T>(dx.at), pack_eight<T>(d_up.at), pack_eight<T>(y.at)};
            __stcs(vector_at(args.c, t.row + r, column), results[0]);
            __stcs(vector_at(args.c, t.row + r, column + args.n), results[1]);
            if (args.again.address)
                __stcs(vector_at(args.again, t.row + r, column), results[2]);
            fetch(place);
            if (args.maxima) {
                of_c.note(results[0]);
                of_c.note(results[1]);
                of_again.note(args.again.address ? results[2] : uint4{});
            }
        }
    }

    METHOD void finish_tiles() {
        each_tile(args, [&](tile t) {
            if (args.form == IG_CUDA_GATED_GRADIENT)
                gated_gradient(t);
            else if (args.form == IG_CUDA_GATED)
                gated(t);
            else
                activation(t);
            arrive(shared_start() + RESULT_EMPTY);
            parity ^= 1;
        });
        if (args.maxima) {
            of_c.write<T>(args.maxima, warp);
            of_again.write<T>(args.maxima + IG_CUDA_MATMUL_MAXIMA, warp);
        }
    }
};

// Branches on the function would keep the rows of a loop from overlapping, so the usual two get
// their own code.
template <class T> DEVICE void finish_tiles(const arguments &args, uint warp) {
    if (args.function == FUNCTION_SILU)
        finisher<T, FUNCTION_SILU>{args, warp}.finish_tiles();
    else if (args.function == FUNCTION_GELU_TANH)
        finisher<T, FUNCTION_GELU_TANH>{args, warp}.finish_tiles();
    else
        finisher<T, 0>{args, warp}.finish_tiles();
}
