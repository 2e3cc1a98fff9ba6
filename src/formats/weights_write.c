#include "formats/weights.h"

#include "base/file.h"
#include "formats/json.h"
#include "formats/slice.h"

#include <stdlib.h>
#include <string.h>

typedef struct save {
    const char *folder, *stem;
    const ig_tensor_source *source;
    IG_ARRAY(size_t) starts; // each shard's first tensor, then the number of tensors
    size_t shards;
} save;

static ig_text shard_name(const char *stem, size_t shard, size_t shards) {
    return ig_text_of("%s-%05zu-of-%05zu.safetensors", stem, shard + 1, shards);
}

static ingot_status cut_into_shards(save *job, uint64_t shard_bytes) {
    IG_TRY(IG_PUSH(&job->starts, 0));
    uint64_t filled = 0;
    for (size_t i = 0; i < job->source->count; i++) {
        uint64_t bytes = ig_stored_bytes(&job->source->tensors[i]);
        if (filled > 0 && filled + bytes > shard_bytes) {
            IG_TRY(IG_PUSH(&job->starts, i));
            filled = 0;
        }
        filled += bytes;
    }
    job->shards = job->starts.count;
    return IG_PUSH(&job->starts, job->source->count);
}

typedef struct part {
    const ig_tensor_source *whole;
    size_t start;
} part;

static ingot_status fetch_from_part(void *user, size_t index, void *data) {
    const part *from = user;
    return from->whole->fetch(from->whole->user, from->start + index, data);
}

static ingot_status write_shard(const save *job, size_t shard, const char *name) {
    part from = {job->source, job->starts.items[shard]};
    ig_tensor_source source = {.tensors = job->source->tensors + from.start,
                               .count = job->starts.items[shard + 1] - from.start,
                               .fetch = fetch_from_part,
                               .user = &from,
                               .metadata = job->source->metadata};
    char *path = ig_path_join(job->folder, name);
    ingot_status status = path ? ig_safetensors_write(path, &source) : INGOT_ERROR_MEMORY;
    free(path);
    return status;
}

static ingot_status write_index(const save *job) {
    json_t *map = json_object();
    json_int_t total = 0;
    int failed = 0;
    for (size_t shard = 0; shard < job->shards; shard++) {
        ig_text name = shard_name(job->stem, shard, job->shards);
        for (size_t i = job->starts.items[shard]; i < job->starts.items[shard + 1]; i++) {
            const ig_stored_tensor *tensor = &job->source->tensors[i];
            total += (json_int_t)ig_stored_bytes(tensor);
            failed |= json_object_set_new(map, tensor->name, json_string(name.text));
        }
    }
    json_t *index = json_pack("{s:{s:I}, s:o}", "metadata", "total_size", total, "weight_map", map);
    ig_text name = ig_text_of("%s.safetensors.index.json", job->stem);
    ingot_status status = index && !failed
                              ? ig_json_write_changed(job->folder, name.text, index, json_object())
                              : ig_fail_memory();
    json_decref(index);
    return status;
}

static ingot_status write_files(const save *job) {
    if (job->shards == 1)
        return write_shard(job, 0, ig_text_of("%s.safetensors", job->stem).text);
    for (size_t i = 0; i < job->shards; i++)
        IG_TRY(write_shard(job, i, shard_name(job->stem, i, job->shards).text));
    return write_index(job);
}

ingot_status ig_weights_save(const char *path, const char *stem, const ig_tensor_source *source,
                             uint64_t shard_bytes) {
    save job = {.folder = path, .stem = stem, .source = source};
    ingot_status status = cut_into_shards(&job, shard_bytes);
    if (!status)
        status = ig_folder_create(path);
    if (!status)
        status = write_files(&job);
    free(job.starts.items);
    return status;
}

bool ig_is_weights_file(const char *name, const char *stem) {
    size_t length = strlen(stem);
    if (strncmp(name, stem, length) != 0)
        return false;
    const char *rest = name + length;
    if (*rest != '-')
        return !strcmp(rest, ".safetensors") || !strcmp(rest, ".safetensors.index.json");
    char *after;
    size_t shard = strtoul(rest + 1, &after, 10) - 1;
    size_t shards = strncmp(after, "-of-", 4) == 0 ? strtoul(after + 4, NULL, 10) : 0;
    return strcmp(name, shard_name(stem, shard, shards).text) == 0;
}
