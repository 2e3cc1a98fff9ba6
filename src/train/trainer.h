// Trainers from the inside: trainer_setup.c makes one, trainer.c takes its steps, and
// trainer_keep.c settles which weights it ends with. trainer_room.c minds the disk.
#ifndef IG_TRAIN_TRAINER_H
#define IG_TRAIN_TRAINER_H

#include "ingot/predict.h"
#include "train/job.h"
#include "train/record.h"
#include "train/rollouts.h"
#include "train/run_folder.h"

struct ingot_trainer {
    ingot_model *model;
    ingot_trainer_desc settings;
    char *out, *metric;  // what the settings point to
    ingot_dataset *data; // or a stand-in, for a dry run without any
    ig_recalled recalled;
    ig_batches training, evaluation;
    ig_rollouts *rollouts; // if the model learns from its own answers to the `training` batches
    ig_job job;
    ingot_plan_memory memory;
    ig_run_folder *folder; // NULL if nothing is written, and on every rank but the first
    bool was_plain;        // the model took plain prompts before this run
    bool finished;         // the model holds the kept weights, and is saved if it is to be
    ig_run_state state;
    ingot_measure measures[IG_MOST_MEASURES]; // the objective's, the loss first
    ingot_samples *samples;
    ingot_assessment *assessment; // of a finished classifier or embedding model; optional
    int64_t updates;              // steps that changed the weights
    double checkpoint_time;       // of the last one, or of the start
    int64_t checkpoint_step;      // 0 if there is none
    double report_time;
};

static inline ingot_model_save_desc ig_trainer_save_options(const ingot_trainer_desc *settings) {
    return (ingot_model_save_desc){.convert = settings->convert, .dtype = settings->dtype};
}

// Frees the job's plans, and the generator that borrows their memory.
static inline void ig_trainer_release(ingot_trainer *trainer) {
    if (trainer->rollouts)
        ig_sampler_close(&trainer->rollouts->sampler);
    ig_job_release(&trainer->job);
}

// Fills in what follows from the step's number.
void ig_trainer_place_report(ingot_trainer *trainer);
// Writes report.html. No run is lost for its sake, so a failure is only logged.
void ig_trainer_refresh_report(ingot_trainer *trainer, ig_report report);

// Makes room for the best step's weights, if the run keeps them.
ingot_status ig_trainer_reserve_best(ingot_trainer *trainer);
// Collective. Takes in the held-out loss that the report has just been given.
ingot_status ig_trainer_weigh_evaluation(ingot_trainer *trainer);
// The weights to save in place of the store's, or NULL.
const ig_state_tensors *ig_trainer_kept_weights(const ingot_trainer *trainer);
// Collective. Gives the model the weights that were saved or, without a folder, that are kept.
ingot_status ig_trainer_adopt_kept(ingot_trainer *trainer);

// Collective. If the objective has a reference, takes it from the run that is resumed, or else
// computes it, and fills any copies of the starting weights. The model must still hold the weights
// that the run starts from.
ingot_status ig_trainer_find_reference(ingot_trainer *trainer);
// Keeps it with the run, once the folder is that run's.
ingot_status ig_trainer_save_reference(ingot_trainer *trainer);

// Refuses held-out data that the metric, if there is one, cannot score.
ingot_status ig_trainer_check_metric(const ingot_trainer *trainer);
// Collective. Releases the job's plans, and gives the share of right answers.
ingot_status ig_trainer_score(ingot_trainer *trainer, double *accuracy);

// Refuses a run that could not write its model, or the checkpoints that it was asked for.
ingot_status ig_trainer_check_room(const ingot_trainer *trainer);
// Whether another checkpoint would leave room for the model.
bool ig_trainer_has_room_to_checkpoint(const ingot_trainer *trainer);

#endif
