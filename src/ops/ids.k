// Raises the fault if an id is not below `limit`, unless it is `skipped`. Gives that id.
ARGS(check_ids) {
    reads ids;
    writes fault;
    uint count, limit;
    int skipped;
};

#define IDS_A_GROUP 1024u

#ifdef KERNEL
KERNEL(check_ids) {
    uint start = GROUP * IDS_A_GROUP;
    FOR_EACH(i, min_uint(IDS_A_GROUP, args.count - start)) {
        int id = load_int(args.ids, start + i);
        if (to_uint(id) >= args.limit && (id >= 0 || id != args.skipped)) {
            store_int(args.fault, 0u, 1);
            store_int(args.fault, 1u, id);
        }
    }
}
#endif
