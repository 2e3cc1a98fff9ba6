#include "graph/statistics.h"

#include "support/check.h"

#include <math.h>

// The mean of (x / scale)^power is `want`, where one such term has that variance.
static void check_moment(const float *x, double scale, int power, double want, double variance) {
    double sum = 0;
    for (int i = 0; i < DRAWS; i++)
        sum += pow(x[i] / scale, power);
    require(fabs(sum / DRAWS - want) <= 5 * sqrt(variance / DRAWS), "moment %d is %g, not %g",
            power, sum / DRAWS, want);
}

void assert_unrelated(const float *a, const float *b, int count) {
    double product = 0;
    double square = 0;
    for (int i = 0; i < count; i++) {
        product += a[i] * b[i];
        square += a[i] * a[i];
    }
    require(fabs(product / square) <= 5 / sqrt(count), "the correlation is %g", product / square);
}

static void check_independent(const float *x) {
    for (int lag = 1; lag <= 4096; lag *= 2)
        assert_unrelated(x, x + lag, DRAWS - lag);
}

void assert_normal(const float *x, double deviation) {
    check_moment(x, deviation, 1, 0, 1);
    check_moment(x, deviation, 2, 1, 2);
    check_moment(x, deviation, 3, 0, 15);
    check_moment(x, deviation, 4, 3, 96);
    check_independent(x);
}

void assert_uniform(const float *x, double bound) {
    for (int i = 0; i < DRAWS; i++)
        assert_true(fabsf(x[i]) <= bound);
    check_moment(x, bound, 1, 0, 1 / 3.0);
    check_moment(x, bound, 2, 1 / 3.0, 4 / 45.0);
    check_moment(x, bound, 4, 1 / 5.0, 16 / 225.0);
    check_independent(x);
}
