// A run's output folder: its record, its checkpoints, its metrics and its report.
#ifndef IG_TRAIN_RUN_FOLDER_H
#define IG_TRAIN_RUN_FOLDER_H

#include "objective/objective.h"
#include "train/checkpoint.h"
#include "train/report/report.h"

typedef struct ig_run_folder ig_run_folder;

// Refuses a folder whose contents the run may not replace, or that another run is using. Writes
// nothing yet.
ingot_status ig_run_folder_open(const char *path, bool overwrite, bool resume,
                                ig_run_folder **folder);
void ig_run_folder_close(ig_run_folder *folder);

// The record of the run that is being resumed, or NULL.
json_t *ig_run_folder_earlier(const ig_run_folder *folder);

// Refuses a run whose own files would replace one of the model's inputs.
ingot_status ig_run_check_outputs(const char *path, const ingot_model *model);
// The space that is free, with that of all but the newest `kept` checkpoints.
ingot_status ig_run_folder_room(const ig_run_folder *folder, size_t kept, ig_room *room);

// Locks the folder for the run of `record`. Resuming, it restores the newest whole checkpoint and
// drops the metrics after it; otherwise it clears both. Of a finished run it only fills in the
// progress, unless the run is to keep another step than it did.
ingot_status ig_run_folder_start(ig_run_folder *folder, json_t *record, ig_run_state *state);

// The path of the checkpoint that it restored; NULL if there was none, or `folder` is NULL.
const char *ig_run_folder_restored(const ig_run_folder *folder);

// These take the objective's measures: IG_MOST_MEASURES of them, of which the unused have no name.

// Gives a started run of so many steps the measures that it has on record.
ingot_status ig_run_folder_recall(ig_run_folder *folder, int64_t steps, ingot_measure *measures);
// The tokens in the steps that were on record then.
int64_t ig_run_folder_tokens(const ig_run_folder *folder);
// Appends a line of metrics, which `with_start` also has the held-out ones from before step 1.
ingot_status ig_run_folder_log(ig_run_folder *folder, const ingot_step_report *report,
                               const ingot_measure *measures, bool with_start);
// Writes a checkpoint, and keeps only the one before it.
ingot_status ig_run_folder_checkpoint(ig_run_folder *folder, const ig_run_state *state);
// Writes report.html. The history is the folder's to give.
ingot_status ig_run_folder_report(ig_run_folder *folder, ig_report report);
// Records that the trained model is saved, and keeps only the newest checkpoint.
ingot_status ig_run_folder_finish(ig_run_folder *folder, const ingot_step_report *report,
                                  const ingot_measure *measures);
bool ig_run_folder_is_finished(const ig_run_folder *folder);

#endif
