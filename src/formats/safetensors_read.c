#include "formats/safetensors.h"

#include "base/dtype.h"
#include "base/file.h"
#include "base/sizes.h"
#include "formats/json.h"
#include "formats/json_scan.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    LENGTH_BYTES = 8,
    MOST_HEADER_BYTES = 100000000, // the format's own limit
};

typedef struct entry {
    ig_stored_tensor tensor;
    const char *type;    // as the header spells it
    uint64_t begin, end; // after the header
} entry;

struct ig_safetensors {
    char *path;
    ig_mapping mapping;
    bool mapped;    // or else the bytes are the caller's
    json_t *header; // owns the names
    size_t data_offset;
    entry *entries; // sorted by name
    size_t count;
};

// 0 for a type that is newer than this list, whose size then goes unchecked.
static uint64_t bits_of_type(const char *type) {
    static const struct {
        const char *name;
        uint64_t bits;
    } types[] = {
        {"F4", 4},   {"BOOL", 8},    {"U8", 8},   {"I8", 8},   {"F8_E5M2", 8}, {"F8_E4M3", 8},
        {"U16", 16}, {"F8_E8M0", 8}, {"I16", 16}, {"F16", 16}, {"BF16", 16},   {"U32", 32},
        {"I32", 32}, {"F32", 32},    {"U64", 64}, {"I64", 64}, {"F64", 64},    {"C64", 64},
    };
    for (size_t i = 0; i < IG_COUNT(types); i++)
        if (strcmp(type, types[i].name) == 0)
            return types[i].bits;
    return 0;
}

static bool read_size(const json_t *value, uint64_t *size) {
    *size = (uint64_t)json_integer_value(value);
    return json_is_integer(value) && json_integer_value(value) >= 0;
}

// Keeps the axes that fit a shape, and counts the elements of all of them.
static ingot_status read_shape(const json_t *dims, ingot_shape *shape, uint64_t *count) {
    uint64_t product = 1; // without empty axes, which would hide an overflow
    bool empty = false;
    shape->rank = (int)IG_MIN(json_array_size(dims), (size_t)INGOT_MAX_RANK + 1);
    for (size_t axis = 0; axis < json_array_size(dims); axis++) {
        uint64_t size;
        if (!read_size(json_array_get(dims, axis), &size))
            return ig_fail(INGOT_ERROR_FORMAT, "its shape holds something other than a size");
        if (!ig_checked_multiply(product, IG_MAX(size, 1U), &product) || product > UINT64_MAX / 64)
            return ig_fail(INGOT_ERROR_FORMAT, "its shape is impossibly large");
        empty |= size == 0;
        if (axis < INGOT_MAX_RANK)
            shape->dims[axis] = (int64_t)size;
    }
    *count = empty ? 0 : product;
    return INGOT_OK;
}

static ingot_status read_entry(const json_t *fields, entry *out) {
    const json_t *dims = json_object_get(fields, "shape");
    const json_t *offsets = json_object_get(fields, "data_offsets");
    out->type = json_string_value(json_object_get(fields, "dtype"));
    if (!out->type || !json_is_array(dims) || json_array_size(offsets) != 2)
        return ig_fail(INGOT_ERROR_FORMAT, "it needs a dtype, a shape and two data_offsets");
    if (!read_size(json_array_get(offsets, 0), &out->begin) ||
        !read_size(json_array_get(offsets, 1), &out->end) || out->begin > out->end)
        return ig_fail(INGOT_ERROR_FORMAT, "its data_offsets are not a range of bytes");
    uint64_t count;
    IG_TRY(read_shape(dims, &out->tensor.shape, &count));
    uint64_t bits = bits_of_type(out->type);
    uint64_t bytes = ig_divide_up(count * bits, 8);
    if (bits && bytes != out->end - out->begin)
        return ig_fail(INGOT_ERROR_FORMAT,
                       "its shape needs %" PRIu64 " bytes of %s, but its offsets span %" PRIu64,
                       bytes, out->type, out->end - out->begin);
    return INGOT_OK;
}

