// What the trainer and the generator see of a model.
#ifndef IG_MODEL_MODEL_H
#define IG_MODEL_MODEL_H

#include "base/file.h"
#include "formats/optimizer_state.h"
#include "ingot/generator.h"
#include "model/adapter.h"
#include "model/family.h"
#include "model/network.h"
#include "model/pieces.h"
#include "model/task.h"

#define IG_CONFIG_FILE "config.json"
#define IG_GENERATION_FILE "generation_config.json"
#define IG_SYSTEM_FILE "system_prompt.txt"
#define IG_MODEL_STEM "model"
// The key in generation_config.json for ingot_model_info.plain.
#define IG_PLAIN_KEY "ingot_plain_prompts"
// Those that set how a model is sampled, ending in NULL. Without that file, config.json has them.
extern const char *const ig_sampling_keys[];

enum { IG_PROCESSOR_FILES = 3 };

struct ingot_model {
    size_t references;
    ig_network network;
    ingot_model_info info;
    json_t *json;            // config.json
    json_t *generation_json; // generation_config.json, or NULL
    ingot_tokenizer *tokenizer;
    int64_t start_time; // that the chat template sees, in seconds since 1970
    ig_ids stop_ids;
    ig_task_state task;
    char *system; // what `info` points to

    ingot_params_desc store_desc;
    ingot_params *params;
    ig_manifest manifest;

    ig_folder *folder;   // of the base model; NULL for fresh weights
    ig_weights *weights; // its files, once they are checked
    // What those files hold. Added tokens and an adapter may change both for the network.
    int64_t base_vocabulary;
    bool base_tied;
    bool nested; // their names are in the older of a multimodal model's two layouts
    json_t *processors[IG_PROCESSOR_FILES]; // the settings for its images and sound; each optional
    ig_origin origin;                       // of an opened adapter
    bool base_named;                        // by the user, and not by the adapter
    ig_names inputs; // the absolute paths of the files and folders that it is read from
    char *hub_cache; // NULL if there is none

    bool loaded;
    uint64_t loaded_bytes; // of device memory, which loading took
    uint64_t fingerprint;  // of the configuration and a sample of each weight, once loaded
    uint64_t base_sample;  // a hash of a sample of the base's weights alone
    uint64_t base_digest;  // as in ig_origin; only under an adapter
    bool lent;             // the program has the store, and may write the weights at any time
    uint64_t revision;     // grows whenever a trainer changes the weights

    bool has_trainer;
    char *run; // the folder of the last run that trained it, or NULL
};

// Takes a reference, which ingot_model_close gives back.
ingot_model *ig_model_hold(ingot_model *model);

// Copies `text`, which may be NULL.
ingot_status ig_model_set_system(ingot_model *model, const char *text);

// stored.c

// An empty store like the model's own, for planning. It costs no device memory.
ingot_status ig_model_new_store(const ingot_model *model, ingot_params **params);
// After a change to the network, these bring up to date the manifest, or both that and the info.
ingot_status ig_model_list_weights(ingot_model *model);
ingot_status ig_model_describe(ingot_model *model);

// Downloads the weights and checks them against the configuration, unless that is done already.
// It settles the stored type, which until then is what config.json says.
ingot_status ig_model_open_weights(ingot_model *model);
// Checks the tensors of an opened adapter against the model.
ingot_status ig_model_check_adapter(const ingot_model *model);

// The base's stored form of `weight`, which its files must hold. ig_release_weight gives it back.
ingot_status ig_model_get_tensor(const ingot_model *model, const ig_weight *weight,
                                 const ig_stored_tensor **tensor);

// NULL unless those files hold it quantized.
const ig_quantized *ig_model_get_quantized(const ingot_model *model, const ig_weight *weight);

// multimodal.c. For a model of text alone, there are no other parts.

// Gives the text model's tensors their names in the manifest, and checks and reads the rest.
ingot_status ig_model_open_other_parts(ingot_model *model);
// Leaves an opened adapter with the text model's tensors, or refuses it if the others have an
// effect.
ingot_status ig_model_narrow_adapter(ingot_model *model);
// Whether a tensor of the base is of another part, and so is saved as it is.
bool ig_model_carries(const ingot_model *model, const char *name);
uint64_t ig_model_carried_bytes(const ingot_model *model);
// A name of the manifest as the base's layout has it.
ig_text ig_model_saved_name(const ingot_model *model, const char *name);
// Saves the tensors of `text` under those names, with the carried ones.
ingot_status ig_model_write_all_parts(const ingot_model *model, const ig_tensor_source *text,
                                      const char *folder);
