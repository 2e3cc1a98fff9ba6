// One dense row a group: the softmax of x * scale, or with `logs` its logarithm.
ARGS(softmax) {
    reads x;
    writes y;
    uint columns, logs;
    float scale;
};

ARGS(softmax_backward) {
    reads y, dy;
    writes dx;
    uint columns, logs;
    float scale;
};

#ifdef KERNEL
#include "device/kernel_math.h"

KERNEL(softmax) {
    uint row = GROUP * args.columns;
    floats highest = splat(KERNEL_LOWEST);
    FOR_ROW(c, args.columns) {
        highest = vmax(highest, in_row(load(args.x, row + c), KERNEL_LOWEST));
    }
    float top = group_max(max_of(highest));
    floats sums = splat(0.0f);
    FOR_ROW(c, args.columns) {
        prefetch(args.x, row + args.columns + c);
        prefetch(args.y, row + c);
        sums += in_row(vexp((load(args.x, row + c) - top) * args.scale), 0.0f);
    }
    float sum = group_sum(sum_of(sums));
    float norm = args.logs != 0u ? logf(sum) : 1.0f / sum;
    FOR_ROW(c, args.columns) {
        floats x = (load(args.x, row + c) - top) * args.scale;
        store(args.y, row + c, args.logs != 0u ? x - norm : vexp(x) * norm);
    }
}

KERNEL(softmax_backward) {
    uint row = GROUP * args.columns;
    floats sums = splat(0.0f);
    FOR_ROW(c, args.columns) {
        floats dy = load(args.dy, row + c);
        sums += args.logs != 0u ? dy : dy * load(args.y, row + c);
    }
    float sum = group_sum(sum_of(sums));
    FOR_ROW(c, args.columns) {
        floats y = load(args.y, row + c);
        floats dy = load(args.dy, row + c);
        store(args.dx, row + c,
              (args.logs != 0u ? dy - vexp(y) * sum : y * (dy - sum)) * args.scale);
    }
}
#endif
