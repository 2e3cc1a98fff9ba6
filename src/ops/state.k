// table[ids[i]] = x[i], where the table has such a row.
ARGS(assign_rows) {
    reads x, ids;
    updates table;
    uint rows, columns, tile_rows, tile_columns;
    uint table_rows, x_stride;
};

#ifdef KERNEL
#include "device/kernel_math.h"

KERNEL(assign_rows) {
    TILE_OF_GROUP(row, column, height, width);
    FOR_TILE(r, c, height, width) {
        uint id = to_uint(load_int(args.ids, row + r));
        floats x = load(args.x, (row + r) * args.x_stride + column + c);
        if (id < args.table_rows)
            store(args.table, id * args.columns + column + c, x);
    }
}
#endif
