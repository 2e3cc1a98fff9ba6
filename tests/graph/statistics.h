// Assertions about random numbers. Each allows five standard errors.
#ifndef TESTS_GRAPH_STATISTICS_H
#define TESTS_GRAPH_STATISTICS_H

enum { DRAWS = 100003 };

// Of DRAWS independent numbers around 0.
void assert_normal(const float *x, double deviation);
void assert_uniform(const float *x, double bound);
// Of two series around 0.
void assert_unrelated(const float *a, const float *b, int count);

#endif
