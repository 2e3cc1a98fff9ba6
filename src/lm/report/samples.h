// What a trained model writes after the prompts of a few examples, beside what the examples hold.
#ifndef IG_LM_REPORT_SAMPLES_H
#define IG_LM_REPORT_SAMPLES_H

#include "formats/slice.h"
#include "ingot/dataset.h"
#include "lm/model.h"

enum { IG_MOST_SAMPLES = 100 };

typedef struct ig_report_sample {
    ig_string prompt, expected, generated;
    double temperature; // that `generated` was drawn at
    bool expected_cut;  // the example goes on
    bool stopped;       // the model wrote a stop token
} ig_report_sample;

typedef IG_ARRAY(ig_report_sample) ig_report_samples;

// Gives up to `count`: fewer if prompts repeat or are long, and none without a tokenizer. Keeps to
// about `bytes` of device memory. Free `samples` even if this fails.
ingot_status ig_samples_generate(ingot_model *model, const ingot_dataset *data, size_t count,
                                 uint64_t bytes, ig_report_samples *samples);
void ig_samples_free(ig_report_samples *samples);

#endif