ingot_status ig_model_write_processors(const ingot_model *model, const char *folder);
bool ig_is_processor_file(const char *name);

// rows.c: the rows of tokens that the base never learned.

// Makes room for the tokenizer's added tokens, and has an adapter train their rows.
ingot_status ig_model_add_tokens(ingot_model *model);
// Has the adapter train the rows of reserved tokens that the base never learned and the data uses.
// `used` has a flag for each id. It does nothing until the weights are open.
ingot_status ig_model_train_unlearned(ingot_model *model, const bool *used);
// Writes a table that has fewer rows in `stored` than in the store.
ingot_status ig_model_write_grown(ingot_model *model, const ig_weight *weight,
                                  const ig_stored_tensor *stored);
// Gives the adapter's rows their first values, once the tables have theirs.
ingot_status ig_model_start_rows(ingot_model *model);

// quantize.c. Each takes a weight that the model's store has declared.

bool ig_model_quantizes(const ingot_model *model, const ig_weight *weight);
// Packs `stored`, or fresh values if that is NULL, into the store.
ingot_status ig_model_write_quantized(ingot_model *model, const ig_weight *weight,
                                      const ig_stored_tensor *stored);
// Takes the codes and scales of a checkpoint that are packed as the store's are.
ingot_status ig_model_copy_quantized(ingot_model *model, const ig_weight *weight,
                                     const ig_quantized *stored);
// All of a loaded model's weight. One that is quantized is `expanded`, or else as it was before.
ingot_status ig_model_read_weight(const ingot_model *model, const ig_weight *weight, bool expanded,
                                  float *values);

// save.c

// Readies the f32 `values` of `weight` for conversion to `dtype`: where rounding to
// nearest would erase small changes, it rounds them stochastically, the same way every time.
void ig_model_round(const ingot_model *model, const ig_weight *weight, ingot_dtype dtype,
                    float *values);
// The type that a save writes, and about how many bytes its weights take.
ingot_dtype ig_model_saved_dtype(const ingot_model *model, const ingot_model_save_desc *desc);
uint64_t ig_model_saved_bytes(const ingot_model *model, const ingot_model_save_desc *desc);
// As ingot_model_save for a loaded model, without its checks. Tensors in `instead`, which may be
// NULL, stand for the store's.
ingot_status ig_model_write(ingot_model *model, const char *folder,
                            const ingot_model_save_desc *desc, const ig_state_tensors *instead);
// The tensor of the trained `weight` in files that the model saved, for ig_release_weight.
ingot_status ig_model_get_saved(const ingot_model *model, const ig_weights *saved,
                                const ig_weight *weight, const ig_stored_tensor **tensor);

// outputs.c: where a model may be written.

// Whether a save replaces a file of this name.
bool ig_is_model_file(const char *name);
// Notes that the file or folder `path`, if it is one, must never be written over.
ingot_status ig_model_add_input(ingot_model *model, const char *path);
// Refuses to write the file `path`, or to replace all in the folder `path`, if that would change an
// input or the hub's cache.
ingot_status ig_model_check_output(const ingot_model *model, const char *path);
// The same for a model's folder, in which only the model's files are replaced.
ingot_status ig_model_check_output_folder(const ingot_model *model, const char *folder);
// Refuses a `folder` or `desc` that no model could be saved with. It also finishes a save there
// that was cut short.
ingot_status ig_model_check_destination(const char *folder, const ingot_model_save_desc *desc);
// Whether `folder` exists and holds anything but the name `except` and what a killed writer left.
ingot_status ig_folder_holds_work(const char *folder, const char *except, bool *holds);

// The sampling settings that a model comes with, read as transformers reads them.

// Refuses settings that are out of range.
ingot_status ig_sampling_check(const ingot_generate_desc *desc);
// Whether ingot_generate_defaults gives the model's own settings, and not Ingot's.
bool ig_has_sampling_settings(const ingot_model *model);
// As ingot_generate_defaults, but without a warning about settings that Ingot lacks.
ingot_status ig_sampling_defaults(const ingot_model *model, ingot_generate_desc *desc);

#endif
