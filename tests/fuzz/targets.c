#include "fuzz/targets.h"

#include <stdio.h>
#include <stdlib.h>

const fuzz_target *fuzz_target_at(size_t index) {
    static const fuzz_target *const TARGETS[] = {
        &json_target,    &safetensors_target, &shards_target,   &optimizer_target,
        &hub_target,     &tokenizer_target,   &encoding_target, &template_target,
        &source_target,  &records_target,     &table_target,    &config_target,
        &adapter_target, &checkpoint_target,  &record_target,   &flags_target,
    };
    return index < IG_COUNT(TARGETS) ? TARGETS[index] : NULL;
}

void fuzz_spell_seed(const char *seed, ig_string *out) {
    insist(!ig_string_append_replaced(out, ig_slice_of(seed), ig_slice_of("'"), ig_slice_of("\"")));
}

ig_slice next_part(ig_slice *input) {
    size_t end = IG_MIN(ig_slice_find(*input, 0, ig_slice_of(PART)), input->length);
    ig_slice part = ig_slice_part(*input, 0, end);
    *input = ig_slice_from(*input, IG_MIN(end + 1, input->length));
    return part;
}

void property_failed(const char *file, int line, const char *property) {
    fprintf(stderr, "%s:%d: %s does not hold; the last error was: %s\n", file, line, property,
            ingot_error_message());
    abort();
}

bool accepted(ingot_status status) {
    insist(!status || ingot_error_message()[0]);
    insist(!status ||
           !ig_slice_ends(ig_slice_of(ingot_error_message()), ig_slice_of("host memory")));
    return !status;
}

bool is_utf8(ig_slice text) {
    return ig_utf8_valid_length(text) == text.length;
}

void put_bytes(const char *path, ig_slice bytes) {
    (void)remove(path); // some file systems flush a file that is overwritten
    FILE *file = fopen(path, "wb");
    insist(file && fwrite(bytes.data, 1, bytes.length, file) == bytes.length && fclose(file) == 0);
}

void put_safetensors(const char *path, ig_slice input) {
    ig_slice data = input, header = next_part(&data);
    ig_string file = {0};
    for (int i = 0; i < 8 && header.length < input.length; i++) {
        char byte = (char)((uint64_t)header.length >> 8 * i);
        insist(!ig_string_append(&file, (ig_slice){&byte, 1}));
    }
    insist(!ig_string_append(&file, header) && !ig_string_append(&file, data));
    put_bytes(path, ig_string_slice(&file));
    ig_string_free(&file);
}

ingot_device *fuzz_device(void) {
    static ingot_device *device;
    if (!device)
        insist(!ingot_device_open(&(ingot_device_desc){.name = "cpu", .threads = 1}, &device));
    return device;
}

ingot_optimizer *new_tiny_optimizer(void) {
    ingot_params *params;
    ingot_optimizer *optimizer;
    ingot_optimizer_desc desc = ingot_adamw(0.1F);
    insist(!ingot_params_new(fuzz_device(), &(ingot_params_desc){INGOT_PRECISION_F16}, &params));
    insist(!ingot_params_declare(params, "w", &(ingot_param_desc){.shape = INGOT_SHAPE(1)}));
    insist(!ingot_optimizer_new(params, &desc, &optimizer));
    ingot_params_free(params);
    return optimizer;
}
