// The record of a run: all that decides its result, so that resuming can tell what has changed.
#ifndef IG_TRAIN_RECORD_H
#define IG_TRAIN_RECORD_H

#include "ingot/trainer.h"
#include "model/model.h"

// What a resumed run takes over from its record. All zeros for a new run.
typedef struct ig_recalled {
    bool resumed, finished;
    size_t pass_limit;
    ingot_savings savings; // but for what it offloaded
    bool trained_rows;
    ingot_keep keep;
    ingot_sharing share_prefixes;
    // Of a run whose data has come to read differently since it started, and so no longer gives its
    // number of steps; otherwise 0.
    int64_t steps;
} ig_recalled;

// `record` may be NULL.
ig_recalled ig_run_record_recall(const json_t *record, const ingot_dataset *data);

// `settings` are resolved, the model is loaded, `recalled` has the limit that the passes were
// packed to and their savings, and `plan` is that of a full pass. NULL if memory ran out.
json_t *ig_run_record_new(const ingot_model *model, const ingot_dataset *data,
                          const ingot_trainer_desc *settings, const ig_recalled *recalled,
                          const ingot_plan *plan);

// Refuses one that is damaged or from a newer release.
ingot_status ig_run_record_check(const json_t *record);
ingot_keep ig_run_record_keep(const json_t *record);

// Refuses a changed model, data set or setting by name, and warns of what changes only rounding.
ingot_status ig_run_record_compare(json_t *earlier, json_t *now);

// All that the ranks of a run must have in common. NULL if memory ran out.
json_t *ig_run_record_of_rank(const ingot_model *model, const ingot_dataset *data,
                              const ingot_trainer_desc *settings);
// Refuses, by name, what differs from the first rank's.
ingot_status ig_run_record_compare_ranks(json_t *first, json_t *own);

#endif
