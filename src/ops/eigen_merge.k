// The eigenproblem of a tridiagonal matrix, by divide and conquer (Cuppen, 1981). Torn apart at
// every element beside its diagonal, the matrix is blocks of one row. Each round then merges
// neighbours into blocks of `block` rows, the last of which may be short.
//
// In its halves' eigenvectors a block is D + z z', with their eigenvalues, the poles, on D. Its
// own eigenvalues are the roots of 1 + sum(z^2 / (pole - x)): one above each pole.
//
// The usual way with equal poles and zeros in z is to deflate them, one after another. Here the
// problem moves instead, by less than its rounding: no z is under LEAST_WEIGHT, and each pole lies
// a further `spacing` above the one before. A pole is thus a float and a place in the order, and a
// root is an offset from the nearer pole, so that their differences keep all their digits.

ARGS(eigen_tear) {
    reads diagonal, beside;
    writes poles;
    uint size;
};

// Finds z, each pole's place in its block, and the poles in that order.
ARGS(eigen_sort) {
    reads poles, beside, vectors;
    writes weights, places, sorted;
    uint size, stride, block;
};

// One root a group. `origins` holds the place of the pole that its offset is from.
ARGS(eigen_roots) {
    reads poles, weights, places, sorted;
    writes roots, origins, offsets;
    uint size, block;
    float spacing;
};

// Replaces z with the one for which the computed roots are exact. That makes the eigenvectors
// orthogonal, however close the roots are (Gu and Eisenstat, 1994). A group takes `share` poles of
// one block.
ARGS(eigen_weights) {
    reads poles, places, sorted, origins, offsets;
    updates weights;
    uint size, block, share;
    float spacing;
};

// One root a group: its eigenvector of D + z z', as a row of a block on the diagonal of `turn`.
ARGS(eigen_turn) {
    reads poles, weights, places, sorted, origins, offsets;
    writes turn;
    uint size, stride, block;
    float spacing;
};

#ifdef KERNEL
#define LEAST_WEIGHT 1e-9f

// From one pole up to others. The magnitude stands in the way of a compiler that would reorder the
// caller's sums, and so lose a small offset.
FUNCTION floats eigen_distance(float pole, float place, floats poles, floats places,
                               float spacing) {
    floats apart = vabs(poles - pole) + vabs(places - place) * spacing;
    return vselect(vless(places, splat(place)), -apart, apart);
}

KERNEL(eigen_tear) {
    FOR_EACH(i, args.size) {
        float above = fabsf(load_one(args.beside, max_uint(i, 1u) - 1u));
        float below = fabsf(load_one(args.beside, i));
        store_one(args.poles, i, load_one(args.diagonal, i) - (i > 0u ? above : 0.0f) - below);
    }
}

KERNEL(eigen_sort) {
    uint start = GROUP * args.block;
    uint end = min_uint(start + args.block, args.size);
    uint middle = min_uint(start + args.block / 2u, end);
    float link = middle < end ? load_one(args.beside, middle - 1u) : 0.0f;
    FOR_EACH(turn, end - start) {
        uint i = start + turn;
        bool upper = i < middle;
        float pole = load_one(args.poles, i);
        // Both halves are in order, so a search counts the other's poles that go first.
        uint low = upper ? middle : start;
        uint high = upper ? end : middle;
        while (low < high) {
            uint probe = (low + high) / 2u;
            float other = load_one(args.poles, probe);
            bool earlier = upper ? other < pole : other <= pole;
            low = earlier ? probe + 1u : low;
            high = earlier ? high : probe;
        }
        uint place = turn + low - middle;
        float z = load_one(args.vectors, i * args.stride + (upper ? middle - 1u : middle)) *
                  sqrtf(fabsf(link)) * (upper || link >= 0.0f ? 1.0f : -1.0f);
        store_one(args.weights, i, fabsf(z) > LEAST_WEIGHT ? z : LEAST_WEIGHT);
        store_one(args.places, i, to_float(place));
        store_one(args.sorted, start + place, pole);
    }
}

