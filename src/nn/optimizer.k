// An optimizer step in three kernels: square the gradients, decide the step, apply it.

// The words of the optimizer's `state`. The first three are ints.
#define STATE_STEPS 0u
#define STATE_SKIPPED 1u
#define STATE_STEADY 2u
#define STATE_NORM 3u
#define STATE_RATE 4u
#define STATE_GRADIENT_FACTOR 5u // undoes the loss scale, and clips
#define STATE_UNBIAS1 6u
#define STATE_UNBIAS2 7u
#define STATE_WORDS 8u

// The sum of squares of each `span` gradients.
ARGS(gradient_squares) {
    reads gradients, loss_scale;
    writes sums;
    uint count, span;
};

// One group. `log_beta` keeps a bias correction exact where beta is near 1.
ARGS(decide_step) {
    reads sums;
    updates state, loss_scale;
    uint count;
    float clip, log_beta1, log_beta2;
};

// A group updates one chunk of one parameter, whose `chunks` row holds its first element, its
// length and whether it decays. It also refreshes the narrow copy and clears the gradient.
ARGS(adamw) {
    reads state, chunks;
    updates weights, gradients, moment1, moment2;
    writes narrow;
    float beta1, beta2, eps, weight_decay;
};

#ifdef KERNEL
KERNEL(gradient_squares) {
    uint start = GROUP * args.span;
    uint count = min_uint(args.span, args.count - start);
    float unscale = present(args.loss_scale) ? 1.0f / load_one(args.loss_scale, 0u) : 1.0f;
    floats squares = splat(0.0f);
    FOR_ROW(c, count) {
        floats gradient = load(args.gradients, start + c) * unscale;
        squares += gradient * gradient;
    }
    float sum = group_sum(sum_of(squares));
    if (LANE == 0u)
        store_one(args.sums, GROUP, sum);
}

// 1 - exp(x) for x <= 0, without cancellation near 0.
FUNCTION float one_minus_exp(float x) {
    if (x < -0.25f)
        return 1.0f - expf(x);
    float series = 1.0f;
    for (int term = 7; term > 1; term--)
        series = 1.0f + series * x / to_float(term);
    return -x * series;
}

KERNEL(decide_step) {
    floats sums = splat(0.0f);
    FOR_ROW(c, args.count) {
        sums += load(args.sums, c);
    }
    float norm = sqrtf(group_sum(sum_of(sums)));
    if (LANE != 0u)
        return;
    bool finite = is_finite(norm);
    int steps = load_int(args.state, STATE_STEPS) + (finite ? 1 : 0);
    int steady = finite ? load_int(args.state, STATE_STEADY) + 1 : 0;
    float factor = args.clip > 0.0f ? fminf(args.clip / (norm + 1e-6f), 1.0f) : 1.0f;
    if (present(args.loss_scale)) {
        // As torch.amp.GradScaler, within bounds that keep the scale and its inverse finite.
        float scale = load_one(args.loss_scale, 0u);
        factor /= scale;
        scale *= !finite ? 0.5f : steady >= 2000 ? 2.0f : 1.0f;
        steady = steady >= 2000 ? 0 : steady;
        store_one(args.loss_scale, 0u, fminf(fmaxf(scale, 1.0f / 65536.0f), 4294967296.0f));
    }
    store_int(args.state, STATE_STEPS, steps);
    store_int(args.state, STATE_SKIPPED, load_int(args.state, STATE_SKIPPED) + (finite ? 0 : 1));
    store_int(args.state, STATE_STEADY, steady);
    store_one(args.state, STATE_NORM, norm);
    store_one(args.state, STATE_GRADIENT_FACTOR, factor);
    float counted = to_float(max_int(steps, 1));
    store_one(args.state, STATE_UNBIAS1, 1.0f / one_minus_exp(counted * args.log_beta1));
    store_one(args.state, STATE_UNBIAS2, 1.0f / sqrtf(one_minus_exp(counted * args.log_beta2)));
}

KERNEL(adamw) {
    uint start = to_uint(load_int(args.chunks, GROUP * 3u));
    uint count = to_uint(load_int(args.chunks, GROUP * 3u + 1u));
    if (!is_finite(load_one(args.state, STATE_NORM))) {
        FOR_ROW(c, count) {
            store(args.gradients, start + c, splat(0.0f));
        }
        return;
    }
    float rate = load_one(args.state, STATE_RATE);
    float keep =
        load_int(args.chunks, GROUP * 3u + 2u) != 0 ? 1.0f - rate * args.weight_decay : 1.0f;
    float factor = load_one(args.state, STATE_GRADIENT_FACTOR);
    float stride = rate * load_one(args.state, STATE_UNBIAS1);
    float unbias2 = load_one(args.state, STATE_UNBIAS2);
    FOR_ROW(c, count) {
        uint at = start + c;
        floats gradient = load(args.gradients, at) * factor;
        floats weight = load(args.weights, at);
        floats m = load(args.moment1, at) * args.beta1 + gradient * (1.0f - args.beta1);
        floats v = load(args.moment2, at) * args.beta2 + gradient * gradient * (1.0f - args.beta2);
        weight = weight * keep - m * stride / (vsqrt(v) * unbias2 + args.eps);
        store(args.moment1, at, m);
        store(args.moment2, at, v);
        store(args.weights, at, weight);
        store(args.gradients, at, splat(0.0f));
        if (present(args.narrow))
            store(args.narrow, at, weight);
    }
}
#endif
