// JSON, weight files, and what the hub says.
#include "base/file.h"
#include "base/random.h"
#include "formats/hub.h"
#include "formats/json.h"
#include "formats/json_scan.h"
#include "formats/weights.h"
#include "fuzz/targets.h"
#include "ingot/safetensors.h"

#include <stdlib.h>
#include <string.h>

static bool has(ig_slice text, const char *word) {
    return ig_slice_find(text, 0, ig_slice_of(word)) != IG_NOWHERE;
}

// jansson's own parser is the reference, but for Python's numbers and for white space.
static void compare_with_jansson(ig_slice input, const json_t *ours, bool damaged) {
    json_error_t error;
    json_t *theirs = json_loadb(input.data, input.length, JSON_ALLOW_NUL | JSON_DECODE_ANY, &error);
    if (theirs && ig_slice_count(input, '\0') == 0) // it overlooks a NUL after a number
        insist(ours ? json_equal(ours, theirs) : !damaged);
    if (ours && !theirs)
        insist(json_error_code(&error) == json_error_numeric_overflow || has(input, "NaN") ||
               has(input, "Infinity") || has(input, "\v") || has(input, "\f"));
    json_decref(theirs);
}

static bool run_json(ig_slice input) {
    ig_scan scan = {input}, skipper = {input};
    json_t *value, *again;
    bool taken = accepted(ig_scan_whole(&scan, 0, &value));
    insist(scan.at <= input.length && taken == (value != NULL));
    compare_with_jansson(input, value, scan.damaged);
    bool skipped = accepted(ig_scan_skip(&skipper));
    if (json_is_object(value) || json_is_array(value))
        insist(skipped && ig_scan_peek(&skipper) < 0);
    if (taken) {
        char *text;
        insist(!ig_json_text(value, 0, &text) && !ig_json_parse(text, &again));
        insist(json_equal(value, again));
        json_decref(again);
        free(text);
    }
    json_decref(value);
    return taken;
}

const fuzz_target json_target = {
    "json",
    run_json,
    {"{'a': [1, -0, 2.5e-3, 1E+2, -9223372036854775808, true, false, null], 'é\\n': {}}",
     "['\\ud83d\\ude00\\u0000\\/', NaN, -Infinity, 123456789012345678901234, 1e999]"},
};

// Reads every byte of a tensor, and gives their number.
static uint64_t touch(const ig_stored_tensor *tensor) {
    static volatile uint64_t sink;
    uint64_t bytes = tensor->data ? ig_stored_bytes(tensor) : 0;
    sink = ig_hash(sink, tensor->data, (size_t)bytes);
    return bytes;
}

static bool run_safetensors(ig_slice input) {
    put_safetensors("a.safetensors", input);
    char *bytes; // in memory, where the sanitizer sees a read past the end
    size_t size;
    insist(!ig_file_read("a.safetensors", SIZE_MAX, &bytes, &size));
    void *exact = ig_duplicate(bytes, size);
    free(bytes);
    ig_safetensors *file;
    bool taken = accepted(ig_safetensors_open_memory(exact, size, &file));
    const ig_stored_tensor *tensor, *found;
    uint64_t total = 0;
    for (size_t i = 0; taken && (tensor = ig_safetensors_at(file, i)); i++) {
        insist(accepted(ig_safetensors_get(file, tensor->name, NULL, &found)) == !!tensor->data);
        insist(!found || found == tensor);
        total += touch(tensor);
    }
    insist(total <= size);
    ig_safetensors_close(file);
    free(exact);
    return taken;
}

#define TENSOR(name, type, shape, offsets)                                                         \
    "'" name "':{'dtype':'" type "','shape':[" shape "],'data_offsets':[" offsets "]}"

// clang-format off
const fuzz_target safetensors_target = {
    "safetensors",
    run_safetensors,
    {"{'__metadata__':{'format':'pt'}," TENSOR("a", "F32", "2", "0,8") ","
     TENSOR("b", "BF16", "1,2", "8,12") "," TENSOR("c", "F4", "0,4294967295", "12,12") "}"
     PART "0123456789ab"},
};
// clang-format on

