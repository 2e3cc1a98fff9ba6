// The columns of each row's `k` largest elements, from the largest down. A group takes a row.
ARGS(top_columns) {
    reads x;
    writes indices;
    uint columns, k;
};

// Routes are a counting sort without atomics. A group takes an expert, and reads the choices in
// this many parts.
#define ROUTE_PARTS 256u

// `counts` [experts, ROUTE_PARTS + 1] takes how often each part chose the expert, and their sum.
ARGS(count_choices) {
    reads choices;
    writes counts;
    uint count, experts;
};

// `places` takes the row of each choice, and `sources` the choice in each row, or -1 for padding.
ARGS(place_choices) {
    reads choices, counts;
    writes ranges, places, sources;
    uint count, experts, tile, rows;
};

// Each row of y is its token's row of x, times the weight of the choice if there are weights.
ARGS(dispatch_rows) {
    reads x, sources, weights;
    writes y;
    uint rows, columns, tile_rows, tile_columns;
    uint k;
};

// Its adjoint: each token's row of y is the sum of its `k` rows of x, in the order of its choices.
ARGS(combine_rows) {
    reads x, places, weights;
    writes y;
    uint rows, columns, tile_rows, tile_columns;
    uint k;
};

// The gradient of those weights. A group takes a choice.
ARGS(choice_gradients) {
    reads x, places, dy;
    writes d_weights;
    uint columns, k;
};

#ifdef KERNEL
#include "device/kernel_math.h"

// Numbers in the order of their floats, with NaN above all and both zeros alike. None is 0.
FUNCTION uint order_of(float x) {
    uint bits = float_to_bits(x);
    uint size = bits & 0x7fffffffu;
    if (size > 0x7f800000u)
        return 0xffffffffu;
    return bits == size ? 0x80000000u + size : 0x80000000u - size;
}

// Of a turn: the best rank, and how far from the row's end its first column is.
GROUP_ARRAY(uint, top_best, 2u);

KERNEL(top_columns) {
    uint last = 0xffffffffu;
    uint next = 0u; // the first column that may equal the last one taken
    for (uint turn = 0u; turn < args.k; turn++) {
        FOR_EACH(i, 2u) {
            top_best[i] = 0u;
        }
        uint best = 0u;
        uint found = 0u;
        FOR_EACH(c, args.columns) {
            uint rank = order_of(load_one(args.x, GROUP * args.columns + c));
            bool better = rank > best && (rank < last || (rank == last && c >= next));
            best = better ? rank : best;
            found = better ? c : found;
        }
        group_barrier();
        group_raise(top_best[0], best);
        group_barrier();
        last = top_best[0];
        if (best == last)
            group_raise(top_best[1], args.columns - found);
        group_barrier();
        next = args.columns - top_best[1] + 1u;
        if (LANE == 0u)
            store_int(args.indices, GROUP * args.k + turn, to_int(next - 1u));
        group_barrier();
    }
}

#define PART_START(part)                                                                           \
    min_uint((part) * ((args.count + ROUTE_PARTS - 1u) / ROUTE_PARTS), args.count)
// A choice out of range is reported elsewhere. Here it only has to get a row.
#define CHOSEN(i) (min_uint(to_uint(load_int(args.choices, i)), args.experts - 1u) == GROUP)
#define COUNT_AT(expert, part) ((expert) * (ROUTE_PARTS + 1u) + (part))
#define COUNT_OF(expert, part) to_uint(load_int(args.counts, COUNT_AT(expert, part)))
#define WHOLE_TILES(rows) (((rows) + args.tile - 1u) / args.tile * args.tile)

KERNEL(count_choices) {
    float own = 0.0f;
    FOR_EACH(part, ROUTE_PARTS) {
        uint found = 0u;
        for (uint i = PART_START(part); i < PART_START(part + 1u); i++)
            found += CHOSEN(i) ? 1u : 0u;
        store_int(args.counts, COUNT_AT(GROUP, part), to_int(found));
        own += to_float(found);
    }
    float total = group_sum(own);
    if (LANE == 0u)
        store_int(args.counts, COUNT_AT(GROUP, ROUTE_PARTS), to_int(total));
}

KERNEL(place_choices) {
    float tiles = 0.0f;
    FOR_EACH(expert, GROUP) {
        tiles += to_float((COUNT_OF(expert, ROUTE_PARTS) + args.tile - 1u) / args.tile);
    }
    uint first = to_uint(group_sum(tiles)) * args.tile;
    uint end = first + COUNT_OF(GROUP, ROUTE_PARTS);
    if (LANE == 0u) {
        store_int(args.ranges, 2u * GROUP, to_int(first));
        store_int(args.ranges, 2u * GROUP + 1u, to_int(end));
    }
    FOR_EACH(part, ROUTE_PARTS) {
        uint row = first;
        for (uint earlier = COUNT_OF(GROUP, part) > 0u ? part : 0u; earlier > 0u; earlier--)
            row += COUNT_OF(GROUP, earlier - 1u);
        for (uint i = PART_START(part); i < PART_START(part + 1u); i++) {
            if (CHOSEN(i)) {
                store_int(args.places, i, to_int(row));
                store_int(args.sources, row, to_int(i));
                row++;
            }
        }
    }
    FOR_EACH(i, (GROUP + 1u == args.experts ? args.rows : WHOLE_TILES(end)) - end) {
        store_int(args.sources, end + i, -1);
    }
}

#define WEIGHT_OF(choice) (present(args.weights) ? load_one(args.weights, choice) : 1.0f)
#define ROW_OF_CHOICE(choice) to_uint(load_int(args.places, choice))

KERNEL(dispatch_rows) {
    TILE_OF_GROUP(row, column, height, width);
    FOR_TILE(r, c, height, width) {
        int source = load_int(args.sources, row + r);
        floats y = splat(0.0f);
        if (source >= 0)
            y = load(args.x, to_uint(source) / args.k * args.columns + column + c) *
                WEIGHT_OF(to_uint(source));
        store(args.y, (row + r) * args.columns + column + c, y);
    }
}

KERNEL(combine_rows) {
    TILE_OF_GROUP(row, column, height, width);
    FOR_TILE(r, c, height, width) {
        floats sum = splat(0.0f);
        for (uint choice = (row + r) * args.k; choice < (row + r + 1u) * args.k; choice++)
            sum +=
                load(args.x, ROW_OF_CHOICE(choice) * args.columns + column + c) * WEIGHT_OF(choice);
        store(args.y, (row + r) * args.columns + column + c, sum);
    }
}

KERNEL(choice_gradients) {
    floats sum = splat(0.0f);
    FOR_ROW(c, args.columns) {
        sum += load(args.x, ROW_OF_CHOICE(GROUP) * args.columns + c) *
               load(args.dy, GROUP / args.k * args.columns + c);
    }
    float total = group_sum(sum_of(sum));
    if (LANE == 0u)
        store_one(args.d_weights, GROUP, total);
}
#endif
