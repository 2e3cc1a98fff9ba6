// Raises the fault if x holds a NaN, and gives the index of one.
ARGS(find_nan) {
    reads x;
    writes fault;
    uint count, columns, stride;
};

// Raises the fault unless the guards, which are bf16, hold `mark` throughout.
ARGS(check_guards) {
    reads before, after;
    writes fault;
    uint count;
    float mark;
};

#define SEARCHED_A_GROUP 4096u

#ifdef KERNEL
KERNEL(find_nan) {
    uint start = GROUP * SEARCHED_A_GROUP;
    FOR_EACH(i, min_uint(SEARCHED_A_GROUP, args.count - start)) {
        uint element = start + i;
        float x = load_one(args.x, element / args.columns * args.stride + element % args.columns);
        if (!is_finite(x) && !(fabsf(x) > 1.0f)) {
            store_int(args.fault, 0u, 1);
            store_int(args.fault, 1u, to_int(element));
        }
    }
}

KERNEL(check_guards) {
    FOR_EACH(i, args.count) {
        if (!(load_one(args.before, i) == args.mark && load_one(args.after, i) == args.mark))
            store_int(args.fault, 0u, 1);
    }
}
#endif
