// The one table of flags, from which the command line is parsed and the help is written.
#ifndef CLI_FLAGS_H
#define CLI_FLAGS_H

#include "output.h"

// A flag as the user gave it; all zeros if they did not.
typedef struct setting {
    bool given;
    const char *text;
    int64_t whole; // a whole number, a size in bytes, or the place of a choice
    double real;
} setting;

static inline int64_t whole_or(setting flag, int64_t otherwise) {
    return flag.given ? flag.whole : otherwise;
}

static inline double real_or(setting flag, double otherwise) {
    return flag.given ? flag.real : otherwise;
}

typedef struct options {
    setting model, tokenizer, add_tokens, adapter, quantize;
    setting data, eval_data, eval_fraction, max_length, encoding, ignore_keys;
    setting text_field, prompt_field, completion_field, label_field;
    setting conversation_field, role_field, content_field, assistant_role;
    setting chat, system, tools, chat_template;
    setting batch_size, steps, epochs, seed, no_shuffle;
    setting lr, optimizer, schedule, warmup, weight_decay, clip, eval_every, keep, patience;
    setting objective, beta, reward, reward_command, reward_timeout, group_size;
    setting lora, lora_alpha, lora_dropout, lora_targets;
    setting out, format, dtype, save_every, resume, overwrite, samples;
    setting prompt, max_tokens, temperature, top_p, top_k, min_p, repetition_penalty;
    setting stop, count, metric;
    setting check, layout, profile, min_length, limit;
    setting device, precision, memory, host_memory, offload, micro_tokens, recompute,
        share_prefixes, threads, deterministic;
    setting ranks, shard_optimizer, shard_weights;
    setting json, verbose, help;

    const char *operand;     // the word that is not a flag
    const char **data_files; // each --data; free() it
    size_t data_count;
    const char **stop_texts; // each --stop, and then NULL; in the memory of `data_files`
    size_t stop_count;
} options;

// Each command's bit.
enum {
    DEMO = 1 << 0,
    DEVICES = 1 << 1,
    TRAIN = 1 << 2,
    PLAN = 1 << 3,
    EVAL = 1 << 4,
    GENERATE = 1 << 5,
    CHAT = 1 << 6,
    TOKENIZE = 1 << 7,
    EXPORT = 1 << 8,
    BENCH = 1 << 9,
    PREDICT = 1 << 10,
    EMBED = 1 << 11,
};

typedef enum flag_kind {
    SWITCH = 0,
    TEXT,     // which may be empty
    NAME,     // of a file, a field or a device
    CHOICE,   // one of the words in `value`, which has bars between them
    WHOLE,    // from `least` on
    REAL,     // from 0 on
    POSITIVE, // a real above 0
    FRACTION, // a real above 0, up to 1
    SIZE,
} flag_kind;

typedef struct flag {
    const char *name; // NULL for a heading in the help
    size_t offset;    // of its setting in the options
    flag_kind kind;
    const char *value; // what the help calls its value
    unsigned commands; // that take it; a name may have a row for each of its meanings
    const char *help;
    unsigned required; // the commands that need it
    int64_t least;
    const char *needs; // another flag, without which it would do nothing
} flag;

extern const flag flags[];
extern const size_t flag_count;

#endif