static int compare_offsets(const void *left, const void *right) {
    const entry *a = left;
    const entry *b = right;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

static int compare_names(const void *left, const void *right) {
    return strcmp(((const entry *)left)->tensor.name, ((const entry *)right)->tensor.name);
}

static ingot_status fail_cut_off(const ig_safetensors *file, uint64_t needed) {
    return ig_fail(INGOT_ERROR_FORMAT,
                   "%s is cut off: it has %zu bytes and needs at least %" PRIu64
                   "; copy or download it again",
                   file->path, file->mapping.bytes, needed);
}

// The format has the tensors cover the rest of the file exactly, so that nothing hides in it.
static ingot_status check_coverage(ig_safetensors *file) {
    qsort(file->entries, file->count, sizeof(entry), compare_offsets);
    uint64_t covered = 0;
    for (size_t i = 0; i < file->count; i++) {
        const entry *next = &file->entries[i];
        if (next->begin != covered)
            return ig_fail(INGOT_ERROR_FORMAT, "%s is damaged: tensor \"%s\" %s", file->path,
                           next->tensor.name,
                           next->begin < covered ? "overlaps another" : "follows a gap");
        covered = next->end;
    }
    uint64_t present = file->mapping.bytes - file->data_offset;
    if (covered > present)
        return fail_cut_off(file, covered + file->data_offset);
    if (covered < present)
        return ig_fail(INGOT_ERROR_FORMAT,
                       "%s is damaged: %" PRIu64 " bytes follow its last tensor", file->path,
                       present - covered);
    return INGOT_OK;
}

static ingot_status read_entries(ig_safetensors *file) {
    file->entries = ig_allocate(json_object_size(file->header), sizeof(entry));
    if (!file->entries)
        return INGOT_ERROR_MEMORY;
    IG_EACH_MEMBER(member, file->header) {
        if (strcmp(member.key, "__metadata__") == 0)
            continue;
        entry *next = &file->entries[file->count++];
        next->tensor.name = member.key;
        ingot_status status = read_entry(member.value, next);
        if (status)
            return ig_fail_in(status, "%s is damaged: tensor \"%s\"", file->path, member.key);
    }
    IG_TRY(check_coverage(file));
    qsort(file->entries, file->count, sizeof(entry), compare_names);
    for (entry *e = file->entries; e < file->entries + file->count; e++)
        if (ig_dtype_named(IG_SAFETENSORS_NAME, e->type, &e->tensor.dtype) &&
            e->tensor.shape.rank <= INGOT_MAX_RANK)
            e->tensor.data = file->mapping.data + file->data_offset + e->begin;
    return INGOT_OK;
}

static ingot_status fail_other_format(const ig_safetensors *file) {
    const uint8_t *data = file->mapping.data;
    IG_TRY(ig_refuse_lfs_pointer(file->path, data, file->mapping.bytes));
    IG_TRY(ig_refuse_pickle(file->path, data, file->mapping.bytes));
    if (memcmp(data, "GGUF", 4) == 0)
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "%s is a GGUF file; use the safetensors model that it was made from",
                       file->path);
    return ig_fail(INGOT_ERROR_FORMAT, "%s is not a safetensors file", file->path);
}

static ingot_status read_header(ig_safetensors *file) {
    const uint8_t *data = file->mapping.data;
    if (file->mapping.bytes <= LENGTH_BYTES)
        return fail_cut_off(file, LENGTH_BYTES + 2);
    uint64_t length = 0;
    for (int i = 0; i < LENGTH_BYTES; i++)
        length |= (uint64_t)data[i] << (8 * i);
    if (length > UINT32_MAX || data[LENGTH_BYTES] != '{')
        return fail_other_format(file);
    if (length > MOST_HEADER_BYTES)
        return ig_fail(INGOT_ERROR_FORMAT, "%s is damaged: its header is past the limit of 100 MB",
                       file->path);
    file->data_offset = LENGTH_BYTES + (size_t)length;
    if (file->data_offset > file->mapping.bytes)
        return fail_cut_off(file, file->data_offset);
    ig_scan scan = {{(const char *)data + LENGTH_BYTES, (size_t)length}};
    ingot_status status = ig_scan_whole(&scan, IG_JSON_UNIQUE_KEYS, &file->header);
    if (scan.damaged)
        return ig_fail_in(status, "%s is damaged: byte %zu of its header", file->path, scan.at);
    if (status)
        return ig_fail_in(status, "the header of %s", file->path);
    return read_entries(file);
}

