// What the record of a training run says of the folder that holds it. docs/guide/formats.md has the
// format.
#ifndef IG_FORMATS_RUN_FILE_H
#define IG_FORMATS_RUN_FILE_H

#include "ingot/core.h"

#define IG_RUN_CHECKPOINTS "checkpoints"
#define IG_RUN_FILE IG_RUN_CHECKPOINTS "/run.json"
#define IG_RUN_REFERENCE IG_RUN_CHECKPOINTS "/reference.safetensors"
#define IG_RUN_ENDED "finished" // its key, once the model is saved
#define IG_RUN_USUAL_LENGTH "usual_length"
#define IG_RUN_METRICS "metrics.jsonl"
#define IG_RUN_REPORT "report.html"

typedef struct ig_run_summary {
    bool exists;
    bool finished;     // its model is saved
    bool quantized;    // it trained on a base in NF4
    bool usual_length; // it was started by the release whose default length never followed the data
    int64_t started;   // in seconds since 1970; 0 if that is not known
} ig_run_summary;

// All zeros if `folder` is NULL or holds no record. So is that of a damaged record, which only a
// run that resumes from it needs to report.
ingot_status ig_run_summarize(const char *folder, ig_run_summary *summary);

#endif
