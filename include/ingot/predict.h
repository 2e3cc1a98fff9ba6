// Running a classifier or an embedding model over a data set, and measuring how well it does.
// docs/guide/classifying.md and docs/guide/embedding.md describe the records.
#ifndef INGOT_PREDICT_H
#define INGOT_PREDICT_H

#include "ingot/trainer.h"

INGOT_BEGIN_DECLS

typedef struct ingot_prediction {
    size_t example;
    size_t sequence; // within the example: 0, but for a positive or a negative of EMBED's records
    // An embedding, or the probability of each of the model's classes. A model with one class or
    // with independent ones gives the sigmoid of each logit, and a regression model the logits.
    const float *values;
    size_t count;
    size_t best; // of a classifier: the index of its likeliest class
    INGOT_RESERVED;
} ingot_prediction;

// The prediction is valid during the call. Return false to cancel.
typedef bool (*ingot_prediction_fn)(void *user, const ingot_prediction *prediction);

// These run the model over `data` in batches, and call `on_prediction` for each text in order, with
// the desc's `user`. The data set's objective must be CLASSIFY for the first and EMBED for the
// second. With the purpose INGOT_FOR_GENERATION, its records need only "text".
INGOT_API ingot_status ingot_predict(ingot_model *model, const ingot_dataset *data,
                                     const ingot_evaluate_desc *desc,
                                     ingot_prediction_fn on_prediction);
// A model without the modules of sentence-transformers gives the mean of its last hidden states
// or, if it is a decoder, its last token's.
INGOT_API ingot_status ingot_embed(ingot_model *model, const ingot_dataset *data,
                                   const ingot_evaluate_desc *desc,
                                   ingot_prediction_fn on_prediction);

typedef struct ingot_class_score {
    const char *label;
    size_t examples;              // that have this label
    double precision, recall, f1; // each is 0 where it would divide by 0
    INGOT_RESERVED;
} ingot_class_score;

typedef struct ingot_assessment {
    size_t examples;
    double accuracy; // for an embedding model, its recall at 1

    // Of a classifier; otherwise zeros.
    double loss;
    double macro_f1; // the mean over the classes that occur as a label or as a prediction
    size_t class_count;
    const ingot_class_score *classes;
    const uint64_t *confusion; // [label][prediction]: how many examples

    // Of an embedding model; otherwise zeros. Each anchor ranks all of the data's distinct
    // positives and negatives by cosine, and these say where its own positive comes.
    size_t candidates;
    double recall_at_5, recall_at_10;
    double mrr; // the mean reciprocal rank
    INGOT_RESERVED;
} ingot_assessment;

// Measures a model on data that could train it, with the objective CLASSIFY or EMBED. The caller
// frees the result.
INGOT_API ingot_status ingot_assess(ingot_model *model, const ingot_dataset *data,
                                    const ingot_evaluate_desc *desc, ingot_assessment **result);
INGOT_API void ingot_assessment_free(ingot_assessment *assessment);

// That of the model which a finished run has kept, on its held-out data. NULL if there is none. The
// trainer owns it.
INGOT_API const ingot_assessment *ingot_trainer_get_assessment(const ingot_trainer *trainer);

// Copies the label of a CLASSIFY data set's example to `label`, which holds `size` bytes.
enum { INGOT_LABEL_SIZE = 256 }; // enough for any
INGOT_API ingot_status ingot_dataset_read_label(const ingot_dataset *dataset, size_t index,
                                                char *label, size_t size);

INGOT_END_DECLS

#endif
