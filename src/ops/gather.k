// y[i] = table[ids[i]], or `missing` where the table has no such row. Neighbouring groups take the
// same columns, so that a row which is wanted again is still in the cache.
ARGS(gather_rows) {
    reads table, ids;
    writes y;
    uint rows, columns, tile_rows, tile_columns;
    uint table_rows, table_stride, y_stride;
    float missing;
};

// A gather's gradient adds rows that share an id. Sorting them first needs no atomics, and
// fixes the order of the sum.
#define SORT_BLOCK 1024u
#define SORT_SPAN 128u // ids that a group merges

// A group sorts a block of ids, as unsigned numbers. `blocks` takes (id, index) pairs, in the order
// of a stable sort.
ARGS(sort_id_blocks) {
    reads ids;
    writes blocks;
    uint count;
};

// Moves each pair past those of the other blocks that come before it.
ARGS(merge_id_blocks) {
    reads blocks;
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

// A group takes a tile of the sorted rows. For each id that starts there, it adds all of that id's
// rows to the table's.
ARGS(add_runs) {
    reads dy, sorted, blocks;
    updates table;
    uint rows, columns, tile_rows, tile_columns;
    uint dy_stride, table_rows;
};

// The same sums on one lane, without sorting: a group adds, in order, the rows whose ids leave its
// number as their remainder by ID_CLASSES.
#define ID_CLASSES 31u // odd, or a group's rows of the table would compete for sets of the cache
ARGS(add_rows_in_order) {
    reads dy, ids;
    updates table;
    uint rows, columns, dy_stride, table_rows;
};

#ifdef KERNEL
#include "device/kernel_math.h"

KERNEL(gather_rows) {
    uint down = (args.rows + args.tile_rows - 1u) / args.tile_rows;
    uint row = GROUP % down * args.tile_rows;
    uint column = GROUP / down * args.tile_columns;
    uint height = min_uint(args.tile_rows, args.rows - row);
    uint width = min_uint(args.tile_columns, args.columns - column);
    FOR_TILE(r, c, height, width) {
        uint id = to_uint(load_int(args.ids, row + r));
        bool known = id < args.table_rows;
        floats y = load(args.table, (known ? id * args.table_stride : 0u) + column + c);
        store(args.y, (row + r) * args.y_stride + column + c, known ? y : splat(args.missing));
    }
}

#define TOGETHER 8u // loads that do not wait for each other

GROUP_ARRAY(uint, block_ids, SORT_BLOCK);
GROUP_ARRAY(uint, block_indices, SORT_BLOCK);

// A bitonic network, over a power of two. What pads the block sorts last.
KERNEL(sort_id_blocks) {
    uint first = GROUP * SORT_BLOCK;
    uint count = min_uint(SORT_BLOCK, args.count - first);
    uint size = 1u;
    while (size < count)
        size *= 2u;
    FOR_EACH(i, size) {
        block_ids[i] = i < count ? to_uint(load_int(args.ids, first + i)) : 0xffffffffu;
        block_indices[i] = first + i;
    }
    group_barrier();
    for (uint run = 2u; run <= size; run *= 2u) {
        for (uint apart = run / 2u; apart > 0u; apart /= 2u) {
            FOR_EACH(pair, size / 2u) {
                uint i = 2u * pair - (pair & (apart - 1u));
                uint j = i + apart;
                uint id = block_ids[i], other_id = block_ids[j];
                uint index = block_indices[i], other_index = block_indices[j];
                bool later = id > other_id || (id == other_id && index > other_index);
                bool stays = later != ((i & run) == 0u);
                block_ids[stays ? i : j] = id;
                block_ids[stays ? j : i] = other_id;
                block_indices[stays ? i : j] = index;
                block_indices[stays ? j : i] = other_index;
            }
            group_barrier();
        }
    }
    FOR_EACH(i, count) {
        store_int(args.blocks, (first + i) * 2u, to_int(block_ids[i]));
        store_int(args.blocks, (first + i) * 2u + 1u, to_int(block_indices[i]));
    }
}

// Neighbouring lanes hold neighbouring ids, so their searches read the same places.
KERNEL(merge_id_blocks) {
    uint start = GROUP * SORT_SPAN;
    uint own = start / SORT_BLOCK * SORT_BLOCK;
    FOR_EACH(i, min_uint(SORT_SPAN, args.count - start)) {
        uint id = to_uint(load_int(args.blocks, (start + i) * 2u));
        int index = load_int(args.blocks, (start + i) * 2u + 1u);
        uint place = start + i - own;
        for (uint first = 0u; first < args.count; first += TOGETHER * SORT_BLOCK) {
            uint found[TOGETHER]; // so far, in each of the blocks that are searched side by side
            UNROLL
            for (uint k = 0u; k < TOGETHER; k++)
                found[k] = 0u;
            for (uint reach = SORT_BLOCK; reach > 0u; reach /= 2u) {
                UNROLL
                for (uint k = 0u; k < TOGETHER; k++) {
                    uint block = first + k * SORT_BLOCK;
                    uint at = block + found[k] + reach - 1u;
                    uint other = to_uint(load_int(args.blocks, min_uint(at, args.count - 1u) * 2u));
                    uint inside = (at < min_uint(block + SORT_BLOCK, args.count) ? 1u : 0u) &
                                  (block != own ? 1u : 0u);
                    uint before = (other < id ? 1u : 0u) |
                                  ((other == id ? 1u : 0u) & (block < own ? 1u : 0u));
                    found[k] += (inside & before) * reach;
                }
            }
            UNROLL
            for (uint k = 0u; k < TOGETHER; k++)
                place += found[k];
        }
        store_int(args.sorted, place * 2u, to_int(id));
        store_int(args.sorted, place * 2u + 1u, index);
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

// The first place from `place` on that holds another id.
FUNCTION uint end_of_run(tensor sorted, uint count, uint place, int id) {
    while (place + RUN_BLOCK <= count && load_int(sorted, (place + RUN_BLOCK - 1u) * 2u) == id)
        place += RUN_BLOCK;
    for (uint same = TOGETHER; same == TOGETHER; place += same) {
        same = 0u;
        UNROLL
        for (uint k = 0u; k < TOGETHER; k++) {
            int other = load_int(sorted, min_uint(place + k, count - 1u) * 2u);
            same += (place + k < count ? 1u : 0u) & (other == id ? 1u : 0u);
        }
    }
    return place;
}

KERNEL(add_rows_in_order) {
    for (uint row = 0u; row < args.rows; row++) {
        uint id = to_uint(load_int(args.ids, row));
        FOR_ROW(c, id % ID_CLASSES == GROUP && id < args.table_rows ? args.columns : 0u) {
            uint to = id * args.columns + c;
            prefetch(args.dy, row * args.dy_stride + c + 32u * WIDTH);
            store(args.table, to, load(args.table, to) + load(args.dy, row * args.dy_stride + c));
        }
    }
}

#define ROWS_TOGETHER 8u

KERNEL(add_runs) {
    TILE_OF_GROUP(row, column, height, width);
    uint end = row;
    if (row > 0u && SORTED_ID(row - 1u) == SORTED_ID(row)) {
        if (SORTED_ID(row + height - 1u) == SORTED_ID(row))
            return;
        end = end_of_run(args.sorted, args.rows, row, SORTED_ID(row));
    }
    for (uint first = end; first < row + height; first = end) {
        int id = SORTED_ID(first);
        end = end_of_run(args.sorted, args.rows, first + 1u, id);
        // The run is some single rows, then whole blocks, then single rows again.
        uint first_block = (first + RUN_BLOCK - 1u) / RUN_BLOCK;
        uint blocks = max_uint(end / RUN_BLOCK, first_block) - first_block;
        uint singles_end = end - blocks * RUN_BLOCK;
        FOR_ROW(c, to_uint(id) < args.table_rows ? width : 0u) {
            floats sum = splat(0.0f);
            for (uint i = first; i < singles_end; i += ROWS_TOGETHER) {
                UNROLL
                for (uint k = 0u; k < ROWS_TOGETHER; k++) {
                    uint place = min_uint(i + k, singles_end - 1u);
                    place += place < first_block * RUN_BLOCK ? 0u : blocks * RUN_BLOCK;
                    floats dy = load(args.dy, SORTED_ROW(place) * args.dy_stride + column + c);
                    sum += i + k < singles_end ? dy : splat(0.0f);
                }
            }
            for (uint block = first_block; block < first_block + blocks; block++)
                sum += load(args.blocks, block * args.columns + column + c);
            uint to = to_uint(id) * args.columns + column + c;
            store(args.table, to, load(args.table, to) + sum);
        }
    }
}
#endif
