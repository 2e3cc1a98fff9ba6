// Where a plan's time goes, by kernel, and by shape for products and attention.
#ifndef CLI_PROFILE_H
#define CLI_PROFILE_H

#include "ceilings.h"
#include "ingot/plan.h"

typedef struct profile_row {
    char kernel[96], source[96];
    char shape[64]; // empty for a kernel that memory bounds
    bool matrix_units;
    int launches;
    double seconds, flops, bytes; // of all its launches in one run
} profile_row;

// It outlives the plan. free() its rows.
typedef struct profile {
    profile_row *rows; // the longest first
    size_t count;
    double seconds;
    double attention_share;
    ceilings best;
} profile;

// Fills all but `best`. Each launch's time is its median over a few runs. A plan counts attention
// as if every example were the longest; `attention_share` is the part of that which its examples
// need.
outcome measure_profile(ingot_plan *plan, double attention_share, profile *found);

void print_profile(const profile *found);
json_t *profile_json(const profile *found);

#endif
