#include "formats/weights.h"

#include "base/file.h"
#include "base/sizes.h"
#include "formats/json.h"
#include "formats/slice.h"

#include <stdlib.h>
#include <string.h>

typedef struct entry {
    ig_stored_tensor tensor;        // as callers see it
    const ig_stored_tensor *stored; // as the file has it
    const ig_safetensors *file;
    char *new_name;
    ig_quantized *quantized; // if so, the entry owns the tensor's data, from a get to its release
} entry;

struct ig_weights {
    char *path; // of the single file or the index
    IG_ARRAY(ig_safetensors *) shards;
    IG_ARRAY(entry) entries; // sorted by name
};

static ingot_status open_shard(ig_weights *weights, const char *path) {
    IG_TRY(IG_RESERVE(&weights->shards, 1));
    IG_TRY(ig_safetensors_open(path, &weights->shards.items[weights->shards.count]));
    weights->shards.count++;
    return INGOT_OK;
}

static ingot_status open_single(ig_weights *weights) {
    IG_TRY(open_shard(weights, weights->path));
    const ig_safetensors *file = weights->shards.items[0];
    const ig_stored_tensor *tensor;
    for (size_t i = 0; (tensor = ig_safetensors_at(file, i)); i++)
        IG_TRY(IG_PUSH(&weights->entries, (entry){*tensor, tensor, file}));
    return INGOT_OK;
}

// Fills `numbers` with each shard's name and number, and checks every name before any download.
static ingot_status number_shards(const ig_weights *weights, json_t *map, json_t *numbers) {
    if (json_object_size(map) == 0)
        return ig_fail(INGOT_ERROR_FORMAT, "%s lists no tensors under \"weight_map\"",
                       weights->path);
    IG_EACH_MEMBER(member, map) {
        const char *name = json_string_value(member.value);
        if (!name || !ig_path_stays_inside(name))
            return ig_fail(INGOT_ERROR_FORMAT,
                           "%s: the shard of \"%s\" must be a file inside the model's folder",
                           weights->path, member.key);
        json_int_t number = (json_int_t)json_object_size(numbers);
        if (!json_object_get(numbers, name) &&
            json_object_set_new(numbers, name, json_integer(number)) != 0)
            return ig_fail_memory();
    }
    return INGOT_OK;
}

static ingot_status open_shards(ig_weights *weights, ig_folder *folder, json_t *numbers) {
    IG_EACH_MEMBER(member, numbers) {
        char *path;
        ingot_status status = ig_folder_get(folder, member.key, &path);
        if (status == INGOT_ERROR_NOT_FOUND)
            return ig_fail_in(status, "a shard that %s lists is missing",
                              ig_path_name(weights->path));
        if (!status)
            status = open_shard(weights, path);
        free(path);
        IG_TRY(status);
    }
    return INGOT_OK;
}

static ingot_status list_tensors(ig_weights *weights, json_t *map, const json_t *numbers) {
    IG_EACH_MEMBER(member, map) {
        const char *name = json_string_value(member.value);
        json_int_t number = json_integer_value(json_object_get(numbers, name));
        const ig_safetensors *file = weights->shards.items[number];
        const ig_stored_tensor *tensor = ig_safetensors_find(file, member.key);
        if (!tensor)
            return ig_fail(INGOT_ERROR_FORMAT,
                           "%s puts \"%s\" in %s, which lacks it; they are not from one save",
                           weights->path, member.key, name);
        IG_TRY(IG_PUSH(&weights->entries, (entry){*tensor, tensor, file}));
    }
    return INGOT_OK;
}

static ingot_status open_index(ig_weights *weights, ig_folder *folder) {
    json_t *index;
    IG_TRY(ig_json_read(weights->path, &index));
    json_t *map = json_object_get(index, "weight_map");
    json_t *numbers = json_object();
    ingot_status status = numbers ? number_shards(weights, map, numbers) : ig_fail_memory();
    if (!status)
        status = open_shards(weights, folder, numbers);
    if (!status)
        status = list_tensors(weights, map, numbers);
    json_decref(numbers);
    json_decref(index);
    return status;
}

static ingot_status refuse_pickles(ig_folder *folder, const char *stem) {
    static const char *const of_models[] = {
        "pytorch_model.bin", "pytorch_model.bin.index.json", "model.pt",
        "model.pth",         "consolidated.00.pth",          NULL};
    ig_text own = ig_text_of("%s.bin", stem);
    const char *const of_others[] = {own.text, NULL};
    for (const char *const *at = strcmp(stem, "model") == 0 ? of_models : of_others; *at; at++) {
        const char *name = *at;
        bool found;
        IG_TRY(ig_folder_has(folder, name, &found));
        if (found)
            return ig_fail(INGOT_ERROR_UNSUPPORTED,
                           "%s has its weights only in %s, " IG_PICKLE_ADVICE,
                           ig_folder_name(folder), name);
    }
    return INGOT_OK;
}

