// Convolutions as products whose patches go straight from the image to shared memory, some steps
// ahead of their use. Going forward a block's rows are places, and for the weight's gradient they
// are elements of a patch. Its columns are filters.
#include "device/cuda/kernels/convolution.h"
#include "device/cuda/kernels/convolution_steps.cuh"

constexpr uint ROWS = IG_CUDA_CONVOLUTION_ROWS, STAGES = IG_CUDA_CONVOLUTION_STAGES;
constexpr uint LINES = TEAM / 8; // that a team copies at once, a chunk to a lane
constexpr uint OUTSIDE = 1u << 31;

typedef const ig_cuda_convolution &arguments;

struct block {
    uint row, column, group, part, first, end; // the last two bound its depth
};

// A place's first tap, or an element's distance from there. Coordinates in the padding wrap round.
struct spot {
    uint y, x, index;
};

DEVICE spot spot_of_place(arguments a, uint place, uint end, uint group) {
    uint row = place / a.across, item = row / a.down;
    uint y = (row - item * a.down) * a.stride_y + a.start_y;
    uint x = (place - row * a.across) * a.stride_x + a.start_x;
    return {place < end ? y : OUTSIDE, x,
            (((item * a.height + y) * a.width + x) * a.groups + group) * a.inputs};
}

DEVICE spot spot_of_element(arguments a, uint element) {
    uint tap = element / a.inputs, tap_y = tap / a.taps_x;
    uint y = tap_y * a.dilation_y, x = (tap - tap_y * a.taps_x) * a.dilation_x;
    return {y, element < a.patch ? x : OUTSIDE,
            ((y * a.width + x) * a.groups - tap) * a.inputs + element};
}

// A whole chunk, or one element; zeros if it is not `wanted`.
template <class T, bool WHOLE>
DEVICE void copy_piece(uint to, const ig_cuda_tensor &from, uint index, bool wanted) {
    const char *at = from.address + uint64_t(index) * BYTES_OF<T>;
    if constexpr (WHOLE || BYTES_OF<T> == 4)
        copy_later<WHOLE ? CHUNK_BYTES : 4>(to, uint64_t(at), wanted);
    else
        *shared<uint16_t>(to) = wanted ? __ldg(reinterpret_cast<const uint16_t *>(at)) : 0;
}

template <class T, bool WHOLE>
DEVICE void copy_pixel(arguments a, uint to, spot place, spot element) {
    bool inside = place.y + element.y < a.height && place.x + element.x < a.width;
    copy_piece<T, WHOLE>(to, a.image, place.index + element.index, inside);
}

template <bool VALUE> struct flag { static constexpr bool value = VALUE; };

// Calls copy(whole, e) once for a lane's chunks, or for each element `e` of them.
template <class T, class F> DEVICE void by_pieces(bool whole, F copy) {
    if (whole) {
        copy(flag<true>(), 0);
        return;
    }
#pragma unroll 1
    for (uint e = 0; e < CHUNK_BYTES / BYTES_OF<T>; e++)
        copy(flag<false>(), e);
}

template <class T, int ACROSS> struct forward_source {
    static constexpr bool TURNED = false;
    spot places[ROWS / LINES];

    METHOD forward_source(arguments a, const block &own) {
        UNROLL
        for (uint i = 0; i < ROWS / LINES; i++)
            places[i] =
                spot_of_place(a, own.row + i * LINES + threadIdx.x / 8, a.places, own.group);
    }

    METHOD void fetch(arguments a, const block &own, uint stage, uint depth) const {
        uint line = threadIdx.x / 8, to = chunk_address(stage, line, threadIdx.x % 8);
        uint first = depth + threadIdx.x % 8 * CHUNK_BYTES / BYTES_OF<T>;
        uint filter = own.column + line,
             weight = (own.group * a.outputs + filter) * a.patch + first;
        by_pieces<T>(a.whole_image, [&](auto whole, uint e) {
            constexpr bool WHOLE = decltype(whole)::value;
            spot element = spot_of_element(a, first + e);
            UNROLL
            for (uint i = 0; i < ROWS / LINES; i++)
                copy_pixel<T, WHOLE>(a, to + i * LINES * ROW_BYTES + e * BYTES_OF<T>, places[i],
                                     element);
            UNROLL
            for (uint i = 0; i < ACROSS * TILE; i += LINES)
                copy_piece<T, WHOLE>(to + (ROWS + i) * ROW_BYTES + e * BYTES_OF<T>, a.other,
                                     weight + i * a.patch + e,
                                     filter + i < a.outputs && first + e < a.patch);
        });
    }
};

