// A draw takes the token with the highest score, which is its logit plus Gumbel noise times the
// temperature. The noise is a hash of the token, the seed and the sequence's length.

// A group takes DRAW_SPAN logits of a row. It gives
// its best score with that token, and the highest logit of each block of 2^block_bits as a rank.
// A row with a repetition penalty also goes to the f32 `penalized`, which has the same stride.
ARGS(scan_logits) {
    reads draws, history, logits;
    writes bests, tops, penalized;
    uint vocabulary, stride, spans, blocks, block_bits, history_size;
};

// A group takes a row, and finds the best score among the tokens that truncation keeps.
ARGS(choose_token) {
    reads draws, logits, bests, tops, penalized;
    updates history;
    writes tokens;
    uint vocabulary, stride, spans, blocks, block_bits, history_size;
};

ARGS(recall_tokens) {
    reads history, places;
    writes tokens;
    uint count, history_size;
};

#define DRAW_SPAN 2048u
#define DRAW_MOST_BLOCKS 2048u
#define DRAW_LEAST_BLOCK_BITS 6u
#define RECALLED_A_GROUP 256u

// The words of an ingot_draw.
#define DRAW_START 0u
#define DRAW_LENGTH 1u
#define DRAW_SEED 2u
#define DRAW_PENALTY 4u
#define DRAW_TEMPERATURE 5u
#define DRAW_TOP_K 6u
#define DRAW_TOP_P 7u
#define DRAW_MIN_P 8u
#define DRAW_WORDS 16u

#ifdef KERNEL
#include "device/kernel_math.h"

// Logits are held between these, since a GPU need not honour infinities. NaN becomes the upper.
#define DRAW_BOUND 1e30f
#define DRAW_UNSEEN (-3e38f)

// Flags for the penalty in scan_logits, and the ranks of the blocks in choose_token.
GROUP_ARRAY(uint, draw_room, DRAW_MOST_BLOCKS);
GROUP_ARRAY(uint, draw_span_tops, DRAW_SPAN >> DRAW_LEAST_BLOCK_BITS);

FUNCTION uint draw_word(tensor draws, uint row, uint word) {
    return to_uint(load_int(draws, row * DRAW_WORDS + word));
}

FUNCTION float draw_number(tensor draws, uint row, uint word) {
    return float_from_bits(draw_word(draws, row, word));
}

FUNCTION float draw_temperature(tensor draws, uint row) {
    float temperature = draw_number(draws, row, DRAW_TEMPERATURE);
    return temperature > 1e-20f ? fminf(temperature, 1e20f) : 0.0f;
}

FUNCTION bool draw_penalizes(tensor draws, uint row) {
    float penalty = draw_number(draws, row, DRAW_PENALTY);
    return penalty > 0.0f && penalty != 1.0f;
}

// Ranks are unsigned numbers in the order of the floats that they stand for.
FUNCTION uint rank_of(float x) {
    uint bits = float_to_bits(x);
    return bits >> 31 != 0u ? ~bits : bits | 0x80000000u;
}

FUNCTION float float_of_rank(uint rank) {
    return float_from_bits(rank >> 31 != 0u ? rank & 0x7fffffffu : ~rank);
}

FUNCTION floats bounded_logits(floats x) {
    return vselect(vless(x, splat(DRAW_BOUND)), vmax(x, splat(-DRAW_BOUND)), splat(DRAW_BOUND));
}

#define DRAW_ADD(bits, n) ((bits) + (n))
#define DRAW_XOR(bits, n) ((bits) ^ (n))
#define DRAW_MIX(bits, n) (((bits) ^ ((bits) >> 16u)) * (n))
#define DRAW_FRACTION(bits, n) (((bits) << (n)) >> 9u | 0x3f800000u)

// The noise of the tokens from `first` on. A token of small probability p wins only with a uniform
// number below about p, so those near 0 keep all 32 bits.
FUNCTION floats gumbel_noise(uint first, uint key, uint second_key) {
    floats hash = vmap_bits(DRAW_XOR, iota() + to_float(first + 8388608u), key);
    hash = vmap_bits(DRAW_MIX, hash, 0x85ebca6bu);
    hash = vmap_bits(DRAW_MIX, hash, 0xc2b2ae35u);
    hash = vmap_bits(DRAW_ADD, hash, second_key);
    hash = vmap_bits(DRAW_MIX, hash, 0x85ebca6bu);
    hash = vmap_bits(DRAW_MIX, hash, 0xc2b2ae35u);
    floats high = vmap_bits(DRAW_FRACTION, hash, 0u) - 1.0f;
    floats low = vmap_bits(DRAW_FRACTION, hash, 23u) - (1.0f - 1.0f / 1024.0f);
    floats u = vmin(high + low * (1.0f / 8388608.0f), splat(0.9999999f));
    floats series = u * (1.0f + u * (0.5f + u * (1.0f / 3.0f)));
    return -vlog(vselect(vless(u, splat(0.02f)), series, -vlog(1.0f - u)));
}

