// The record of a run: all that decides its result, so that resuming can tell what has changed.
#ifndef IG_LM_RECORD_H
#define IG_LM_RECORD_H

#include "ingot/trainer.h"
#include "lm/model.h"

// `settings` are resolved, the model is loaded, `pass_limit` is what the passes were packed to, and
// `plan` is that of a full pass. NULL if memory ran out.
json_t *ig_record_new(const ingot_model *model, const ingot_dataset *data,
                      const ingot_trainer_desc *settings, size_t pass_limit,
                      const ingot_plan *plan);

// Refuses one that is damaged or from a newer release.
ingot_status ig_record_check(const json_t *record);
// Both accept NULL, and then give 0.
size_t ig_record_pass_limit(const json_t *record);
bool ig_record_recomputes(const json_t *record);

// Refuses a changed model, data set or setting by name, and warns of what changes only rounding.
ingot_status ig_record_compare(json_t *earlier, json_t *now);

// All that the ranks of a run must have in common. NULL if memory ran out.
json_t *ig_record_of_rank(const ingot_model *model, const ingot_dataset *data,
                          const ingot_trainer_desc *settings);
// Refuses, by name, what differs from the first rank's.
ingot_status ig_record_compare_ranks(json_t *first, json_t *own);

#endif