template <class T, int ACROSS> struct gradient_source {
    static constexpr bool TURNED = true;
    // A panel is as many places deep as it is elements wide.
    static constexpr uint SIDE = ROW_BYTES / BYTES_OF<T>, PANEL_BYTES = SIDE * ROW_BYTES;
    spot elements[ROWS / SIDE];

    DEVICE uint first_element(uint panel) {
        return panel * SIDE + threadIdx.x % 8 * CHUNK_BYTES / BYTES_OF<T>;
    }

    METHOD gradient_source(arguments a, const block &own) {
        UNROLL
        for (uint panel = 0; panel < ROWS / SIDE; panel++)
            elements[panel] = spot_of_element(a, own.row + first_element(panel));
    }

    METHOD void fetch_patches(arguments a, const block &own, uint stage, uint depth) const {
        uint line = threadIdx.x / 8, to = chunk_address(stage, line, threadIdx.x % 8);
        spot places[SIDE / LINES];
        depth += BYTES_OF<T> == 4 ? place_on_line(line) : line;
        UNROLL
        for (uint i = 0; i < SIDE / LINES; i++)
            places[i] = spot_of_place(a, depth + i * LINES, own.end, own.group);
        by_pieces<T>(a.whole_image, [&](auto whole, uint e) {
            constexpr bool WHOLE = decltype(whole)::value;
            UNROLL
            for (uint panel = 0; panel < ROWS / SIDE; panel++) {
                if (!WHOLE && own.row + panel * SIDE >= a.patch)
                    break; // those rows reach no sum that is written
                spot element = WHOLE ? elements[panel]
                                     : spot_of_element(a, own.row + first_element(panel) + e);
                UNROLL
                for (uint i = 0; i < SIDE / LINES; i++)
                    copy_pixel<T, WHOLE>(
                        a, to + panel * PANEL_BYTES + i * LINES * ROW_BYTES + e * BYTES_OF<T>,
                        places[i], element);
            }
        });
    }

    // One by one, onto lines that run along the places. A warp takes 8 filters at 4 places.
    DEVICE void fetch_floats(arguments a, const block &own, uint right, uint depth) {
        uint line = threadIdx.x / WARP * 8 + threadIdx.x % 8, nearby = threadIdx.x % WARP / 8;
        uint filter = own.column + line, filters = a.groups * a.outputs;
        UNROLL
        for (uint chunk = 0; chunk < 8; chunk++) {
            uint place = depth + 4 * chunk + nearby, to = chunk_address(right, line, chunk);
            const float *from = reinterpret_cast<const float *>(a.other.address) +
                                (place * filters + own.group * a.outputs + filter);
            UNROLL
            for (uint i = 0; i < ACROSS * TILE; i += WARP)
                copy_later<4>(to + i * ROW_BYTES + nearby * 4, uint64_t(from + i),
                              place < own.end && filter + i < a.outputs);
        }
    }

    DEVICE void fetch_halves(arguments a, const block &own, uint right, uint depth) {
        uint line = threadIdx.x / 8, to = chunk_address(right, line, threadIdx.x % 8);
        by_pieces<T>(a.whole_other, [&](auto whole, uint e) {
            UNROLL
            for (uint i = 0; i < ACROSS * TILE; i += LINES) {
                uint place = depth + line + i % TILE;
                uint filter = own.column + first_element(i / TILE) + e;
                copy_piece<T, decltype(whole)::value>(to + i * ROW_BYTES + e * BYTES_OF<T>, a.other,
                                                      (place * a.groups + own.group) * a.outputs +
                                                          filter,
                                                      place < own.end && filter < a.outputs);
            }
        });
    }

    METHOD void fetch(arguments a, const block &own, uint stage, uint depth) const {
        fetch_patches(a, own, stage, depth);
        if constexpr (BYTES_OF<T> == 4)
            fetch_floats(a, own, stage + 2 * TILE_BYTES, depth);
        else
            fetch_halves(a, own, stage + 2 * TILE_BYTES, depth);
    }
};

// Where a row of the product starts in the result.
template <bool GRADIENT> DEVICE uint result_row(arguments a, const block &own, uint row) {
    if (GRADIENT)
        return (own.part * a.patch + row) * a.groups * a.outputs;
    uint line = row / a.across;
    return a.result_first + line / a.down * a.result_item + line % a.down * a.result_y +
           row % a.across * a.result_x;
}

DEVICE void store_four(arguments a, uint index, uint count, const float (&x)[4]) {
    if (!a.whole_result) {
        UNROLL
        for (uint i = 0; i < 4; i++)
            if (i < count)
                store_one(a.result, index + i, x[i]);
    } else if (!is_narrow(a.result)) {
        *element<float4>(a.result, index) = {x[0], x[1], x[2], x[3]};
    } else {
        *element<uint2>(a.result, index) =
            a.result.dtype == INGOT_BF16 ? uint2{bf16::pack(x[0], x[1]), bf16::pack(x[2], x[3])}
                                         : uint2{f16::pack(x[0], x[1]), f16::pack(x[2], x[3])};
    }
}

