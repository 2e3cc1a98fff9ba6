// What this folder's files and the trainer need of each other, beyond the public functions.
#ifndef IG_GENERATE_GENERATOR_H
#define IG_GENERATE_GENERATOR_H

#include "ingot/answers.h"
#include "ingot/samples.h"

// As ingot_generator_new, but `memory_bytes` is for the generator alone, and is exceeded if one
// sequence needs more.
ingot_status ig_generator_new_beside(ingot_model *model, ingot_generator_desc desc,
                                     ingot_generator **generator);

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
