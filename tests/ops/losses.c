// Losses.
#include "ops/table.h"

#include <math.h>

static double surprise(const double *logits, int64_t classes, int64_t label) {
    double largest = -INFINITY;
    for (int64_t i = 0; i < classes; i++)
        largest = fmax(largest, logits[i]);
    long double sum = 0;
    for (int64_t i = 0; i < classes; i++)
        sum += exp(logits[i] - largest);
    add_work(classes * 8);
    return log((double)sum) + (largest - logits[label]);
}

value op_cross_entropy(const value *x, const options *with) {
    if (is_recorded(x[0]))
        return recorded(ingot_cross_entropy(x[0].tensor, x[1].tensor, with->reduction));
    int64_t classes = width_of(x[0]);
    int64_t counted = 0;
    long double sum = 0; // finite differences of a long sum need the extra digits
    for (int64_t i = 0; i < x[1].count; i++) {
        if (x[1].data[i] != INGOT_IGNORE_LABEL) {
            sum += surprise(x[0].data + i * classes, classes, (int64_t)x[1].data[i]);
            counted++;
        }
    }
    value y = new_value(INGOT_SCALAR);
    y.data[0] = (double)(with->reduction == INGOT_REDUCE_MEAN && counted ? sum / counted : sum);
    return y;
}

// With one row of logits, given as a list.
static value op_one_cross_entropy(const value *x, const options *with) {
    value logits = op_reshape(x, &(options){.shape = DIMS(1, -1)});
    return APPLY(op_cross_entropy, with, logits, x[1]);
}

const row loss_rows[] = {
    ROW(cross_entropy, {X(0, 5), IDS(5, 0)}),
    ROW(cross_entropy, {X(3, 1), IDS(1, 3)}),
    ROW(cross_entropy, {X(1, 2), IDS(2, 1)}),
    ROW(cross_entropy, {X(3, 15), INTEGERS(0, 14, 7)}),
    ROW(cross_entropy, {X(3, 16), INTEGERS(15, -100, 0)}, {.reduction = INGOT_REDUCE_SUM}),
    ROW(cross_entropy, {X(2, 5, 17), SKIPPING(0.4, 17, 2, 5)}),
    ROW(cross_entropy, {X(5, 7), SKIPPING(1, 7, 5)}),
    ROW(cross_entropy, {X(5, 7), SKIPPING(1, 7, 5)}, {.reduction = INGOT_REDUCE_SUM}),
    ROW(cross_entropy, {X(1031, 10), SKIPPING(0.1, 10, 1031)}),
    ROW(cross_entropy, {BETWEEN(-8, 8, 3, 1024), IDS(1024, 3)}),
    ROW(cross_entropy, {BETWEEN(-8, 8, 2, 50257), INTEGERS(50256, 3)}),
    ROW(cross_entropy, {X(5, 13), IDS(13, 5)}, .margin = 3),
    ROW(cross_entropy, {BETWEEN(-120, -100, 5, 37), IDS(37, 5)}),
    ROW(one_cross_entropy, {REALS(1000, -1000, 996, 0, 89), INTEGERS(1)}),
    ROW(one_cross_entropy, {REALS(-INFINITY, 2, -INFINITY, 1, 3), INTEGERS(3)}),
    ROW(cross_entropy, {X(337, 50257), IDS(50257, 337)}, .only = ONLY_F32, .large = true),
    END_OF_ROWS,
};
