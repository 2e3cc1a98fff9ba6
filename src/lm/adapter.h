// Low-rank adapters (LoRA): which layers have one, PEFT's folders, and merging into the base.
//
// A layer MODULE with an adapter adds scale * B A x, where A is the parameter MODULE.lora_A.weight
// [rank, in] and B is MODULE.lora_B.weight [out, rank].
#ifndef IG_LM_ADAPTER_H
#define IG_LM_ADAPTER_H

#include "formats/weights.h"
#include "ingot/model.h"
#include "lm/config.h"

#define IG_ADAPTER_CONFIG "adapter_config.json"
#define IG_ADAPTER_STEM "adapter_model"
#define IG_ADAPTER_PREFIX "base_model.model." // of its tensors' names in PEFT's files
#define IG_ADAPTER_A ".lora_A.weight"
#define IG_ADAPTER_B ".lora_B.weight"

typedef struct ig_adapter {
    int64_t rank; // 0 if there is no adapter
    float scale;
    json_t *json;        // its adapter_config.json
    ig_weights *weights; // NULL for a new one
    char *source;        // the name of its folder; likewise
} ig_adapter;

// Free `adapter` even if these fail.
ingot_status ig_adapter_new(const ingot_lora_desc *desc, const ig_config *config,
                            ig_adapter *adapter);
ingot_status ig_adapter_open(ig_folder *folder, ig_adapter *adapter);
void ig_adapter_free(ig_adapter *adapter);

// The model that an opened adapter was trained on, or NULL.
const char *ig_adapter_base(const ig_adapter *adapter);
// Whether the linear layer `module` has an adapter.
bool ig_adapter_covers(const ig_adapter *adapter, const char *module);
// Whether a parameter is an adapter's A or B.
bool ig_is_adapter_weight(const char *name);

// Adds its adapter, if it has one, to the f32 `values` of the parameter `name`.
ingot_status ig_adapter_merge(const ig_adapter *adapter, ingot_params *params, const char *name,
                              bool transposed, float *values);
ingot_status ig_adapter_write_config(const ig_adapter *adapter, const char *base,
                                     const char *folder);

#endif