// The sums pass through shared memory, from which lanes take them in rows.
template <bool GRADIENT, int ACROSS>
DEVICE void write_block(arguments a, const block &own, const sums (&c)[2][ACROSS]) {
    constexpr uint COLUMNS = ACROSS * TILE, PITCH = COLUMNS + 8;
    float *staged = shared<float>(shared_start());
    uint *starts = reinterpret_cast<uint *>(staged + ROWS * PITCH);
    __syncthreads();
    UNROLL
    for (int tile = 0; tile < 2 * ACROSS; tile++) {
        const sums &part = c[tile % 2][tile / 2];
        UNROLL
        for (int i = 0; i < sums::COUNT; i += 2)
            *reinterpret_cast<float2 *>(
                staged + (tile % 2 * TILE + sums::row(sums::half(i))) * PITCH + tile / 2 * TILE +
                sums::column(i)) = {part.at[i], part.at[i + 1]};
    }
    starts[threadIdx.x] = result_row<GRADIENT>(a, own, own.row + threadIdx.x);
    __syncthreads();

    uint column = threadIdx.x * 4 % COLUMNS, filter = own.column + column;
    uint rows = min(ROWS, (GRADIENT ? a.patch : a.places) - own.row);
    if (filter >= a.outputs)
        return;
    uint count = a.outputs - filter;
    filter += own.group * a.outputs;
    float bias[4] = {};
    UNROLL
    for (uint i = 0; i < 4; i++)
        if (!GRADIENT && a.bias.address && i < count)
            bias[i] = load_one(a.bias, filter + i);
#pragma unroll 2
    for (uint row = threadIdx.x * 4 / COLUMNS; row < rows; row += TEAM * 4 / COLUMNS) {
        float4 four = *reinterpret_cast<float4 *>(staged + row * PITCH + column);
        float x[4] = {four.x + bias[0], four.y + bias[1], four.z + bias[2], four.w + bias[3]};
        UNROLL
        for (uint i = 0; i < 4; i++)
            x[i] = !GRADIENT && a.rectify && x[i] < 0 ? 0 : x[i];
        store_four(a, starts[row] + filter, count, x);
    }
}

// Neighbouring blocks read the same patches.
template <bool GRADIENT, int ACROSS> DEVICE block find_block(arguments a) {
    uint across = (a.outputs + ACROSS * TILE - 1) / (ACROSS * TILE);
    uint down = ((GRADIENT ? a.patch : a.places) + ROWS - 1) / ROWS;
    uint matrix = blockIdx.x / across / down, part = matrix / a.groups;
    uint first = part * a.part_places;
    return {blockIdx.x / across % down * ROWS,
            blockIdx.x % across * ACROSS * TILE,
            matrix % a.groups,
            part,
            first,
            GRADIENT ? min(first + a.part_places, a.places) : a.patch};
}

template <class T, int ACROSS, class SOURCE> DEVICE void convolve(arguments a) {
    constexpr uint STEP = ROW_BYTES / BYTES_OF<T>, STAGE_BYTES = (2 + ACROSS) * TILE_BYTES;
    const block own = find_block<SOURCE::TURNED, ACROSS>(a);
    const SOURCE source(a, own);
    uint ahead = own.first, filling = 0;
    auto fetch_next = [&] {
        if (ahead < own.end)
            source.fetch(a, own, shared_start() + filling * STAGE_BYTES, ahead);
        asm volatile("cp.async.commit_group;" ::: "memory");
        ahead += STEP;
        filling = filling == STAGES - 1 ? 0 : filling + 1;
    };
#pragma unroll 1
    for (uint i = 0; i < STAGES - 1; i++)
        fetch_next();

    sums c[2][ACROSS] = {};
#pragma unroll 1
    for (uint depth = own.first; depth < own.end; depth += STEP) {
        asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
        __syncthreads(); // and every warp has left the stage that is filled next
        uint left = shared_start() + (filling == STAGES - 1 ? 0 : filling + 1) * STAGE_BYTES;
        add_step<SOURCE::TURNED>(T(), c, left, left + 2 * TILE_BYTES, a.outputs - own.column,
                                 fetch_next);
    }
    write_block<SOURCE::TURNED>(a, own, c);
}

#define ENTRY(pass, type, across)                                                                  \
    extern "C" __global__ void __launch_bounds__(TEAM, 4 - (across))                               \
        convolution_##pass##_##type##_##across(const __grid_constant__ ig_cuda_convolution a) {    \
        convolve<type, across, pass##_source<type, across>>(a);                                    \
    }
#define BOTH_PASSES(type, across) ENTRY(forward, type, across) ENTRY(gradient, type, across)

BOTH_PASSES(f32, 1)
BOTH_PASSES(tf32, 1)
BOTH_PASSES(tf32, 2)
BOTH_PASSES(bf16, 1)
BOTH_PASSES(bf16, 2)
BOTH_PASSES(f16, 1)
BOTH_PASSES(f16, 2)
