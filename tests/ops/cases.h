// The op table laid out as a list of cases, for the programs that run it.
#ifndef TESTS_OPS_CASES_H
#define TESTS_OPS_CASES_H

#include "ops/table.h"

// A row, or one of its repeats, or one of its sizes.
typedef struct table_case {
    row row; // with a size in place of ANY
    uint64_t seed;
    char name[320];
} table_case;

// Every case, for the caller to free. `seed` decides their operands.
table_case *table_cases(uint64_t seed, size_t *count);

// An emulated GPU compiles a kernel for longer than all its rows run, and again for each type and
// width. So unless INGOT_TEST_THOROUGH is set, test_device gets only a part of the table there.
bool is_thinned(void);
bool runs_on_device(const row *r);
// A mask of ONLY_F32 and the like.
unsigned precisions_of(const row *r);

// INGOT_TEST_SHARD=2/4 takes every fourth number, from the second on. So many neighbouring cases
// should have one number, since they share kernels.
enum { NEIGHBOURS = 12 };
bool is_in_shard(size_t number);

#endif
