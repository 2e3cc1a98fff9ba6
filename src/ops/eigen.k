// The kernels around the tridiagonal eigenproblem of eigen_merge.k. Each has a group for each row
// that it changes. Rows are padded with zeros to `stride` columns, a multiple of 16, and so is the
// `first` column that still matters.

// The largest magnitude in each row's part of the lower triangle; infinity if the row is not
// finite.
ARGS(eigen_measure) {
    reads x;
    writes largest;
    uint size;
};

// `matrix` is x's lower triangle and its mirror image, over the power of two in `scale` that brings
// the largest element near 1. `identity` is just that. If x is not finite, the first two are zeros
// and NaN, and the fault tells the first such row.
ARGS(eigen_prepare) {
    reads x, largest;
    writes matrix, identity, scale, fault;
    uint size, stride;
};

// Step `step` of Householder's reduction, for the rows from that one on. It applies the last step's
// reflection I - factor v v' to both sides of the matrix, finds the next v from row `step`, and
// multiplies by it. Every group works out both vectors for itself, so that one launch will do.
ARGS(eigen_reduce) {
    reads last_reflector, last_product;
    updates matrix, factors;
    writes reflector, product, diagonal, beside;
    uint size, stride, first, step;
};

// Applies the `count` reflections from step `first` on to each vector, the last one first.
ARGS(eigen_reflect) {
    reads reflectors, factors;
    updates vectors;
    uint stride, first, count;
};

// Undoes the scale, and turns each row of `found` into a column whose largest element is positive.
// A row that has lost its unit length shows that the device's arithmetic failed the method.
ARGS(eigen_finish) {
    reads roots, found, scale;
    writes values, vectors, unconverged, overflow;
    uint size, stride;
};

#ifdef KERNEL
#include "device/kernel_math.h"

KERNEL(eigen_measure) {
    float top = 0.0f;
    FOR_EACH(c, args.size) {
        float x = load_one(args.x, GROUP * args.size + c);
        top = fmaxf(top, is_finite(x) ? (c <= GROUP ? fabsf(x) : 0.0f) : KERNEL_INFINITY);
    }
    top = group_max(top);
    if (LANE == 0u)
        store_one(args.largest, GROUP, top);
}

KERNEL(eigen_prepare) {
    uint exponent = 0u;
    uint spoilt = 0u; // rows from the first that is not finite to the end
    FOR_EACH(i, args.size) {
        uint own = to_uint(load_int(args.largest, i)) >> 23;
        exponent = max_uint(exponent, own);
        spoilt = max_uint(spoilt, own == 255u ? args.size - i : 0u);
    }
    exponent = min_uint(to_uint(group_max(to_float(exponent))), 253u);
    spoilt = to_uint(group_max(to_float(spoilt)));
    bool finite = spoilt == 0u;
    float shrink = float_from_bits((254u - exponent) << 23);
    FOR_EACH(c, args.stride) {
        float x = 0.0f;
        if (finite && c < args.size)
            x = load_one(args.x, max_uint(GROUP, c) * args.size + min_uint(GROUP, c));
        store_one(args.matrix, GROUP * args.stride + c, x * shrink);
        store_one(args.identity, GROUP * args.stride + c, c == GROUP ? 1.0f : 0.0f);
    }
    if (GROUP == 0u && LANE == 0u) {
        store_one(args.scale, 0u, finite ? float_from_bits(exponent << 23) : KERNEL_NAN);
        if (!finite) {
            store_int(args.fault, 0u, 1);
            store_int(args.fault, 1u, to_int(args.size - spoilt));
        }
    }
}

