// Whatever may change between steps is in these tables of words, which every update kernel reads.
#ifndef IG_OPTIM_TABLES_H
#define IG_OPTIM_TABLES_H

// `counters`, which the device keeps. The first three are ints.
#define COUNTER_STEPS 0u
#define COUNTER_SKIPPED 1u
#define COUNTER_STEADY 2u
#define COUNTER_NORM 3u
#define COUNTER_FACTOR 4u // of the gradients: undoes the loss scale, and clips
#define COUNTER_WORDS 5u

// `settings`, from the host. The logarithms keep a bias correction exact where beta is near 1.
#define SETTING_RATE 0u
#define SETTING_BETA1 1u
#define SETTING_BETA2 2u
#define SETTING_EPS 3u
#define SETTING_CLIP 4u
#define SETTING_LOG_BETA1 5u
#define SETTING_LOG_BETA2 6u
#define SETTING_MOMENTUM 7u
#define SETTING_WORDS 8u

// `rules`, from the host: a row for each parameter. The first two are ints.
#define RULE_UPDATES 0u
#define RULE_CLEARS 1u
#define RULE_RATE_FACTOR 2u
#define RULE_DECAY 3u
#define RULE_WORDS 4u

// `progress`, which the device keeps: a row for each parameter. The first is an int.
#define PROGRESS_STEPS 0u
#define PROGRESS_UNBIAS1 1u
#define PROGRESS_UNBIAS2 2u
#define PROGRESS_WORDS 3u

// `chunks`, all ints: a row for each group, which takes that range of one parameter.
#define CHUNK_ELEMENTS 4096u // at most
#define CHUNK_FIRST 0u
#define CHUNK_COUNT 1u
#define CHUNK_PARAM 2u
#define CHUNK_WORDS 3u

#define CHUNK_WORD(word) to_uint(load_int(args.chunks, GROUP *CHUNK_WORDS + (word)))
#define RULE_HOLDS(param, word) (load_int(args.rules, (param)*RULE_WORDS + (word)) != 0)
#define RULE_NUMBER(param, word) load_one(args.rules, (param)*RULE_WORDS + (word))
// Whether the step, once it is decided, changes a parameter.
#define STEP_UPDATES(param)                                                                        \
    (is_finite(load_one(args.counters, COUNTER_NORM)) && RULE_HOLDS(param, RULE_UPDATES))

// The parts that update kernels share. They take the arguments of IG_UPDATE_ARGS.

// Declares the group's chunk and its parameter's settings. If the step leaves that parameter as it
// is, the kernel only clears the gradient.
#define BEGIN_UPDATE                                                                               \
    uint start = CHUNK_WORD(CHUNK_FIRST);                                                          \
    uint count = CHUNK_WORD(CHUNK_COUNT);                                                          \
    uint param = CHUNK_WORD(CHUNK_PARAM);                                                          \
    bool clears = RULE_HOLDS(param, RULE_CLEARS);                                                  \
    if (!STEP_UPDATES(param)) {                                                                    \
        count = clears ? count : 0u;                                                               \
        FOR_ROW(c, count) {                                                                        \
            store(args.gradients, start + c, splat(0.0f));                                         \
        }                                                                                          \
        return;                                                                                    \
    }                                                                                              \
    float rate = load_one(args.settings, SETTING_RATE) * RULE_NUMBER(param, RULE_RATE_FACTOR);     \
    float decay = RULE_NUMBER(param, RULE_DECAY)

// After that, declares what Adam needs besides.
#define BEGIN_ADAM                                                                                 \
    float factor = load_one(args.counters, COUNTER_FACTOR);                                        \
    float beta1 = load_one(args.settings, SETTING_BETA1);                                          \
    float beta2 = load_one(args.settings, SETTING_BETA2);                                          \
    float eps = load_one(args.settings, SETTING_EPS);                                              \
    float stride = rate * load_one(args.progress, param * PROGRESS_WORDS + PROGRESS_UNBIAS1);      \
    float unbias2 = load_one(args.progress, param * PROGRESS_WORDS + PROGRESS_UNBIAS2)
#define ADAM_CHANGE(m, v) ((m)*stride / (vsqrt(v) * unbias2 + eps))

// Stores new weights and their 16-bit copy, and clears their gradients.
#define STORE_WEIGHTS(at, weight)                                                                  \
    store(args.weights, at, weight);                                                               \
    if (clears)                                                                                    \
        store(args.gradients, at, splat(0.0f));                                                    \
    if (present(args.copy16))                                                                      \
    store(args.copy16, at, dither(weight, args.dropped))

#endif