KERNEL(eigen_roots) {
    uint start = GROUP / args.block * args.block;
    uint count = min_uint(args.block, args.size - start);
    bool last = GROUP == start + count - 1u;
    float below = load_one(args.sorted, GROUP);
    float above = load_one(args.sorted, last ? GROUP : GROUP + 1u);
    floats sums = splat(0.0f);
    FOR_ROW(c, count) {
        floats z = load(args.weights, start + c);
        sums += z * z;
    }
    float total = group_sum(sum_of(sums));
    float reach = last ? 2.0f * total : 0.5f * (above - below + args.spacing);

    // The first trial, halfway, picks the nearer pole. Each of the others decides one bit of the
    // offset from it, so the search always ends, and to full precision.
    float pole = below;
    float place = to_float(GROUP - start);
    float side = 1.0f;
    uint bits = 0u;
    for (uint bit = 0x80000000u; bit > 0u; bit >>= 1) {
        bool halfway = bit == 0x80000000u;
        float trial = halfway ? reach : float_from_bits(bits | bit);
        sums = splat(0.0f);
        FOR_ROW(c, count) {
            floats z = load(args.weights, start + c);
            floats away = eigen_distance(pole, place, load(args.poles, start + c),
                                         load(args.places, start + c), args.spacing);
            sums += in_row(z * z / (away - side * trial), 0.0f);
        }
        bool beyond = (1.0f + group_sum(sum_of(sums))) * side < 0.0f;
        if (halfway && beyond && !last) {
            pole = above;
            place += 1.0f;
            side = -1.0f;
        }
        if (!halfway && beyond && trial <= reach)
            bits |= bit;
    }
    if (LANE == 0u) {
        float offset = side * fmaxf(float_from_bits(bits), 1e-37f);
        store_one(args.roots, GROUP,
                  last ? pole + offset : fminf(fmaxf(pole + offset, below), above));
        store_one(args.origins, GROUP, place);
        store_one(args.offsets, GROUP, offset);
    }
}

// z^2 is the product of a pole's distances to all roots, over those to all other poles. Each root
// is paired with the pole next to it on the far side, so that every ratio is under 1. Most are just
// under, and would each add a rounding; so what they lack is gathered, and taken off now and then.
KERNEL(eigen_weights) {
    uint first = GROUP * args.share;
    uint start = first / args.block * args.block;
    uint count = min_uint(args.block, args.size - start);
    FOR_ROW(c, min_uint(args.share, args.size - first)) {
        floats poles = load(args.poles, first + c);
        floats places = load(args.places, first + c);
        floats squares = splat(1.0f);
        floats gathered = splat(0.0f);
        floats to_above = splat(1.0f);
        float above = 0.0f;
        for (uint left = count; left > 0u; left--) {
            float place = to_float(left - 1u);
            float below = load_one(args.sorted, start + left - 1u);
            float origin = load_one(args.origins, start + left - 1u);
            float offset = load_one(args.offsets, start + left - 1u);
            bool from_below = origin == place;
            floats to_below = eigen_distance(below, place, poles, places, args.spacing);
            floats to_root = (from_below ? to_below : to_above) - offset;
            float gap = fabsf(above - below) + args.spacing;
            float root_to_below = from_below ? offset : gap + offset;
            float root_to_above = left == count ? 1.0f : from_below ? gap - offset : -offset;

            mask passed = vless(splat(place), places);
            floats to_paired = vabs(vselect(passed, to_below, to_above));
            floats lack = vselect(passed, splat(root_to_below), splat(root_to_above)) / to_paired;
            mask slight = vless(lack, splat(0.03125f));
            gathered += vselect(slight, lack - lack * gathered, splat(0.0f));
            squares = vselect(slight, squares, squares * (vabs(to_root) / to_paired));
            if (left % 32u == 1u) {
                squares -= squares * gathered;
                gathered = splat(0.0f);
            }
            above = below;
            to_above = to_below;
        }
        floats z = vsqrt(squares);
        store(args.weights, first + c,
              vselect(vless(load(args.weights, first + c), splat(0.0f)), -z, z));
    }
}

KERNEL(eigen_turn) {
    uint start = GROUP / args.block * args.block;
    uint count = min_uint(args.block, args.size - start);
    uint row = GROUP * args.stride + start;
    float origin = load_one(args.origins, GROUP);
    float nearer = load_one(args.sorted, start + to_uint(origin));
    float offset = load_one(args.offsets, GROUP);
    floats squares = splat(0.0f);
    FOR_ROW(c, count) {
        floats away = eigen_distance(nearer, origin, load(args.poles, start + c),
                                     load(args.places, start + c), args.spacing);
        // Times the least distance, so that no square overflows.
        floats x = load(args.weights, start + c) * (splat(offset) / (away - offset));
        store(args.turn, row + c, x);
        squares += in_row(x * x, 0.0f);
    }
    float to_unit = 1.0f / sqrtf(group_sum(sum_of(squares)));
    FOR_ROW(c, count) {
        store(args.turn, row + c, load(args.turn, row + c) * to_unit);
    }
}
#undef LEAST_WEIGHT
#endif
