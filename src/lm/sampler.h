// Choosing the next token from its logits: temperature, then top-k, then top-p.
#ifndef IG_LM_SAMPLER_H
#define IG_LM_SAMPLER_H

#include "base/random.h"
#include "ingot/generator.h"

ingot_status ig_sampler_check(const ingot_generate_desc *desc);

// Fails if a logit is NaN or none is finite.
ingot_status ig_check_logits(const float *logits, size_t count);

// `scratch` holds twice `count` floats. It checks the logits too.
ingot_status ig_sample(const float *logits, size_t count, const ingot_generate_desc *desc,
                       ig_random *random, float *scratch, int32_t *id);

#endif
