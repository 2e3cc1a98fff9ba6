// What this folder's files and the trainer need of each other, beyond the public functions.
#ifndef IG_GENERATE_GENERATOR_H
#define IG_GENERATE_GENERATOR_H

#include "graph/loan.h"
#include "ingot/answers.h"
#include "ingot/samples.h"

// As ingot_generator_new, but `memory_bytes` is for the generator alone, and is exceeded if one
// sequence needs more.
ingot_status ig_generator_new_beside(ingot_model *model, ingot_generator_desc desc,
                                     ingot_generator **generator);

// The same in the memory of `loan`. Raise the model's revision whenever the lender has run, which
// must be while no sequence is pending.
ingot_status ig_generator_new_within(ingot_model *model, ingot_generator_desc desc, ig_loan *loan,
                                     ingot_generator **generator);

// Upper bounds for such a generator, which are known before the model is loaded.
typedef struct ig_generator_needs {
    uint64_t own_bytes;   // that it never borrows
    uint64_t least_bytes; // for one sequence; it allocates what a smaller loan cannot hold
} ig_generator_needs;

ig_generator_needs ig_generator_needs_of(const ingot_model *model, ingot_generator_desc desc);

// Fails unless the prompt leaves room in `limit` tokens, which is the model's limit, the one that
// was `asked` for, or else what memory allows.
ingot_status ig_check_prompt(const ingot_model *of, const int32_t *prompt, size_t count,
                             int64_t limit, int64_t asked);
ingot_status ig_check_generation(const ingot_model *model, const ingot_generate_desc *desc);

// As ingot_answer_prompts. With `apart`, the memory is as for ig_generator_new_beside.
ingot_status ig_answer_prompts(ingot_model *model, const ingot_dataset *data,
                               ingot_answers_desc desc, bool apart, ingot_answers_summary *summary);
// Makes the checks of that which need no weights.
ingot_status ig_check_answerable(ingot_model *model, const ingot_dataset *data,
                                 ingot_answers_desc desc);

// Fails unless `count` samples may be asked for.
ingot_status ig_samples_check_count(int64_t count);

#endif