// With p = A v, a reflection takes row r of A to A[r] - of_p p - of_v v. This fetches elements of
// that, from column c on or at column c alone.
#define REFLECTED(fetch, r, c)                                                                     \
    (fetch(args.matrix, (r)*args.stride + (c)) -                                                   \
     (fetch(args.last_product, c) * r##_of_p + fetch(args.last_reflector, c) * r##_of_v))

KERNEL(eigen_reduce) {
    uint pivot = args.step;
    uint own = pivot + GROUP;
    uint columns = args.stride - args.first;
    floats sums = splat(0.0f);
    FOR_ROW(c, columns) {
        sums += load(args.last_product, args.first + c) * load(args.last_reflector, args.first + c);
    }
    float before = load_one(args.factors, pivot);
    float curvature = before * before * group_sum(sum_of(sums));
    float pivot_of_p = before * load_one(args.last_reflector, pivot);
    float own_of_p = before * load_one(args.last_reflector, own);
    float pivot_of_v = before * load_one(args.last_product, pivot) -
                       curvature * load_one(args.last_reflector, pivot);
    float own_of_v =
        before * load_one(args.last_product, own) - curvature * load_one(args.last_reflector, own);

    // The next reflection folds the pivot row's tail into its head, just right of the diagonal.
    floats head_column = splat(to_float(pivot + 1u - args.first)) - iota();
    sums = splat(0.0f);
    FOR_ROW(c, columns) {
        floats x = REFLECTED(load, pivot, args.first + c);
        sums += vselect(vless(head_column, splat(to_float(c))), x * x, splat(0.0f));
    }
    float tail = group_sum(sum_of(sums));
    float head = REFLECTED(load_one, pivot, min_uint(pivot + 1u, args.size - 1u));
    bool needed = tail > 1e-24f; // less is far below rounding, and its terms may have underflowed
    float folded = needed ? sqrtf(head * head + tail) * (head < 0.0f ? 1.0f : -1.0f) : head;
    float to_unit_head = needed ? 1.0f / (head - folded) : 0.0f;

    sums = splat(0.0f);
    FOR_ROW(c, columns) {
        floats here = splat(to_float(c));
        floats v =
            vselect(vless(head_column, here), REFLECTED(load, pivot, args.first + c) * to_unit_head,
                    vselect(vequal(head_column, here), splat(1.0f), splat(0.0f)));
        if (GROUP == 0u) {
            store(args.reflector, args.first + c, v);
        } else {
            floats row = REFLECTED(load, own, args.first + c);
            store(args.matrix, own * args.stride + args.first + c, row);
            sums += row * v;
        }
    }
    float product = group_sum(sum_of(sums));
    if (LANE == 0u)
        store_one(args.product, own, product);
    if (GROUP == 0u && LANE == 0u) {
        store_one(args.factors, pivot + 1u, needed ? (folded - head) / folded : 0.0f);
        store_one(args.diagonal, pivot, REFLECTED(load_one, pivot, pivot));
        store_one(args.beside, pivot, pivot + 1u < args.size ? folded : 0.0f);
    }
}
#undef REFLECTED

KERNEL(eigen_reflect) {
    uint row = GROUP * args.stride + args.first;
    uint columns = args.stride - args.first;
    for (uint left = args.count; left > 0u; left--) {
        uint reflector = (left - 1u) * args.stride + args.first;
        floats sums = splat(0.0f);
        FOR_ROW(c, columns) {
            sums += load(args.vectors, row + c) * load(args.reflectors, reflector + c);
        }
        float along = load_one(args.factors, args.first + left) * group_sum(sum_of(sums));
        FOR_ROW(c, columns) {
            floats v = load(args.reflectors, reflector + c);
            store(args.vectors, row + c, load(args.vectors, row + c) - v * along);
        }
    }
}

KERNEL(eigen_finish) {
    uint row = GROUP * args.stride;
    floats squares = splat(0.0f);
    floats highest = splat(0.0f);
    floats lowest = splat(0.0f);
    FOR_ROW(c, args.stride) {
        floats x = load(args.found, row + c);
        squares += x * x;
        highest = vmax(highest, x);
        lowest = vmax(lowest, -x);
    }
    float norm = sqrtf(group_sum(sum_of(squares)));
    float up = group_max(max_of(highest));
    float down = group_max(max_of(lowest));
    float scale = load_one(args.scale, 0u);
    float value = load_one(args.roots, GROUP) * scale;
    float factor = is_finite(scale) ? (up < down ? -1.0f : 1.0f) / norm : KERNEL_NAN;
    if (present(args.vectors)) {
        FOR_EACH(c, args.size) {
            store_one(args.vectors, c * args.size + GROUP, load_one(args.found, row + c) * factor);
        }
    }
    if (LANE == 0u) {
        store_one(args.values, GROUP, value);
        if (!is_finite(norm) || fabsf(norm - 1.0f) > 1e-3f)
            store_int(args.unconverged, 0u, 1);
        if (!is_finite(value))
            store_int(args.overflow, 0u, 1);
    }
}
#endif
