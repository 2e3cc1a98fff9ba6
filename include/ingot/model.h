// Language models, classifiers and embedding models in Hugging Face's form.
// docs/guide/models.md lists the families and their settings.
//
// Opening a model reads its configuration and tokenizer, and takes no device memory. The weights
// are downloaded and loaded by the first call that needs them, so errors show before a long
// download.
//
// A model, with its trainer and generators, belongs to one thread at a time. They hold references
// to the model, and the model holds one to its device, so all may be closed in any order.
#ifndef INGOT_MODEL_H
#define INGOT_MODEL_H

#include "ingot/hub.h"
#include "ingot/params.h"
#include "ingot/tokenizer.h"

INGOT_BEGIN_DECLS

typedef struct ingot_model ingot_model;

// LoRA: low-rank adapters, which are trained in place of the model's own weights.
typedef struct ingot_lora_desc {
    int64_t rank; // 0 is no adapter
    float alpha;  // an adapter's output is scaled by alpha / rank; 0 is twice the rank
    // Comma-separated names of layers, such as "q_proj,v_proj". NULL is every linear layer except
    // the head. Experts get adapters only if they are named: "gate_up_proj,down_proj".
    const char *targets;
    // The dropout probability on an adapter's inputs, as PEFT's lora_dropout. It also applies to an
    // existing adapter, without `rank`: there, 0 keeps the adapter's own value, and a negative
    // number turns dropout off.
    double dropout;
    INGOT_RESERVED_LESS(1);
} ingot_lora_desc;

// How the weights of the linear layers, except the head, are stored on the device.
typedef enum ingot_quantization {
    INGOT_QUANTIZE_NONE = 0, // in a desc, an adapter's or a checkpoint's own NF4 overrides this
    INGOT_QUANTIZE_NF4,      // as in QLoRA: blocks of 64, with quantized scales
    INGOT_QUANTIZE_NEVER,    // in a desc only: none, even for such an adapter or checkpoint
} ingot_quantization;

typedef struct ingot_model_desc {
    // Set exactly one of these two. `source` is a Hugging Face folder or hub name, a PEFT folder,
    // or the path of a config.json alone. A PEFT folder's base is then found, and must have the
    // weights that the adapter was trained on. `config` is the text of a config.json. A
    // configuration alone gets fresh weights, initialised randomly as in transformers.
    const char *source;
    const char *config;

    // A tokenizer.json, its folder or a hub name, in place of the model's own. With none, fresh
    // weights get the byte tokenizer.
    const char *tokenizer;
    const char *chat_template; // the path of a Jinja file, in place of the tokenizer's own
    // The output folder of a run that a trainer is to resume; optional. Some chat templates write
    // the date, and this gives them that of the run's start, so that its data stays the same.
    const char *resume_from;

    // Needed by a trainer. Trained weights are held in f32, all others in their stored type.
    bool trainable;
    const char *adapter;  // a PEFT folder to apply; if `trainable`, it alone is trained
    ingot_lora_desc lora; // a new adapter, which alone is trained; not with `adapter`
    // Applied while loading, one tensor at a time. Only an adapter can then be trained, and merging
    // adds it to the quantized weights, so that the result is the model that was trained.
    ingot_quantization quantization;

    ingot_precision precision; // AUTO avoids f16 for a family that overflows it
    uint64_t seed;             // initialises fresh weights and new adapters

    // Used for downloads, which may happen at any time until the model is closed. Its `user` must
    // stay valid until then.
    ingot_hub_desc hub;

    // Comma-separated special tokens to add. The vocabulary grows to hold them, and an adapter
    // trains their rows of the embedding and the head.
    const char *add_tokens;
    INGOT_RESERVED_LESS(1);
} ingot_model_desc;

// Refuses, by name, a family or setting that Ingot would compute wrongly.
INGOT_API ingot_status ingot_model_open(ingot_device *device, const ingot_model_desc *desc,
                                        ingot_model **model);
INGOT_API void ingot_model_close(ingot_model *model);

typedef struct ingot_model_info {
    const char *family; // config.json's model_type
    int64_t layers, width, vocabulary;
    int64_t max_length;         // its context length, in tokens
    int64_t parameters;         // elements in all weights, with a tied head counted once
    int64_t trained_parameters; // those that a trainer would change if none were frozen
    int64_t lora_rank;          // 0 without an adapter
    bool fresh;                 // its weights are randomly initialised, not loaded
    ingot_dtype stored_dtype;   // its files' type; before loading, what config.json says
    ingot_dtype compute_dtype;
    ingot_quantization quantization;
    const int32_t *stop_ids; // the tokens that end a generation
    size_t stop_count;
    // The system prompt that its training chats were given, which is saved with it; or NULL.
    const char *system;
    // True if the model was last trained on prompts and completions without its chat template, and
    // so expects a prompt as plain text.
    bool plain;
    // The tokens whose embedding and head rows the adapter holds: added tokens, and those in the
    // training data that the base never learned.
    const int32_t *trained_ids;
    size_t trained_id_count;
    // The default `max_length` that the run in the desc's `resume_from` started with, if this
    // release's default might differ from it; otherwise 0.
    int64_t resumed_length;
    const char *precision; // as ingot_params_get_precision_name gives it

    // The rest are for a model that classifies or embeds texts (predict.h), and writes none.
    // Training on such data gives a model that head, and changes these.
    const char *const *classes; // the names of a classifier's; otherwise NULL
    size_t class_count;
    int64_t embedding_size; // 0 unless it is an embedding model, as a bare encoder is
    int64_t usual_length;   // to which its files say to cut a text; at most `max_length`
    const char *prompt;     // that its files say to put before every text; or NULL
    bool encoder;           // it is such a model
    INGOT_RESERVED_LESS(11);
} ingot_model_info;

// Each is owned by the model.
INGOT_API const ingot_model_info *ingot_model_get_info(const ingot_model *model);
// NULL if the model's folder has none.
INGOT_API const ingot_tokenizer *ingot_model_tokenizer(const ingot_model *model);

// Downloads the weights and puts them on the device, unless that is done already. `params`, which
// may be NULL, receives the store. The model owns the store, and its weights have transformers'
// names. A quantized weight is stored as ingot_quantize_nf4 packs its [out, in] matrix.
INGOT_API ingot_status ingot_model_load(ingot_model *model, ingot_params **params);

typedef struct ingot_model_save_desc {
    bool convert;      // write `dtype`, not the base model's type (f32 for an adapter)
    ingot_dtype dtype; // a floating-point type
    bool merge;        // write the model with its adapter merged in, not a PEFT folder
    bool overwrite;    // replace a model that the folder already holds
    INGOT_RESERVED;
} ingot_model_save_desc;

// Writes a folder that transformers loads, or PEFT if there is an adapter, with the tokenizer's
// files. Weights are rounded to 16 bits stochastically and repeatably, which keeps changes that are
// smaller than the type's spacing.
//
// Creates the folder if necessary, and refuses one that is not empty unless `overwrite` is set. It
// replaces all of the earlier model's files or, after a failure, none. It always refuses a folder
// that the model was read from, the hub's cache, and the folder of another model's training run.
INGOT_API ingot_status ingot_model_save(ingot_model *model, const char *folder,
                                        const ingot_model_save_desc *desc);

INGOT_END_DECLS

#endif
