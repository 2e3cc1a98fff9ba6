// Models that classify or embed a text, with a head for that in place of the language model's.
#ifndef IG_MODEL_TASK_H
#define IG_MODEL_TASK_H

#include "base/file.h"
#include "formats/weights.h"
#include "ingot/model.h"
#include "model/manifest.h"

// An adapter's folder has no config.json, so the names of its classes are in this file.
#define IG_LABELS_FILE "adapter_labels.json"

enum { IG_MOST_CLASSES = 4096 };

// What a model has for its task besides its network. Empty when zeroed.
typedef struct ig_task_state {
    json_t *classes;              // the list of their names
    json_t *class_ids;            // by name, and by the other spellings that data may use
    IG_ARRAY(const char *) names; // in `classes`
    bool fresh;                   // the classifier is new, so the base need not hold its weights
    int64_t length;               // to which texts are cut by default; 0 is the model's limit
    json_t *sentence_config;      // config_sentence_transformers.json; optional
    ig_names dense_files;         // the weights of each of the embedder's layers
} ig_task_state;

void ig_task_state_free(ig_task_state *state);

// task.c: which head a model has.

// Reads that from the files of the base and of `adapter`, which may be NULL.
ingot_status ig_model_open_task(ingot_model *model, ig_folder *adapter);
// Each gives the model a new head, unless it is loaded. `names` is a list of the classes.
ingot_status ig_model_make_classifier(ingot_model *model, json_t *names);
ingot_status ig_model_make_embedder(ingot_model *model);
// The index of a class, or -1.
int64_t ig_model_find_class(const ingot_model *model, ig_slice name);
// Whether a classifier was trained to choose one of its classes, and not to score each by itself.
bool ig_model_picks_one_class(const ingot_model *model);
// Fails, saying that the model cannot do `what`, unless it is a language model.
ingot_status ig_model_need_language(const ingot_model *model, const char *what);

// task_files.c: where the files of such a model differ from those of a language model.

// Fills in what they say in the model's info.
void ig_model_describe_task(ingot_model *model);
// Gives the base's tensors their names in the manifest.
ingot_status ig_task_arrange_base(ingot_model *model);
// The same for the files that the model has saved in `folder`.
ingot_status ig_task_arrange_saved(const ingot_model *model, const char *folder, ig_weights *saved);
// Whether `weight` is of a head, and gets its values from elsewhere than the base.
bool ig_task_supplies(const ingot_model *model, const ig_weight *weight);
// Whether a tensor of the base that is not in the manifest is of some other head.
bool ig_task_ignores(const ingot_model *model, const char *name);
// Whether it is BERT's pooler, which an embedding model has but does not use.
bool ig_task_carries(const ingot_model *model, const char *name);
// As ig_weights_save. An embedding model is saved as the bare model, whose names have no root.
ingot_status ig_task_save_weights(const ingot_model *model, const char *folder, const char *stem,
                                  const ig_tensor_source *source, uint64_t shard_bytes);
// Saves the tensors of one of the embedder's layers, which has a folder of its own.
ingot_status ig_task_save_dense(const ig_module *module, const char *folder,
                                const ig_tensor_source *source);
// Adds to the files in `folder`, once all the others are written.
ingot_status ig_task_write_files(const ingot_model *model, const char *folder, bool adapter);
bool ig_is_task_file(const char *name);

// sentence_modules.c: the modules of sentence-transformers.

// Makes the model an embedder if `folder` lists such modules.
ingot_status ig_sentence_modules_read(ingot_model *model, ig_folder *folder);
ingot_status ig_sentence_modules_write(const ingot_model *model, const char *folder);
bool ig_is_sentence_file(const char *name);

#endif