static ingot_status open_files(ig_weights *weights, ig_folder *folder, const char *stem) {
    ig_text single = ig_text_of("%s.safetensors", stem);
    ig_text index = ig_text_of("%s.safetensors.index.json", stem);
    IG_TRY(ig_folder_find(folder, single.text, &weights->path));
    if (weights->path)
        return open_single(weights);
    IG_TRY(ig_folder_find(folder, index.text, &weights->path));
    if (weights->path)
        return open_index(weights, folder);
    IG_TRY(refuse_pickles(folder, stem));
    IG_TRY(ig_folder_get(folder, single.text, &weights->path)); // the folder says why it has none
    return open_single(weights);
}

static int compare_names(const void *left, const void *right) {
    return strcmp(((const entry *)left)->tensor.name, ((const entry *)right)->tensor.name);
}

ingot_status ig_weights_open(ig_folder *folder, const char *stem, ig_weights **weights) {
    ig_weights *opened = ig_allocate(1, sizeof *opened);
    ingot_status status = opened ? IG_RESERVE(&opened->entries, 1) : INGOT_ERROR_MEMORY;
    if (!status)
        status = open_files(opened, folder, stem);
    if (status)
        ig_weights_close(opened);
    else
        qsort(opened->entries.items, opened->entries.count, sizeof(entry), compare_names);
    *weights = status ? NULL : opened;
    return status;
}

static void drop_expansion(entry *e) {
    if (!e->quantized)
        return;
    free((void *)e->tensor.data);
    e->tensor.data = NULL;
}

static void free_entry(entry *e) {
    drop_expansion(e);
    free(e->quantized);
    free(e->new_name);
}

void ig_weights_close(ig_weights *weights) {
    if (!weights)
        return;
    for (size_t i = 0; i < weights->entries.count; i++)
        free_entry(&weights->entries.items[i]);
    for (size_t i = 0; i < weights->shards.count; i++)
        ig_safetensors_close(weights->shards.items[i]);
    free(weights->shards.items);
    free(weights->entries.items);
    free(weights->path);
    free(weights);
}

static entry *find_entry(const ig_weights *weights, const char *name) {
    return bsearch(&(entry){{name}}, weights->entries.items, weights->entries.count, sizeof(entry),
                   compare_names);
}

static ingot_status sort_entries(ig_weights *weights) {
    entry *entries = weights->entries.items;
    qsort(entries, weights->entries.count, sizeof(entry), compare_names);
    for (size_t i = 1; i < weights->entries.count; i++)
        if (!compare_names(&entries[i - 1], &entries[i]))
            return ig_fail(INGOT_ERROR_FORMAT, "%s has both %s and %s, which name one tensor",
                           weights->path, entries[i - 1].stored->name, entries[i].stored->name);
    return INGOT_OK;
}

ingot_status ig_weights_rename(ig_weights *weights, const char *from, const char *to) {
    entry *entries = weights->entries.items;
    for (entry *e = entries; e < entries + weights->entries.count; e++) {
        if (e->new_name || strncmp(e->tensor.name, from, strlen(from)) != 0)
            continue;
        e->new_name = ig_format("%s%s", to, e->tensor.name + strlen(from));
        if (!e->new_name)
            return INGOT_ERROR_MEMORY;
        e->tensor.name = e->new_name;
        if (e->quantized)
            e->quantized->matrix.name = e->new_name;
    }
    return sort_entries(weights);
}

ingot_status ig_weights_attach(ig_weights *weights, const char *path, const char *prefix) {
    IG_TRY(open_shard(weights, path));
    const ig_safetensors *file = weights->shards.items[weights->shards.count - 1];
    const ig_stored_tensor *tensor;
    for (size_t i = 0; (tensor = ig_safetensors_at(file, i)); i++) {
        IG_TRY(IG_RESERVE(&weights->entries, 1));
        entry added = {*tensor, tensor, file, ig_format("%s%s", prefix, tensor->name)};
        if (!added.new_name)
            return INGOT_ERROR_MEMORY;
        added.tensor.name = added.new_name;
        weights->entries.items[weights->entries.count++] = added;
    }
    return sort_entries(weights);
}

