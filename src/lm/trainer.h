// Trainers from the inside: trainer_setup.c makes one, and trainer.c runs it.
#ifndef IG_LM_TRAINER_H
#define IG_LM_TRAINER_H

#include "ingot/trainer.h"
#include "lm/job.h"
#include "lm/run_folder.h"

struct ingot_trainer {
    ingot_model *model;
    ingot_trainer_desc settings;
    char *out;
    ingot_dataset *stand_in; // for a dry run without data
    ig_batches training, evaluation;
    ig_job job;
    ingot_plan_memory memory;
    ig_run_folder *folder; // NULL if nothing is written, and on every rank but the first
    bool finished;         // its model is saved
    ig_progress progress;
    int64_t updates;         // steps that changed the weights
    double checkpoint_time;  // of the last one, or of the start
    int64_t checkpoint_step; // 0 if there is none
    double report_time;
};

ingot_model_save_desc ig_trainer_save_options(const ingot_trainer_desc *settings);
// Fills in what follows from the step's number.
void ig_trainer_place_report(ingot_trainer *trainer);
// Writes report.html. No run is lost for its sake, so a failure is only logged.
void ig_trainer_refresh_report(ingot_trainer *trainer, ig_report report);

#endif
