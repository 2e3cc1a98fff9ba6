// A run's output folder: its record, its checkpoints, its metrics and its report.
#ifndef IG_LM_RUN_FOLDER_H
#define IG_LM_RUN_FOLDER_H

#include "formats/json.h"
#include "lm/checkpoint.h"
#include "lm/report/report.h"

typedef struct ig_run_folder ig_run_folder;

// Refuses a folder whose contents the run may not replace, or that another run is using. Writes
// nothing yet.
ingot_status ig_run_folder_open(const char *path, bool overwrite, bool resume,
                                ig_run_folder **folder);
void ig_run_folder_close(ig_run_folder *folder);

// When the run in `path` started, in seconds since 1970; now, if it holds none or is NULL.
ingot_status ig_run_start_time(const char *path, int64_t *seconds);

ingot_status ig_run_exists(const char *path, bool *exists);
// Whether `path` holds a run that has not saved its model.
ingot_status ig_run_is_unfinished(const char *path, bool *unfinished);

// The record of the run that is being resumed, or NULL.
json_t *ig_run_folder_earlier(const ig_run_folder *folder);

// Locks the folder for the run of `record`. Resuming, it restores the newest whole checkpoint and
// drops the metrics after it; otherwise it clears both. Of a finished run it only fills in
// `progress`.
ingot_status ig_run_folder_start(ig_run_folder *folder, json_t *record, ingot_params *params,
                                 ingot_optimizer *optimizer, ig_progress *progress);

// The path of the checkpoint that it restored; NULL if there was none, or `folder` is NULL.
const char *ig_run_folder_restored(const ig_run_folder *folder);

// Appends a line of metrics. `first_eval_loss`, from before step 1, is optional.
ingot_status ig_run_folder_log(ig_run_folder *folder, const ingot_step_report *report,
                               const double *first_eval_loss);
// Writes a checkpoint, and keeps only the one before it.
ingot_status ig_run_folder_checkpoint(ig_run_folder *folder, ingot_params *params,
                                      ingot_optimizer *optimizer, const ig_progress *progress);
// Writes report.html. The history is the folder's to give.
ingot_status ig_run_folder_report(ig_run_folder *folder, ig_report report);
// Records that the trained model is saved, and keeps only the newest checkpoint.
ingot_status ig_run_folder_finish(ig_run_folder *folder, const ingot_step_report *report);
bool ig_run_folder_is_finished(const ig_run_folder *folder);

#endif