void ig_weights_hide(ig_weights *weights, bool (*hides)(const void *user, const char *name),
                     const void *user) {
    entry *entries = weights->entries.items, *end = entries + weights->entries.count;
    weights->entries.count = 0;
    for (entry *e = entries; e < end; e++) {
        if (hides(user, e->tensor.name))
            free_entry(e);
        else
            entries[weights->entries.count++] = *e;
    }
}

static bool is_part(const void *how, const char *name) {
    return ig_quantized_is_part(how, name);
}

static ig_raw_tensor find_raw(const void *weights, const char *name) {
    const entry *found = find_entry(weights, name);
    return found ? ig_safetensors_raw(found->file, found->stored->name) : (ig_raw_tensor){0};
}

static ingot_status drop_suffix(ig_weights *weights, const char *suffix) {
    entry *entries = weights->entries.items;
    for (entry *e = entries; e < entries + weights->entries.count; e++) {
        const char *name = e->tensor.name;
        if (e->new_name || !ig_path_ends_with(name, suffix))
            continue;
        e->new_name = ig_format("%.*s", (int)(strlen(name) - strlen(suffix)), name);
        if (!e->new_name)
            return INGOT_ERROR_MEMORY;
        e->tensor.name = e->new_name;
    }
    return sort_entries(weights);
}

ingot_status ig_weights_decode(ig_weights *weights, const ig_quantization *how) {
    if (how->form == IG_STORED_MXFP4)
        IG_TRY(drop_suffix(weights, IG_MXFP4_CODES));
    entry *entries = weights->entries.items, *end = entries + weights->entries.count;
    for (entry *e = entries; e < end && how->form; e++) {
        ig_quantized q;
        IG_TRY(ig_quantized_read(how, (ig_tensor_finder){find_raw, weights}, e->tensor.name, &q));
        if (!q.form)
            continue;
        e->quantized = ig_allocate(1, sizeof q);
        if (!e->quantized)
            return INGOT_ERROR_MEMORY;
        *e->quantized = q;
        e->tensor = q.matrix;
    }
    ig_weights_hide(weights, is_part, how);
    return INGOT_OK;
}

const ig_quantized *ig_weights_quantized(const ig_weights *weights, const char *name) {
    const entry *found = find_entry(weights, name);
    return found ? found->quantized : NULL;
}

const ig_stored_tensor *ig_weights_at(const ig_weights *weights, size_t index) {
    return index < weights->entries.count ? &weights->entries.items[index].tensor : NULL;
}

const ig_stored_tensor *ig_weights_find(const ig_weights *weights, const char *name) {
    const entry *found = find_entry(weights, name);
    return found ? &found->tensor : NULL;
}

ingot_status ig_weights_check(const ig_weights *weights, const char *name, const ingot_shape *shape,
                              const ig_stored_tensor **tensor) {
    const entry *found = find_entry(weights, name);
    *tensor = NULL;
    if (!found)
        return ig_fail(INGOT_ERROR_FORMAT, "%s has no tensor \"%s\"", weights->path, name);
    if (!found->quantized)
        IG_TRY(ig_safetensors_get(found->file, found->stored->name, shape, tensor));
    else if (shape && !ig_shape_equal(*shape, found->tensor.shape))
        return ig_fail(INGOT_ERROR_FORMAT, "%s: tensor \"%s\" has the shape %s, but %s is needed",
                       weights->path, found->stored->name, ig_shape_text(found->tensor.shape).text,
                       ig_shape_text(*shape).text);
    *tensor = &found->tensor;
    return INGOT_OK;
}

ingot_status ig_weights_get(const ig_weights *weights, const char *name, const ingot_shape *shape,
                            const ig_stored_tensor **tensor) {
    IG_TRY(ig_weights_check(weights, name, shape, tensor));
    entry *found = find_entry(weights, name);
    if (found->tensor.data)
        return INGOT_OK;
    void *data = ig_allocate(ig_stored_bytes(*tensor), 1);
    if (!data)
        return INGOT_ERROR_MEMORY;
    ig_quantized_expand(found->quantized, data);
    found->tensor.data = data;
    return INGOT_OK;
}

void ig_weights_release(const ig_weights *weights, const ig_stored_tensor *tensor) {
    entry *found = find_entry(weights, tensor->name);
    if (!found)
        return;
    ig_safetensors_release(found->file, found->stored);
    drop_expansion(found);
}

const char *ig_weights_metadata(const ig_weights *weights, const char *key) {
    return weights->shards.count ? ig_safetensors_metadata(weights->shards.items[0], key) : NULL;
}
