// y[i] = table[ids[i]], or `missing` where the table has no such row.
ARGS(gather_rows) {
    reads table, ids;
    writes y;
    uint rows, columns, tile_rows, tile_columns;
    uint table_rows, table_stride, y_stride;
    float missing;
};

// Indices [outer, picks, inner] along the middle axis of a tensor [outer, size, inner], as indices
// of its elements; -1 for one out of range.
ARGS(flat_indices) {
    reads indices;
    writes elements;
    uint count, size, picks, inner;
};

    // A gather's gradient adds rows that share an id. Sorting them first needs no atomics, and
    // fixes the order of the sum.

#define SORT_BLOCK 512u
#define SORT_SPAN 64u // ids a group

// Sorts each block of ids into `blocks`, by counting. `places` takes each id's place in its block.
ARGS(sort_id_blocks) {
    reads ids;
    writes blocks, places;
    uint count;
};

// Adds the ids of the other blocks that come first. `sorted` takes (id, index) pairs, in the order
// of a stable sort.
ARGS(merge_id_blocks) {
    reads ids, blocks, places;
    writes sorted;
    uint count;
};

#define RUN_BLOCK 32u

// Sums each block of RUN_BLOCK sorted rows that all have one id, so that a frequent id does not
// leave one group working alone.
ARGS(sum_run_blocks) {
    reads dy, sorted;
    writes blocks;
    uint columns, dy_stride;
};

// A group for each sorted row; the first of each id adds them all to the table's row.
ARGS(add_runs) {
    reads dy, sorted, blocks;
    updates table;
    uint count, columns, dy_stride, table_rows;
};

#ifdef KERNEL
#include "device/kernel_math.h"

KERNEL(gather_rows) {
    TILE_OF_GROUP(row, column, height, width);
    FOR_TILE(r, c, height, width) {
        uint id = to_uint(load_int(args.ids, row + r));
        bool known = id < args.table_rows;
        floats y = load(args.table, (known ? id * args.table_stride : 0u) + column + c);
        store(args.y, (row + r) * args.y_stride + column + c, known ? y : splat(args.missing));
    }
}

KERNEL(flat_indices) {
    uint start = GROUP * 1024u;
    FOR_EACH(i, min_uint(1024u, args.count - start)) {
        uint index = to_uint(load_int(args.indices, start + i));
        uint outer = (start + i) / args.inner / args.picks;
        uint element = (outer * args.size + index) * args.inner + (start + i) % args.inner;
        store_int(args.elements, start + i, index < args.size ? to_int(element) : -1);
    }
}

KERNEL(sort_id_blocks) {
    uint start = GROUP * SORT_SPAN;
    uint first = start / SORT_BLOCK * SORT_BLOCK;
    uint size = min_uint(SORT_BLOCK, args.count - first);
    FOR_EACH(i, min_uint(SORT_SPAN, args.count - start)) {
        int id = load_int(args.ids, start + i);
        int own = to_int(start + i - first);
        int place = 0;
        for (uint j = 0u; j < size; j++) {
            int other = load_int(args.ids, first + j);
            place += (other < id ? 1 : 0) | ((other == id ? 1 : 0) & (to_int(j) < own ? 1 : 0));
        }
        store_int(args.places, start + i, place);
        store_int(args.blocks, first + to_uint(place), id);
    }
}

KERNEL(merge_id_blocks) {
    uint start = GROUP * SORT_SPAN;
    uint own = start / SORT_BLOCK * SORT_BLOCK;
    FOR_EACH(i, min_uint(SORT_SPAN, args.count - start)) {
        int id = load_int(args.ids, start + i);
        uint place = to_uint(load_int(args.places, start + i));
        for (uint first = 0u; first < args.count; first += SORT_BLOCK) {
            uint low = first;
            uint high = first == own ? first : min_uint(first + SORT_BLOCK, args.count);
            while (low < high) {
                uint middle = (low + high) / 2u;
                int other = load_int(args.blocks, middle);
                bool before = other < id || (other == id && first < own);
                low = before ? middle + 1u : low;
                high = before ? high : middle;
            }
            place += low - first;
        }
        store_int(args.sorted, place * 2u, id);
        store_int(args.sorted, place * 2u + 1u, to_int(start + i));
    }
}

#define SORTED_ID(place) load_int(args.sorted, (place)*2u)
#define SORTED_ROW(place) to_uint(load_int(args.sorted, (place)*2u + 1u))

KERNEL(sum_run_blocks) {
    uint first = GROUP * RUN_BLOCK;
    if (SORTED_ID(first) != SORTED_ID(first + RUN_BLOCK - 1u))
        return;
    FOR_ROW(c, args.columns) {
        floats sum = splat(0.0f);
        for (uint place = first; place < first + RUN_BLOCK; place++)
            sum += load(args.dy, SORTED_ROW(place) * args.dy_stride + c);
        store(args.blocks, GROUP * args.columns + c, sum);
    }
}

KERNEL(add_runs) {
    int id = SORTED_ID(GROUP);
    if (to_uint(id) >= args.table_rows || (GROUP > 0u && SORTED_ID(GROUP - 1u) == id))
        return;
    FOR_ROW(c, args.columns) {
        floats sum = splat(0.0f);
        uint place = GROUP;
        while (place < args.count && SORTED_ID(place) == id) {
            uint block_end = place + RUN_BLOCK;
            if (place % RUN_BLOCK == 0u && block_end <= args.count &&
                SORTED_ID(block_end - 1u) == id) {
                sum += load(args.blocks, place / RUN_BLOCK * args.columns + c);
                place = block_end;
            } else {
                sum += load(args.dy, SORTED_ROW(place) * args.dy_stride + c);
                place++;
            }
        }
        uint to = to_uint(id) * args.columns + c;
        store(args.table, to, load(args.table, to) + sum);
    }
}
#endif
