// The update of Adam and AdamW, and without `moment2` that of SGD with momentum.
#include "optim/tables.h"
#include "store/dither.h"

#define METHOD_ADAMW 0u // an ingot_optimizer_method

// Also refreshes the 16-bit copy, and clears the gradient.
ARGS(apply_step) {
    reads chunks, counters, settings, rules, progress;
    updates weights, gradients, moment1, moment2;
    writes copy16;
    uint method, dropped, skipped;
};

#ifdef KERNEL
KERNEL(apply_step) {
    BEGIN_UPDATE;
    BEGIN_ADAM;
    float keep = args.method == METHOD_ADAMW ? 1.0f - rate * decay : 1.0f;
    FOR_ROW(c, count) {
        uint at = start + c;
        floats gradient = load(args.gradients, at) * factor;
        floats weight = load(args.weights, at);
        floats m = load(args.moment1, at) * beta1;
        if (args.method != METHOD_ADAMW)
            gradient += weight * decay;
        if (present(args.moment2)) {
            floats v = load(args.moment2, at - args.skipped) * beta2 +
                       gradient * gradient * (1.0f - beta2);
            m += gradient * (1.0f - beta1);
            weight = weight * keep - ADAM_CHANGE(m, v);
            store(args.moment2, at - args.skipped, v);
        } else {
            m += gradient;
            weight -= m * rate;
        }
        store(args.moment1, at, m);
        STORE_WEIGHTS(at, weight);
    }
}
#endif
