// Progress on standard error: a bar that redraws itself on a terminal, and plain lines elsewhere.
#ifndef CLI_PROGRESS_H
#define CLI_PROGRESS_H

#include "ingot/hub.h"
#include "ingot/trainer.h"
#include "output.h"

// Wipes the bar, if one shows, so that a line can be written.
void progress_clear(void);

// The pace of one task, zeroed at its start.
typedef struct meter {
    bool started;
    double start, start_fraction; // when it was first told, and how far the task was then
    double shown, shown_fraction; // the same for the last time that it showed
} meter;

// Callbacks for the library, whose `user` is a meter.
bool show_download(void *user, const ingot_download *download);
bool show_evaluation(void *user, uint64_t done, uint64_t total);
// Cancels once interrupted, and starts over after the last answer.
bool show_generation(void *user, uint64_t done, uint64_t total);

typedef struct training_meter {
    const ingot_trainer *trainer; // for its measures; optional
    meter meter;
    double tokens, seconds;               // of all the steps so far
    double recent_tokens, recent_seconds; // the same, with older steps fading
    int64_t steps;
} training_meter;

// A value of `measure`, as a percentage if it is a share.
phrase measure_text(const ingot_measure *measure, double value);

// `user` is a training_meter. Cancels once interrupted.
bool show_step(void *user, const ingot_step_report *report);

#endif
