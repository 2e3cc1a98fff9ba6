// What matrix kernels share beyond their prelude (docs/internals/kernels.md). Define GROUP_ROWS
// first, as the rows of the file's kernels.
#ifndef IG_DEVICE_KERNEL_MATRICES_H
#define IG_DEVICE_KERNEL_MATRICES_H

// NOLINTBEGIN(bugprone-macro-parentheses): some arguments are names to declare

#define FOR(i, count)                                                                              \
    UNROLL                                                                                         \
    for (uint i = 0u; i < (count); i++)

#define GROUP_LANES (GROUP_ROWS * SIDE / 8u)
#define SIDE_PACKETS (SIDE / 8u)

// A subgroup's lanes divide a matrix among them. Each has eight neighbours in one row.
#define OWN_ROW (SUBGROUP_LANE / SIDE_PACKETS)
#define OWN_PACKET (SUBGROUP_LANE % SIDE_PACKETS)

FUNCTION packet no_packet() {
    return make_packet(0u, 0u, 0u, 0u);
}

FUNCTION packet packet_of_floats(float a, float b, float c, float d) {
    return make_packet(float_to_bits(a), float_to_bits(b), float_to_bits(c), float_to_bits(d));
}

// Four of the eight, in f32.
#define HALF_OF(v, i) packet_of_floats(v.at[i], v.at[i + 1], v.at[i + 2], v.at[i + 3])

FUNCTION eight join_halves(packet low, packet high) {
    eight v;
    v.at[0] = float_from_bits(low.x);
    v.at[1] = float_from_bits(low.y);
    v.at[2] = float_from_bits(low.z);
    v.at[3] = float_from_bits(low.w);
    v.at[4] = float_from_bits(high.x);
    v.at[5] = float_from_bits(high.y);
    v.at[6] = float_from_bits(high.z);
    v.at[7] = float_from_bits(high.w);
    return v;
}

// a x + b y
FUNCTION eight combine(float a, eight x, float b, eight y) {
    FOR(i, 8u)
        x.at[i] = a * x.at[i] + b * y.at[i];
    return x;
}

FUNCTION eight scaled(eight x, float factor) {
    FOR(i, 8u)
        x.at[i] *= factor;
    return x;
}

FUNCTION float dot_of(eight x, eight y) {
    float sum = 0.0f;
    FOR(i, 8u)
        sum += x.at[i] * y.at[i];
    return sum;
}

// The subgroups' matrices lie side by side here, and one more packet spreads rows over the banks.
#define PASSING_PITCH (GROUP_ROWS / 4u + 1u)
#define PASSING_START (SUBGROUP * (SIDE / 4u))
#define OWN_PASSING (PASSING_START + OWN_ROW * PASSING_PITCH + 2u * OWN_PACKET)
GROUP_ARRAY(packet, passing, SIDE *PASSING_PITCH);

// The lane's share of a matrix, or of its transpose.
FUNCTION eight share_of(sum_matrix sums, bool transposed) {
    if (transposed)
        store_sums(sums, passing, PASSING_START, PASSING_PITCH, BY_COLUMNS);
    else
        store_sums(sums, passing, PASSING_START, PASSING_PITCH, BY_ROWS);
    subgroup_barrier();
    eight share = join_halves(passing[OWN_PASSING], passing[OWN_PASSING + 1u]);
    subgroup_barrier();
    return share;
}

FUNCTION packet share_of_transpose(left_matrix left) {
    store_by_columns(left, passing, PASSING_START, PASSING_PITCH);
    subgroup_barrier();
    packet share = passing[OWN_PASSING - OWN_PACKET];
    subgroup_barrier();
    return share;
}

// The matrix whose transpose the lanes' shares make up.
FUNCTION sum_matrix transpose_of_shares(eight share) {
    passing[OWN_PASSING] = HALF_OF(share, 0);
    passing[OWN_PASSING + 1u] = HALF_OF(share, 4);
    subgroup_barrier();
    sum_matrix sums;
    load_matrix(sums, passing, PASSING_START, PASSING_PITCH, BY_COLUMNS);
    subgroup_barrier();
    return sums;
}

// sums += left right, where `right` lies in an array of packets.
#define ADD_PRODUCT(sums, left, array, start, pitch, order)                                        \
    {                                                                                              \
        right_matrix right_;                                                                       \
        load_matrix(right_, array, start, pitch, order);                                           \
        sums = multiply_add_matrices(left, right_, sums);                                          \
    }

// NOLINTEND(bugprone-macro-parentheses)

#endif
