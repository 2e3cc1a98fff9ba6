#define PICK_SPAN 4096u
#define PICKED_TOGETHER 4u // loads that do not wait for each other
#define LINE_SPAN 64u

// `indices` [outer, picks, inner] run along the middle axis of x [outer, size, inner]. It gives the
// elements that they pick, NaN for one out of range; or without x, their places in it, or -1.
ARGS(pick) {
    reads x, indices;
    writes y, elements;
    uint count, size, picks, inner;
};

// Its gradient. A lane walks one line along the middle axis, so no two add to one element.
ARGS(add_picks) {
    reads dy, indices;
    updates dx;
    uint lines, size, picks, inner;
};

#define SHARED_SPAN 4096u

// The same for many picks and an `inner` of 1. A group makes SHARED_SPAN elements of a line.
ARGS(share_picks) {
    reads dy, indices;
    updates dx;
    uint size, picks, accumulate;
};

#ifdef KERNEL
#include "device/kernel_math.h"

KERNEL(pick) {
    uint start = GROUP * PICK_SPAN;
    uint count = min_uint(PICK_SPAN, args.count - start);
    uint apart = (count + PICKED_TOGETHER - 1u) / PICKED_TOGETHER;
    FOR_EACH(i, apart) {
        int elements[PICKED_TOGETHER];
        float picked[PICKED_TOGETHER];
        UNROLL
        for (uint k = 0u; k < PICKED_TOGETHER; k++) {
            uint at = start + min_uint(i + k * apart, count - 1u);
            uint index = to_uint(load_int(args.indices, at));
            uint element = (at / (args.inner * args.picks) * args.size + index) * args.inner;
            elements[k] = index < args.size ? to_int(element) : -1;
        }
        if (args.inner > 1u) { // it costs another division
            UNROLL
            for (uint k = 0u; k < PICKED_TOGETHER; k++)
                elements[k] += elements[k] < 0 ? 0 : to_int((start + i + k * apart) % args.inner);
        }
        if (present(args.x)) {
            UNROLL
            for (uint k = 0u; k < PICKED_TOGETHER; k++)
                picked[k] = load_one(args.x, to_uint(max_int(elements[k], 0)));
        }
        UNROLL
        for (uint k = 0u; k < PICKED_TOGETHER; k++) {
            uint at = i + k * apart;
            if (at < count && present(args.x))
                store_one(args.y, start + at, elements[k] < 0 ? KERNEL_NAN : picked[k]);
            else if (at < count)
                store_int(args.elements, start + at, elements[k]);
        }
    }
}

KERNEL(add_picks) {
    uint start = GROUP * LINE_SPAN;
    FOR_EACH(i, min_uint(LINE_SPAN, args.lines - start)) {
        uint outer = (start + i) / args.inner;
        uint column = (start + i) % args.inner;
        for (uint row = outer * args.picks; row < (outer + 1u) * args.picks; row++) {
            uint index = to_uint(load_int(args.indices, row * args.inner + column));
            float dy = load_one(args.dy, row * args.inner + column);
            uint to = (outer * args.size + index) * args.inner + column;
            if (index < args.size)
                store_one(args.dx, to, load_one(args.dx, to) + dy);
        }
    }
}

#define HELD_SUMS (GROUP_ROOM / 3u * 2u)
#define CLAIMS (GROUP_ROOM / 3u)
#define PLACE_BITS 12u // for the picks that a group holds at once

GROUP_ARRAY(float, line_sums, HELD_SUMS);
// Elements share these. The first instead tells the last round in which a pick had to wait.
GROUP_ARRAY(uint, line_claims, CLAIMS);

// Adds a line's picks of the `width` elements from `first` on to line_sums. Picks of one element
// must add in order, so in each round those that wait claim their elements, and the earliest wins.
// A later round's claim is higher, so none needs clearing.
FUNCTION void add_in_rounds(tensor gradients, tensor indices, uint from, uint picks, uint first,
                            uint width) {
    FOR_EACH(i, CLAIMS) {
        line_claims[i] = 0u;
    }
    group_barrier();
    uint turn = 0u;
    for (uint start = 0u; start < picks; start += PICKED_TOGETHER * LANES) {
        uint element[PICKED_TOGETHER]; // `width` or more, once there is nothing to add
        uint slot[PICKED_TOGETHER];
        float dy[PICKED_TOGETHER];
        UNROLL
        for (uint k = 0u; k < PICKED_TOGETHER; k++) {
            uint pick = start + k * LANES + LANE;
            uint at = from + min_uint(pick, picks - 1u);
            uint index = to_uint(load_int(indices, at));
            element[k] = pick < picks ? index - first : width;
            slot[k] = max_uint(element[k] % CLAIMS, 1u);
            dy[k] = load_one(gradients, at);
        }
        do {
            turn++;
            uint claim = ((turn + 1u) << PLACE_BITS) - 1u - LANE;
            UNROLL
            for (uint k = 0u; k < PICKED_TOGETHER; k++)
                if (element[k] < width)
                    group_raise(line_claims[slot[k]], claim - k * LANES);
            group_barrier();
            bool waits = false;
            UNROLL
            for (uint k = 0u; k < PICKED_TOGETHER; k++) {
                if (element[k] < width && line_claims[slot[k]] == claim - k * LANES) {
                    line_sums[element[k]] += dy[k];
                    element[k] = width;
                }
                waits = waits || element[k] < width;
            }
            if (waits)
                group_raise(line_claims[0], turn);
            group_barrier();
        } while (line_claims[0] == turn);
    }
    group_barrier();
}

KERNEL(share_picks) {
    uint across = (args.size + SHARED_SPAN - 1u) / SHARED_SPAN;
    uint line = GROUP / across;
    uint end = min_uint((GROUP % across + 1u) * SHARED_SPAN, args.size);
    for (uint first = GROUP % across * SHARED_SPAN; first < end; first += HELD_SUMS) {
        uint width = min_uint(HELD_SUMS, end - first);
        uint to = line * args.size + first;
        FOR_EACH(i, width) {
            line_sums[i] = args.accumulate != 0u ? load_one(args.dx, to + i) : 0.0f;
        }
        add_in_rounds(args.dy, args.indices, line * args.picks, args.picks, first, width);
        FOR_EACH(i, width) {
            store_one(args.dx, to + i, line_sums[i]);
        }
    }
}
#endif