// Maps `path`, unless `given` has its bytes.
static ingot_status open_file(const char *path, ig_mapping given, ig_safetensors **file) {
    ig_safetensors *opened = ig_allocate(1, sizeof *opened);
    if (opened)
        *opened = (ig_safetensors){ig_format("%s", path), given, .mapped = !given.data};
    ingot_status status = opened && opened->path ? INGOT_OK : INGOT_ERROR_MEMORY;
    if (!status && opened->mapped)
        status = ig_file_map(path, &opened->mapping);
    if (!status)
        status = read_header(opened);
    if (status)
        ig_safetensors_close(opened);
    *file = status ? NULL : opened;
    return status;
}

ingot_status ig_safetensors_open(const char *path, ig_safetensors **file) {
    return open_file(path, (ig_mapping){0}, file);
}

ingot_status ig_safetensors_open_memory(const void *data, size_t bytes, ig_safetensors **file) {
    return open_file(IG_SAFETENSORS_IN_MEMORY, (ig_mapping){data, bytes}, file);
}

void ig_safetensors_close(ig_safetensors *file) {
    if (!file)
        return;
    free(file->entries);
    json_decref(file->header);
    if (file->mapped)
        ig_file_unmap(&file->mapping);
    free(file->path);
    free(file);
}

const ig_stored_tensor *ig_safetensors_at(const ig_safetensors *file, size_t index) {
    return index < file->count ? &file->entries[index].tensor : NULL;
}

static const entry *find_entry(const ig_safetensors *file, const char *name) {
    const entry key = {.tensor.name = name};
    return bsearch(&key, file->entries, file->count, sizeof(entry), compare_names);
}

const ig_stored_tensor *ig_safetensors_find(const ig_safetensors *file, const char *name) {
    const entry *found = find_entry(file, name);
    return found ? &found->tensor : NULL;
}

ingot_status ig_safetensors_get(const ig_safetensors *file, const char *name,
                                const ingot_shape *shape, const ig_stored_tensor **tensor) {
    *tensor = NULL;
    const entry *found = find_entry(file, name);
    if (!found)
        return ig_fail(INGOT_ERROR_FORMAT, "%s has no tensor \"%s\"", file->path, name);
    if (found->tensor.shape.rank > INGOT_MAX_RANK)
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "%s: tensor \"%s\" has more than %d axes",
                       file->path, name, INGOT_MAX_RANK);
    if (!found->tensor.data)
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "%s: tensor \"%s\" has the type %s; save it as F32, BF16, F16 or I32",
                       file->path, name, found->type);
    if (shape && !ig_shape_equal(*shape, found->tensor.shape))
        return ig_fail(INGOT_ERROR_FORMAT, "%s: tensor \"%s\" has the shape %s, but %s is needed",
                       file->path, name, ig_shape_text(found->tensor.shape).text,
                       ig_shape_text(*shape).text);
    *tensor = &found->tensor;
    return INGOT_OK;
}

ig_raw_tensor ig_safetensors_raw(const ig_safetensors *file, const char *name) {
    const entry *found = find_entry(file, name);
    if (!found)
        return (ig_raw_tensor){0};
    return (ig_raw_tensor){found->type, found->tensor.shape,
                           file->mapping.data + file->data_offset + found->begin,
                           found->end - found->begin};
}

const char *ig_safetensors_metadata(const ig_safetensors *file, const char *key) {
    return json_string_value(json_object_get(json_object_get(file->header, "__metadata__"), key));
}

void ig_safetensors_release(const ig_safetensors *file, const ig_stored_tensor *tensor) {
    const entry *found = find_entry(file, tensor->name);
    if (found && file->mapped)
        ig_mapping_release(&file->mapping, file->data_offset + found->begin,
                           found->end - found->begin);
}
