// Each parser that Ingot has of its own, run on any bytes: it may refuse them, and must do no more.
// test_fuzz.c feeds these seeded mutations, and scripts/fuzz.sh runs them under libFuzzer.
#ifndef TESTS_FUZZ_TARGETS_H
#define TESTS_FUZZ_TARGETS_H

#include "formats/slice.h"
#include "ingot/optimizer.h"

typedef struct fuzz_target {
    const char *name;
    // Says whether the input was accepted, and aborts if a property fails. It writes in the working
    // folder, and opens no connection.
    bool (*run)(ig_slice input);
    const char *seeds[6]; // that it accepts, written with ' for "
} fuzz_target;

// NULL past the last.
const fuzz_target *fuzz_target_at(size_t index);
// Appends a seed as the target takes it.
void fuzz_spell_seed(const char *seed, ig_string *out);

// What the targets share.

extern const fuzz_target json_target, safetensors_target, shards_target, optimizer_target,
    hub_target, tokenizer_target, encoding_target, template_target, source_target, records_target,
    table_target, config_target, adapter_target, checkpoint_target, record_target, flags_target;

// Separates the parts of an input that has several.
#define PART "\036"

// Takes the first part off `*input`.
ig_slice next_part(ig_slice *input);

_Noreturn void property_failed(const char *file, int line, const char *property);
#define insist(property) ((property) ? (void)0 : property_failed(__FILE__, __LINE__, #property))

// Whether it is INGOT_OK. A failure must have a message, and must not blame the host's memory.
bool accepted(ingot_status status);
bool is_utf8(ig_slice text);

// Without the flush to the disk that the library's own writer makes.
void put_bytes(const char *path, ig_slice bytes);
// An input of two parts is a header, which is given its length, and the data. Any other is a file.
void put_safetensors(const char *path, ig_slice input);

// The one CPU device of all targets.
ingot_device *fuzz_device(void);
// For a new store, which it alone holds, with the trained parameter "w" of one element.
ingot_optimizer *new_tiny_optimizer(void);

#endif
