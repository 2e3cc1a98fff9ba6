// The epilogues that also reduce rows or columns, for khr.comp. Each works on the MATRIX_M rows of
// a subgroup's part that lie in shared memory from `start` on, and whose place in C is `corner`.

// Push constants have no room for another pointer, and each form leaves one of these unused.
#define RUNS args.a_tail
#define COLUMN_SUMS args.again
#define LABELS args.before
#define TARGETS args.again

const uint RUN = 32u;         // IG_SHORT_RUN
const uint SUMMED_ROWS = 32u; // for each of ig_gradient_parts

vec4 logits_at(uint at, uint column) {
    vec4 logits = uintBitsToFloat(staged[at]) + bias_at(column).first;
    return mix(vec4(-KERNEL_INFINITY), logits,
               lessThan(column + uvec4(0u, 1u, 2u, 3u), uvec4(args.n)));
}

// Replaces the sums with their exponentials. A lane takes a whole run, so it needs no other's help.
void exponentiate(uint start, uvec2 corner) {
    NO_UNROLL
    for (uint item = gl_SubgroupInvocationID; item < MATRIX_M * (PART_N / RUN);
         item += SUBGROUP_SIZE) {
        uint row = corner.x + item % MATRIX_M, column = corner.y + item / MATRIX_M * RUN;
        uint at = start + item % MATRIX_M * C_PITCH + item / MATRIX_M * (RUN / 4u);
        if (row >= args.m || column >= args.n)
            continue;
        uint label = load_word(LABELS, row);
        vec4 logits[RUN / 4u], top = vec4(KERNEL_LOWEST), total = vec4(0.0);
        UNROLL
        for (uint i = 0u; i < RUN / 4u; i++) {
            logits[i] = logits_at(at + i, column + 4u * i);
            top = max(top, logits[i]);
        }
        if (label < args.n && label - column < RUN)
            store_word(
                TARGETS, row,
                floatBitsToUint(logits_at(at + (label - column) / 4u, label & ~3u)[label % 4u]));
        float shift = shift_for(max(max(top.x, top.y), max(top.z, top.w)));
        UNROLL
        for (uint i = 0u; i < RUN / 4u; i++) {
            vec4 e = vexp(logits[i] - shift);
            staged[at + i] = floatBitsToUint(e);
            total += e;
        }
        store_pair(RUNS, row * ((args.n + RUN - 1u) / RUN) + column / RUN,
                   floatBitsToUint(vec2(shift, dot(total, vec4(1.0)))));
    }
}

vec4 column_sums; // of the lane's quad, since the last multiple of SUMMED_ROWS

// Adds up the gradients that have replaced the sums. Those with C's last row also clear the parts
// that follow theirs.
void sum_columns(uint start, uvec2 corner) {
    uint quad = gl_SubgroupInvocationID, column = corner.y + 4u * quad;
    if (quad >= C_QUADS || corner.x >= args.m || column >= args.n)
        return;
    if (corner.x % SUMMED_ROWS == 0u)
        column_sums = vec4(0.0);
    UNROLL
    for (uint row = 0u; row < MATRIX_M; row++)
        column_sums += uintBitsToFloat(staged[start + row * C_PITCH + quad]);
    uint end = corner.x + MATRIX_M, own = corner.x / SUMMED_ROWS;
    uint parts = end >= args.m ? (args.m + 127u) / 128u * 4u : end / SUMMED_ROWS;
    NO_UNROLL
    for (uint part = own; part < parts; part++)
        store_up_to4(COLUMN_SUMS, F32, part * args.n + column, args.n - column,
                     part == own ? column_sums : vec4(0.0));
}
