// The gated delta rule, one token after another. There is a group for each token and head, and
// that of a sequence's first token in the pass does all of its tokens. The columns of a state are
// independent, so each lane keeps to its own.
ARGS(delta_steps) {
    reads q, k, v, log_decay, beta, positions, slots;
    updates states;
    writes result;
    uint tokens, heads, sharing, key_size, value_size, slot_count;
    uint q_stride, k_stride, v_stride;
    float scale;
};

#ifdef KERNEL
#define SLOT(token) to_uint(load_int(args.slots, token))

KERNEL(delta_steps) {
    uint first = GROUP / args.heads;
    uint head = GROUP % args.heads;
    uint slot = SLOT(first);
    uint key = head / args.sharing * args.key_size;
    uint state = (slot * args.heads + head) * args.key_size * args.value_size;
    bool leads = first == 0u || SLOT(first - 1u) != slot;
    FOR_ROW(c, args.value_size) {
        if (slot >= args.slot_count) {
            store(args.result, GROUP * args.value_size + c, splat(0.0f));
        } else if (leads) {
            for (uint token = first; token < args.tokens && SLOT(token) == slot; token++) {
                uint own = token * args.heads + head;
                uint q = token * args.q_stride + key;
                uint k = token * args.k_stride + key;
                if (load_int(args.positions, token) == 0)
                    for (uint i = 0u; i < args.key_size; i++)
                        store(args.states, state + i * args.value_size + c, splat(0.0f));
                float decay = expf(load_one(args.log_decay, own));
                floats recalled = splat(0.0f);
                for (uint i = 0u; i < args.key_size; i++)
                    recalled += load(args.states, state + i * args.value_size + c) *
                                load_one(args.k, k + i);
                floats v = load(args.v, token * args.v_stride + head * args.value_size + c);
                floats delta = (v - recalled * decay) * load_one(args.beta, own);
                floats sum = splat(0.0f);
                for (uint i = 0u; i < args.key_size; i++) {
                    uint at = state + i * args.value_size + c;
                    floats s = load(args.states, at) * decay + delta * load_one(args.k, k + i);
                    store(args.states, at, s);
                    sum += s * load_one(args.q, q + i);
                }
                store(args.result, own * args.value_size + c, sum * args.scale);
            }
        }
    }
}
#endif
