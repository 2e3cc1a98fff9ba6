// x is blocks of `rows` rows. Each group sums the columns of one tile, into a row of y for each
// `tile_rows` rows of a block.
ARGS(sum_columns) {
    reads x;
    updates y;
    uint rows, columns, tile_rows, tile_columns;
    uint x_stride, accumulate;
};

// Each group sums `span` columns of one row of x, into a column of y.
ARGS(sum_rows) {
    reads x;
    updates y;
    uint columns, span, x_stride, accumulate;
};

#ifdef KERNEL
KERNEL(sum_columns) {
    uint across = (args.columns + args.tile_columns - 1u) / args.tile_columns;
    uint down = (args.rows + args.tile_rows - 1u) / args.tile_rows;
    uint y_row = GROUP / across;
    uint row = y_row % down * args.tile_rows;
    uint height = min_uint(args.tile_rows, args.rows - row);
    uint column = GROUP % across * args.tile_columns;
    uint width = min_uint(args.tile_columns, args.columns - column);
    uint start = (y_row / down * args.rows + row) * args.x_stride + column;
    FOR_ROW(c, width) {
        floats sum = splat(0.0f);
        uint r = 0u;
        for (; r + 8u <= height; r += 8u) {
            floats terms[8]; // so that eight loads are in flight at once
            UNROLL
            for (uint i = 0u; i < 8u; i++)
                terms[i] = load(args.x, start + (r + i) * args.x_stride + c);
            sum += ((terms[0] + terms[1]) + (terms[2] + terms[3])) +
                   ((terms[4] + terms[5]) + (terms[6] + terms[7]));
        }
        for (; r < height; r++)
            sum += load(args.x, start + r * args.x_stride + c);
        uint to = y_row * args.columns + column + c;
        if (args.accumulate != 0u)
            sum += load(args.y, to);
        store(args.y, to, sum);
    }
}

KERNEL(sum_rows) {
    uint across = (args.columns + args.span - 1u) / args.span;
    uint column = GROUP % across * args.span;
    uint width = min_uint(args.span, args.columns - column);
    floats sums = splat(0.0f);
    FOR_ROW(c, width) {
        sums += load(args.x, GROUP / across * args.x_stride + column + c);
    }
    float sum = group_sum(sum_of(sums));
    if (LANE == 0u)
        store_one(args.y, GROUP, args.accumulate != 0u ? sum + load_one(args.y, GROUP) : sum);
}
#endif