// NOLINTBEGIN(bugprone-macro-parentheses): some arguments are names to declare

#define DRAW_KEYS(keys, row)                                                                       \
    uint keys[4];                                                                                  \
    uint seed_low_ = draw_word(args.draws, row, DRAW_SEED);                                        \
    uint seed_high_ = draw_word(args.draws, row, DRAW_SEED + 1u);                                  \
    PHILOX(keys, draw_word(args.draws, row, DRAW_LENGTH), 0u, seed_low_, seed_high_)

// Keeps in each element of `best` and `ids` the first of the highest scores.
#define KEEP_BEST(best, ids, scores, first)                                                        \
    ids = vselect(vless(best, scores), iota() + to_float(first), ids);                             \
    best = vmax(best, scores)

// NOLINTEND(bugprone-macro-parentheses)

// The least id that has the group's `highest` score.
FUNCTION float first_with(floats best, floats ids, float highest) {
    return -group_max(max_of(vselect(vequal(best, splat(highest)), -ids, splat(DRAW_UNSEEN))));
}

// Flags the tokens from `first` on that occur in a sequence.
FUNCTION void flag_repeats(tensor history, uint start, uint length, uint first) {
    FOR_EACH(i, DRAW_SPAN) {
        draw_room[i] = 0u;
    }
    group_barrier();
    FOR_EACH(i, length) {
        uint place = to_uint(load_int(history, start + i)) - first;
        if (place < DRAW_SPAN)
            draw_room[place] = 1u;
    }
}

KERNEL(scan_logits) {
    uint row = GROUP / args.spans;
    uint first = GROUP % args.spans * DRAW_SPAN;
    uint count = min_uint(DRAW_SPAN, args.vocabulary - first);
    uint start = min_uint(draw_word(args.draws, row, DRAW_START), args.history_size);
    uint length = draw_word(args.draws, row, DRAW_LENGTH);
    float temperature = draw_temperature(args.draws, row);
    float penalty = draw_number(args.draws, row, DRAW_PENALTY);
    bool penalizes = draw_penalizes(args.draws, row);
    if (length == 0u)
        return;
    DRAW_KEYS(keys, row);
    uint blocks = ((count - 1u) >> args.block_bits) + 1u;
    FOR_EACH(i, blocks) {
        draw_span_tops[i] = 0u;
    }
    if (penalizes)
        flag_repeats(args.history, start, min_uint(length, args.history_size - start), first);
    group_barrier();

    floats best = splat(DRAW_UNSEEN);
    floats ids = splat(0.0f);
    FOR_ROW(c, count) {
        floats x = load(args.logits, row * args.stride + first + c);
        if (penalizes) {
            floats flags = splat(0.0f);
            UNROLL
            for (uint i = 0u; i < WIDTH; i++)
                element_of(flags, i) = to_float(draw_room[c + i]);
            floats lowered = vselect(vless(x, splat(0.0f)), x * penalty, x / penalty);
            x = vselect(vless(splat(0.0f), flags), lowered, x);
            store(args.penalized, row * args.stride + first + c, x);
        }
        x = in_row(bounded_logits(x), -DRAW_BOUND);
        group_raise(draw_span_tops[c >> args.block_bits], rank_of(max_of(x)));
        if (temperature > 0.0f)
            x += gumbel_noise(first + c, keys[0], keys[1]) * temperature;
        KEEP_BEST(best, ids, x, first + c);
    }
    float highest = group_max(max_of(best));
    float id = first_with(best, ids, highest);
    group_barrier();
    FOR_EACH(i, blocks) {
        store_int(args.tops, row * args.blocks + (first >> args.block_bits) + i,
                  to_int(draw_span_tops[i]));
    }
    if (LANE == 0u) {
        store_one(args.bests, 2u * GROUP, highest);
        store_one(args.bests, 2u * GROUP + 1u, id);
    }
}

// The token with the best score over all of a row's spans.
FUNCTION uint best_of_spans(tensor bests, uint first, uint spans) {
    float best = DRAW_UNSEEN;
    float id = 0.0f;
    FOR_EACH(i, spans) {
        float score = load_one(bests, 2u * (first + i));
        float token = load_one(bests, 2u * (first + i) + 1u);
        id = score > best ? token : id;
        best = fmaxf(best, score);
    }
    return to_uint(first_with(splat(best), splat(id), group_max(best)));
}

// A rank that at least k blocks reach, and so at least k tokens; or the lowest.
FUNCTION uint rank_reached_by(uint k, uint blocks, uint beyond) {
    uint low = rank_of(-DRAW_BOUND);
    uint high = beyond;
    while (k <= blocks && high - low > 1u) {
        uint middle = low + (high - low) / 2u;
        float found = 0.0f;
        FOR_EACH(i, blocks) {
            found += draw_room[i] >= middle ? 1.0f : 0.0f;
        }
        found = group_sum(found);
        low = found >= to_float(k) ? middle : low;
        high = found <= to_float(k) ? middle : high;
    }
    return low;
}