static bool run_shards(ig_slice input) {
    insist(!ig_folder_create("model"));
    put_bytes("model/model.safetensors.index.json", next_part(&input));
    ig_string shard = {0};
    fuzz_spell_seed("{" TENSOR("a", "I32", "", "0,4") "}" PART "in..", &shard);
    put_safetensors("model/1", ig_string_slice(&shard));
    shard.data[shard.length - 1] = '!'; // what no tensor may hold
    put_safetensors("1", ig_string_slice(&shard));
    ig_string_free(&shard);
    ig_folder *folder;
    ig_weights *weights;
    insist(!ig_folder_open("model", NULL, &folder));
    bool taken = accepted(ig_weights_open(folder, "model", &weights));
    if (taken)
        insist(!memcmp(ig_weights_at(weights, 0)->data, "in..", 4));
    ig_weights_close(weights);
    ig_folder_close(folder);
    return taken;
}

const fuzz_target shards_target = {
    "shards",
    run_shards,
    {"{'metadata': {'total_size': 4, 'not': '../1'}, 'weight_map': {'a': '1'}}"},
};

static bool run_optimizer(ig_slice input) {
    put_safetensors("a.safetensors", input);
    ingot_optimizer *optimizer = new_tiny_optimizer();
    ingot_optimizer_state state;
    bool taken = accepted(ingot_optimizer_load(optimizer, "a.safetensors"));
    insist(!taken || !ingot_optimizer_step(optimizer));
    insist(!ingot_optimizer_get_state(optimizer, &state) && (taken || state.steps == 0));
    ingot_optimizer_free(optimizer);
    return taken;
}

// clang-format off
const fuzz_target optimizer_target = {
    "optimizer",
    run_optimizer,
    {"{'__metadata__':{'ingot_optimizer':'{\\'version\\':1,\\'method\\':\\'adamw\\',\\'steps\\':3,"
     "\\'skipped_steps\\':1,\\'steady_steps\\':2,\\'gradient_norm\\':0.5,\\'loss_scale\\':1024}'},"
     TENSOR("steps/w", "I32", "", "0,4") "," TENSOR("moment1/w", "F32", "1", "4,8") ","
     TENSOR("moment2/w", "F32", "1", "8,12") "}" PART "0123456789ab"},
};
// clang-format on

// Whatever a system makes of it, it names something below the folder that it is joined to.
static void insist_inside(ig_slice name) {
    insist(name.length > 0 && name.data[0] != '/' && !has(name, "\\") && !has(name, ":"));
    insist(!ig_slice_is(name, "..") && !has(name, "/../"));
    insist(!ig_slice_starts(name, ig_slice_of("../")) && !ig_slice_ends(name, ig_slice_of("/..")));
}

// A hub name, a file's name, and the head of a response.
static bool run_hub(ig_slice input) {
    ig_string name = {0}, file = {0};
    insist(!ig_string_append(&name, next_part(&input)));
    insist(!ig_string_append(&file, next_part(&input)));
    bool named = ig_is_hub_name(name.data), inside = ig_path_stays_inside(file.data);
    if (named)
        insist_inside(ig_slice_of(name.data));
    if (inside)
        insist_inside(ig_slice_of(file.data));
    char *escaped = ig_http_escape(file.data, false), etag[IG_HEADER_SIZE];
    insist(escaped && !strpbrk(escaped, "/?#@ \r\n"));
    free(escaped);
    ig_string_free(&name);
    ig_string_free(&file);

    ig_http_reply reply = {0};
    while (input.length > 0) {
        size_t end = IG_MIN(ig_slice_find(input, 0, ig_slice_of("\n")), input.length - 1) + 1;
        ig_http_note_header(&reply, input.data, end);
        input = ig_slice_from(input, end);
    }
    bool tagged = accepted(ig_hub_read_etag(&reply, etag));
    if (tagged)
        insist(ig_path_stays_inside(etag) && !strchr(etag, '/'));
    return named && inside && tagged;
}

const fuzz_target hub_target = {
    "hub",
    run_hub,
    {"owner/model-1.5@refs/pr/1" PART "a/b c.json" PART
     "HTTP/1.1 302 Found\r\nX-Repo-Commit: 1111\r\nX-Linked-Etag: 'cdc7'\r\nX-Linked-Size: "
     "9\r\n\r\n"
     "HTTP/2 206\r\netag: W/'a.b'\r\nContent-Range: bytes 1-8/9\r\ncontent-length: 8\r\n"},
};
