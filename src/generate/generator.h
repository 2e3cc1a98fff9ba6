// What the trainer needs of generation, beyond its public functions.
#ifndef IG_GENERATE_GENERATOR_H
#define IG_GENERATE_GENERATOR_H

#include "ingot/generator.h"
#include "ingot/samples.h"

// As ingot_generator_new, but `memory_bytes` is for the generator alone, which gets at least 1 MiB.
ingot_status ig_generator_new_beside(ingot_model *model, ingot_generator_desc desc,
                                     ingot_generator **generator);

// Fails unless `count` samples may be asked for.
ingot_status ig_samples_check_count(int64_t count);

#endif