// Loops over the row's blocks that reach the logit `least`.
#define FOR_LOGITS_FROM(c, least)                                                                  \
    FOR_ROW(c, args.vocabulary)                                                                    \
        if (float_of_rank(draw_room[(c) >> args.block_bits]) >= (least))
#define LOGITS_AT(c) in_row(bounded_logits(load(logits, GROUP *args.stride + (c))), DRAW_UNSEEN)

KERNEL(choose_token) {
    uint length = draw_word(args.draws, GROUP, DRAW_LENGTH);
    if (length == 0u) {
        if (LANE == 0u)
            store_int(args.tokens, GROUP, 0);
        return;
    }
    float top = DRAW_UNSEEN;
    FOR_EACH(i, args.blocks) {
        draw_room[i] = to_uint(load_int(args.tops, GROUP * args.blocks + i));
        top = fmaxf(top, float_of_rank(draw_room[i]));
    }
    uint id = best_of_spans(args.bests, GROUP * args.spans, args.spans);
    top = group_max(top);
    group_barrier();
    tensor logits = draw_penalizes(args.draws, GROUP) ? args.penalized : args.logits;
    bool sound = fabsf(top) < DRAW_BOUND;
    float temperature = sound ? draw_temperature(args.draws, GROUP) : 0.0f;
    uint top_k = draw_word(args.draws, GROUP, DRAW_TOP_K);
    float top_p = draw_number(args.draws, GROUP, DRAW_TOP_P);
    float min_p = draw_number(args.draws, GROUP, DRAW_MIN_P);

    // Top-k's cut, by bisection.
    float cut = -DRAW_BOUND;
    if (temperature > 0.0f && top_k > 0u && top_k < args.vocabulary) {
        uint high = rank_of(top) + 1u;
        uint low = rank_reached_by(top_k, args.blocks, high);
        while (high - low > 1u) {
            uint middle = low + (high - low) / 2u;
            float trial = float_of_rank(middle);
            floats reached = splat(0.0f);
            FOR_LOGITS_FROM(c, trial) {
                reached += vselect(vless(LOGITS_AT(c), splat(trial)), splat(0.0f), splat(1.0f));
            }
            float found = group_sum(sum_of(reached));
            low = found >= to_float(top_k) ? middle : low;
            high = found <= to_float(top_k) ? middle : high;
        }
        cut = float_of_rank(low);
    }

    // A token is within top-p if the likelier ones fall short of that share. If the best is not,
    // neither is any below it, so the search goes on above it: 1 + ln(1 / p) rounds on average.
    float least = min_p > 0.0f ? fmaxf(cut, fminf(top, top + temperature * logf(min_p))) : cut;
    bool nucleus = top_p > 0.0f && top_p < 1.0f;
    DRAW_KEYS(keys, GROUP);
    while (temperature > 0.0f && (nucleus || least > -DRAW_BOUND)) {
        float logit = load_one(logits, GROUP * args.stride + id);
        if (logit < least) {
            floats best = splat(DRAW_UNSEEN);
            floats ids = splat(0.0f);
            FOR_LOGITS_FROM(c, least) {
                floats x = LOGITS_AT(c);
                floats scores = x + gumbel_noise(c, keys[0], keys[1]) * temperature;
                scores = vselect(vless(x, splat(least)), splat(DRAW_UNSEEN), scores);
                KEEP_BEST(best, ids, scores, c);
            }
            id = to_uint(first_with(best, ids, group_max(max_of(best))));
            logit = fmaxf(least, load_one(logits, GROUP * args.stride + id));
        }
        least = logit + fmaxf(fabsf(logit) * 1.2e-7f, 1e-30f);
        if (!nucleus || least > top)
            break;
        floats all = splat(0.0f);
        floats likelier = splat(0.0f);
        float slight = fmaxf(cut, top - 25.0f * temperature); // what lies below weighs nothing
        FOR_LOGITS_FROM(c, slight) {
            floats x = LOGITS_AT(c);
            floats weights = vexp((vmax(x, splat(slight)) - top) * (1.0f / temperature));
            all += vselect(vless(x, splat(slight)), splat(0.0f), weights);
            likelier += vselect(vless(x, splat(least)), splat(0.0f), weights);
        }
        float share = top_p * group_sum(sum_of(all));
        if (!(group_sum(sum_of(likelier)) >= share))
            break;
    }

    uint start = min_uint(draw_word(args.draws, GROUP, DRAW_START), args.history_size);
    if (LANE == 0u) {
        store_int(args.tokens, GROUP, sound ? to_int(id) : -1);
        if (length < args.history_size - start)
            store_int(args.history, start + length, sound ? to_int(id) : 0);
    }
}

KERNEL(recall_tokens) {
    uint first = GROUP * RECALLED_A_GROUP;
    FOR_EACH(i, min_uint(RECALLED_A_GROUP, args.count - first)) {
        uint place = to_uint(load_int(args.places, first + i));
        int token = 0;
        if (place < args.history_size)
            token = load_int(args.history, place);
        store_int(args.tokens, first + i, token);
    }
}
#endif
