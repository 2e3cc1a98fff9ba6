// Low-rank adapters (LoRA): what one holds, PEFT's folders, and merging into the base.
//
// A layer MODULE with an adapter adds scale * B A x, where A is the parameter MODULE.lora_A.weight
// [rank, in] and B is MODULE.lora_B.weight [out, rank]. An adapter may also hold some rows of the
// embedding and the head, and copies of whole weights. Both take the place of the base's.
//
// The experts' matrices [experts, out, in] take an adapter as PEFT's target_parameters do, from its
// version 0.19 on. Their A is [experts * rank, in], and their B is [out, rank * experts].
#ifndef IG_MODEL_ADAPTER_H
#define IG_MODEL_ADAPTER_H

#include "formats/weights.h"
#include "ingot/model.h"
#include "model/manifest.h"
#include "text/tokenizer/bpe.h"

#define IG_ADAPTER_CONFIG "adapter_config.json"
#define IG_ADAPTER_STEM "adapter_model"
#define IG_ADAPTER_PREFIX "base_model.model." // of its tensors' names in PEFT's files
#define IG_ADAPTER_A ".lora_A.weight"
#define IG_ADAPTER_B ".lora_B.weight"
// PEFT's name for trained rows, which are values and not differences.
#define IG_ADAPTER_ROWS ".token_adapter.trainable_tokens_delta"

// The two matrices with a row for each token. A tied head has no rows of its own.
typedef enum ig_table_kind { IG_EMBEDDING, IG_HEAD, IG_TABLE_COUNT } ig_table_kind;

// The name of a weight's module, followed by `suffix`.
ig_text ig_module_name(const ig_weight *weight, const char *suffix);
// The table's module, followed by `suffix`.
ig_text ig_table_name(const ig_config *config, ig_table_kind table, const char *suffix);

typedef struct ig_adapter {
    int64_t rank; // 0 if there is no adapter
    double alpha; // a layer may have its own of these two
    double dropout;
    ig_ids rows[IG_TABLE_COUNT]; // the tokens whose rows it holds
    json_t *json;                // its adapter_config.json
    ig_weights *weights;         // NULL for a new one
    char *source;                // the name of its folder; likewise
} ig_adapter;

// Free `adapter` even if these fail.
ingot_status ig_adapter_new(const ingot_lora_desc *desc, const ig_config *config,
                            const ig_manifest *base, ig_adapter *adapter);
ingot_status ig_adapter_open(ig_folder *folder, ig_adapter *adapter);
// Reads which rows an opened adapter holds, and changes `config` to the vocabulary and the tying of
// the head that it was trained with.
ingot_status ig_adapter_fit(ig_adapter *adapter, ig_config *config);
void ig_adapter_free(ig_adapter *adapter);

typedef struct ig_lora_size {
    int64_t rank;
    float scale;
} ig_lora_size;

ig_lora_size ig_adapter_size(const ig_adapter *adapter, const ig_weight *matrix);
// Whether the matrix of a linear layer, of a router or of experts has an A and a B.
bool ig_adapter_covers(const ig_adapter *adapter, const ig_weight *matrix);
// The name of one of them, given IG_ADAPTER_A or IG_ADAPTER_B.
ig_text ig_factor_name(const ig_adapter *adapter, const ig_weight *matrix, const char *suffix);
// Whether the adapter trains the parameter `name`: one of its own, or of its modules_to_save.
bool ig_adapter_trains(const ig_adapter *adapter, const char *name);
// The tensor of an opened adapter that gives the parameter `name` its values, or NULL.
const ig_stored_tensor *ig_adapter_tensor(const ig_adapter *adapter, const char *name);
// The parameter that a tensor of an adapter's file is for.
ig_text ig_adapter_parameter(const ig_config *config, const char *stored);

// Reads all of the parameter `name` as f32; free() `values`, even on failure.
ingot_status ig_read_parameter(ingot_params *params, const char *name, float **values);
// Applies the adapter to the f32 `values` of the base's `weight`.
ingot_status ig_adapter_merge(const ig_adapter *adapter, const ig_config *config,
                              ingot_params *params, const ig_weight *weight, float *values);
// `revision` may be NULL.
ingot_status ig_adapter_write_config(const ig_adapter *adapter, const ig_config *config,
                                     const char *base, const char *revision, const char *folder);

// What ties an adapter to the base that it was trained on.
//
// adapter_config.json names the base, as PEFT defines it. The rest is JSON under the metadata key
// "ingot" of the adapter's weights, where other programs pass over it. docs/guide/formats.md has
// its form.

#define IG_ORIGIN_KEY "ingot"
// Where an adapter on fresh weights keeps them, inside its own folder.
#define IG_OWN_BASE "base"

typedef struct ig_origin {
    uint64_t digest; // the sum of ig_weight_digest over the base's weights; 0 if it is not known
    bool quantized;  // to NF4
    bool own_base;   // in IG_OWN_BASE
} ig_origin;

uint64_t ig_weight_digest(const char *name, const void *data, size_t bytes);

// Of an opened adapter.
ingot_status ig_origin_read(const ig_adapter *adapter, ig_origin *origin);
// The value for IG_ORIGIN_KEY; free() it. NULL if memory ran out.
char *ig_origin_text(const ig_origin *origin);

// Opens the base that the adapter in `folder` names.
ingot_status ig_origin_open_base(const ig_adapter *adapter, const ig_origin *origin,
                                 ig_folder *folder, const ingot_hub_desc *hub, ig_folder **base);

#endif
