// report.html: one page about a run, which needs no other file, no network and no script.
#ifndef IG_TRAIN_REPORT_REPORT_H
#define IG_TRAIN_REPORT_REPORT_H

#include "formats/slice.h"
#include "ingot/predict.h"
#include "model/model.h"
#include "objective/objective.h"

// A run's metrics, averaged down to a number of points that does not grow with the run.

enum { IG_HISTORY_BINS = 500 };

typedef enum ig_metric {
    IG_METRIC_GRADIENT_NORM,
    IG_METRIC_RATE,
    IG_METRIC_SPEED,
    IG_METRIC_COUNT,
} ig_metric;

// Sums over the finite values of some neighbouring steps.
typedef struct ig_bin {
    double steps, values;
    int64_t count;
} ig_bin;

typedef struct ig_series {
    ig_bin bins[IG_HISTORY_BINS + 1]; // the first is for step 0
    double first, last;               // of its finite values
    int64_t count;
} ig_series;

// Zero it, and set the first two fields.
typedef struct ig_history {
    int64_t steps;                 // in the whole run
    const ingot_measure *measures; // the objective's, for their names
    ig_series training[IG_MOST_MEASURES], held_out[IG_MOST_MEASURES];
    ig_series series[IG_METRIC_COUNT];
    int64_t skipped;
    double tokens, seconds;
    size_t bytes_read;
} ig_history;

// The key in metrics.jsonl of a measure on the held-out data, or of that from `before` step 1.
ig_text ig_eval_key(const ingot_measure *measure, bool before);

// Takes in the lines that metrics.jsonl has gained since the last call, and passes over damaged
// ones.
ingot_status ig_history_update(ig_history *history, const char *path);

// Writing a page. Markup goes through ig_put, which nothing from a user, a file or a driver may.

// Any bytes, as text for an element or a quoted attribute. Control characters, and bytes that are
// not UTF-8, are spelled out as \x1b.
void ig_html_text(ig_writing *page, ig_slice text);

ig_text ig_count_text(uint64_t count); // "12,345"
// To about four digits: "12,346", "0.5775", "2e-05".
ig_text ig_number_text(double number);

// A metric against the step, drawn without scripts.
typedef struct ig_chart {
    const char *title;
    int64_t steps;
    const ig_series *line;
    const ig_series *held_out; // drawn as dots; optional
    bool smooth;               // a long line fades behind its moving average
    bool from_zero;
    bool wide;
} ig_chart;

void ig_chart_write(ig_writing *page, const ig_chart *chart);

// Writes nothing for NULL.
void ig_assessment_write(ig_writing *page, const ingot_assessment *found);

typedef enum ig_run_stage {
    IG_RUN_GOING,
    IG_RUN_STOPPED,
    IG_RUN_FAILED,
    IG_RUN_FINISHED,
} ig_run_stage;

typedef struct ig_report {
    const ingot_model *model;
    const ingot_dataset *data;
    const ingot_trainer_desc *settings; // worked out
    const ingot_step_report *last;
    const ingot_measure *measures;
    const ig_history *history;
    ingot_plan_memory memory;
    ig_run_stage state;
    const char *reason;                 // why it failed; optional
    const ingot_samples *samples;       // optional
    const ingot_assessment *assessment; // optional
} ig_report;

// Atomically.
ingot_status ig_report_write(const ig_report *report, const char *path);

#endif
