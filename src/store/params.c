// Declaring parameters, laying them out and allocating their arrays.
#include "store/scattered.h"

#include "base/dtype.h"
#include "base/random.h"
#include "base/sizes.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static ig_param *find(const ingot_params *params, const char *name) {
    if (!params || !name)
        return NULL;
    uint64_t hash = ig_hash(params->seed, name, strlen(name));
    for (size_t i = 0; i < params->params.count; i++) {
        ig_param *param = params->params.items[i];
        if (param->hash == hash && strcmp(param->name, name) == 0)
            return param;
    }
    return NULL;
}

ingot_status ig_params_get(const ingot_params *params, const char *name, ig_param **param) {
    if (!params || !name)
        return ig_fail(INGOT_ERROR_ARGUMENT, "the store or the parameter's name is NULL");
    *param = find(params, name);
    if (!*param)
        return ig_fail(INGOT_ERROR_NOT_FOUND,
                       "the store has no parameter \"%s\"; declare it or build its layer first",
                       name);
    return INGOT_OK;
}

const char *ingot_params_name(const ingot_params *params, size_t index) {
    return params && index < params->params.count ? params->params.items[index]->name : NULL;
}

const ingot_param_desc *ingot_params_find(const ingot_params *params, const char *name) {
    const ig_param *param = find(params, name);
    return param ? &param->desc : NULL;
}

static ingot_status check_desc(const ingot_param_desc *desc) {
    IG_TRY(IG_CHECK_RESERVED(ingot_param_desc, desc));
    int64_t count = ingot_shape_count(desc->shape);
    if (count < 0)
        return ig_fail(INGOT_ERROR_ARGUMENT, "%s is not a shape", ig_shape_text(desc->shape).text);
    if (count > IG_MAX_ELEMENTS - IG_PARAM_ALIGNMENT)
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "%s has 2^31 elements or more; split it",
                       ig_shape_text(desc->shape).text);
    if (!ingot_dtype_size(desc->dtype) || (unsigned)desc->role > INGOT_PARAM_STATE ||
        (unsigned)desc->init > INGOT_INIT_UNIFORM || !isfinite(desc->scale))
        return ig_fail(INGOT_ERROR_ARGUMENT, "its dtype, role, init or scale is out of range");
    if (desc->role == INGOT_PARAM_TRAINED && desc->dtype != INGOT_F32)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "a trained parameter is f32, not %s; the store's precision sets the type "
                       "that products compute in",
                       ingot_dtype_name(desc->dtype));
    if (desc->transient && desc->role != INGOT_PARAM_STATE)
        return ig_fail(INGOT_ERROR_ARGUMENT, "only state can be transient");
    if (!ig_is_floating(desc->dtype) && desc->init != INGOT_INIT_CONSTANT)
        return ig_fail(INGOT_ERROR_ARGUMENT, "an i32 parameter can only start as a constant");
    return INGOT_OK;
}

ingot_status ingot_params_declare(ingot_params *params, const char *name,
                                  const ingot_param_desc *desc) {
    if (!params || !name || !*name || !desc)
        return ig_fail(INGOT_ERROR_ARGUMENT, "a parameter needs a store, a name and a desc");
    ingot_status status = check_desc(desc);
    if (status != INGOT_OK)
        return ig_fail_in(status, "parameter \"%s\"", name);
    const ig_param *known = find(params, name);
    if (known && !ig_shape_equal(known->desc.shape, desc->shape))
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "parameter \"%s\" is %s, not %s; give each layer a name of its own", name,
                       ig_shape_text(known->desc.shape).text, ig_shape_text(desc->shape).text);
    if (known)
        return INGOT_OK;

    IG_TRY(IG_RESERVE(&params->params, 1));
    ig_param *param = ig_allocate(1, sizeof *param);
    char *copy = ig_format("%s", name);
    if (!param || !copy) {
        free(param);
        free(copy);
        return INGOT_ERROR_MEMORY;
    }
    *param = (ig_param){copy, params->params.count, ig_hash(params->seed, name, strlen(name)),
                        *desc, (uint64_t)ingot_shape_count(desc->shape)};
    params->params.items[params->params.count++] = param;
    return INGOT_OK;
}

size_t ig_layer_length(const ig_param *param) {
    const char *dot = strrchr(param->name, '.');
    return dot ? (size_t)(dot - param->name) : strlen(param->name);
}

ingot_status ig_params_check_names(const ingot_params *params, const char *names) {
    if (!params || !names)
        return ig_fail(INGOT_ERROR_ARGUMENT, "the store or the parameters' name is NULL");
    for (size_t i = 0; i < params->params.count; i++) {
        const ig_param *param = params->params.items[i];
        if (param->desc.role == INGOT_PARAM_TRAINED && ig_param_is_named(param, names))
            return INGOT_OK;
    }
    return ig_fail(INGOT_ERROR_NOT_FOUND, "the store has no trained parameter or layer \"%s\"",
                   names);
}

ingot_status ingot_params_freeze(ingot_params *params, const char *names, bool frozen) {
    IG_TRY(ig_params_check_names(params, names));
    for (size_t i = 0; i < params->params.count; i++)
        if (ig_param_is_named(params->params.items[i], names))
            params->params.items[i]->frozen = frozen;
    params->changes++;
    ig_params_review(params);
    return INGOT_OK;
}

bool ingot_params_is_frozen(const ingot_params *params, const char *name) {
    const ig_param *param = find(params, name);
    return param && param->frozen;
}

void ig_params_join(ig_param *first, ig_param *second) {
    bool alike = first->desc.role == second->desc.role && first->desc.dtype == second->desc.dtype;
    bool loose = !first->segment && !second->segment && !first->after && !second->before &&
                 !second->after && first != second;
    if (alike && loose && first->desc.role != INGOT_PARAM_STATE) {
        first->after = second;
        second->before = first;
    }
}

static bool has_copy16(const ingot_params *params, ingot_param_role role, ingot_dtype dtype) {
    return params->compute != INGOT_F32 && dtype == INGOT_F32 && role != INGOT_PARAM_STATE;
}

bool ig_param_has_copy16(const ingot_params *params, const ig_param *param) {
    return has_copy16(params, param->desc.role, param->desc.dtype);
}

static uint64_t segment_capacity(const ingot_params *params, ingot_dtype dtype) {
    uint64_t most = ig_device_max_buffer_bytes(params->device) / ingot_dtype_size(dtype);
    return IG_MIN(most, (uint64_t)IG_MAX_ELEMENTS) / IG_PARAM_ALIGNMENT * IG_PARAM_ALIGNMENT;
}

// The elements of `head` and those joined after it, parting them where they outgrow a segment or
// would share a block of the optimizer's state.
static uint64_t run_length(const ingot_params *params, ig_param *head, uint64_t capacity) {
    uint64_t count = head->count;
    for (ig_param *last = head; last->after; last = last->after) {
        if (count + last->after->count > capacity || count % IG_MAX(params->join_multiple, 1U)) {
            last->after->before = NULL;
            last->after = NULL;
            break;
        }
        count += last->after->count;
    }
    return ig_round_up(count, IG_PARAM_ALIGNMENT);
}

static bool is_frozen_run(const ig_param *head) {
    while (head && head->frozen)
        head = head->after;
    return !head;
}

// A segment from `oldest` on with room for `count` more elements like those of `param`'s run.
static ingot_status find_room(ingot_params *params, size_t oldest, const ig_param *param,
                              uint64_t count, ig_segment **found) {
    bool table = param->table && param->desc.role == INGOT_PARAM_FROZEN;
    for (size_t i = params->segments.count; i > oldest; i--) {
        *found = params->segments.items[i - 1];
        if ((*found)->role != param->desc.role || (*found)->dtype != param->desc.dtype ||
            (*found)->tables != table || (*found)->dormant != is_frozen_run(param))
            continue;
        if ((*found)->count + count <= segment_capacity(params, param->desc.dtype))
            return INGOT_OK;
        break;
    }
    IG_TRY(IG_RESERVE(&params->segments, 1));
    *found = ig_allocate(1, sizeof **found);
    if (!*found)
        return INGOT_ERROR_MEMORY;
    **found = (ig_segment){param->desc.role, param->desc.dtype, (int)params->segments.count,
                           .dormant = is_frozen_run(param), .tables = table};
    (*found)->sharded = (*found)->scattered = ig_scatters_role(params, param->desc.role);
    params->segments.items[params->segments.count++] = *found;
    return INGOT_OK;
}

static ingot_dtype slot_dtype(const ingot_params *params, const ig_segment *segment, int slot) {
    return slot == INGOT_SLOT_VALUE ? segment->dtype : params->slots[slot].dtype;
}

// A program may keep two f32 slots of state in the store, even if no optimizer declares them.
int ig_params_state_end(const ingot_params *params) {
    return IG_SLOT_STATE + IG_MAX(params->state_slots, 2);
}

bool ig_slot_shape(const ig_slot *slot, const ingot_param_desc *param, ingot_shape *shape) {
    uint64_t count = (uint64_t)ingot_shape_count(param->shape);
    *shape = slot->block ? INGOT_SHAPE((int64_t)ig_divide_up(count, slot->block)) : param->shape;
    return !slot->applies || slot->applies(param);
}

// Parameters that lack the slot are left out in whole units of alignment, so that the others stay
// aligned.
uint64_t ig_index_in_slot(const ingot_params *params, const ig_segment *segment, int slot,
                          uint64_t index) {
    const ig_slot *kind = &params->slots[slot];
    uint64_t length = index;
    for (size_t i = 0; kind->applies && !segment->sharded && i < params->params.count; i++) {
        const ig_param *param = params->params.items[i];
        if (param->segment == segment && param->first < index && !kind->applies(&param->desc))
            length -= param->count / IG_PARAM_ALIGNMENT * IG_PARAM_ALIGNMENT;
    }
    return kind->block ? ig_divide_up(length, kind->block) : length;
}

bool ig_is_sharded_slot(const ig_segment *segment, int slot) {
    bool weights = slot == INGOT_SLOT_VALUE || slot == IG_SLOT_MASTERS;
    return segment->scattered ||
           (weights ? segment->split
                    : segment->sharded && slot >= IG_SLOT_STATE && slot < IG_SLOT_COPY16);
}

static bool has_slot(const ingot_params *params, const ig_segment *segment, int slot) {
    if (slot == IG_SLOT_COPY16)
        return has_copy16(params, segment->role, segment->dtype) && !segment->scattered;
    if (slot == IG_SLOT_MASTERS)
        return segment->split;
    return slot == INGOT_SLOT_VALUE || (segment->role == INGOT_PARAM_TRAINED && !segment->dormant &&
                                        slot < ig_params_state_end(params));
}

void ig_segment_size(const ingot_params *params, ig_segment *segment) {
    for (int slot = 0; slot < IG_SLOT_COUNT; slot++) {
        uint64_t count = !ig_is_sharded_slot(segment, slot)           ? segment->count
                         : slot == INGOT_SLOT_VALUE && segment->split ? segment->copies_count
                                                                      : segment->shard_count;
        count =
            has_slot(params, segment, slot) ? ig_index_in_slot(params, segment, slot, count) : 0;
        segment->arrays[slot].stand_in.bytes =
            ig_round_up(count * ingot_dtype_size(slot_dtype(params, segment, slot)), IG_ALIGNMENT);
    }
    ig_segment_reside(params, segment);
}

static bool may_sleep(const ingot_params *params, const ig_segment *segment) {
    bool idle = !ig_is_replicated(params) && !params->stays_awake &&
                !segment->arrays[INGOT_SLOT_GRADIENT].buffer;
    for (size_t i = 0; idle && i < params->params.count; i++)
        idle = params->params.items[i]->segment != segment || params->params.items[i]->frozen;
    return idle;
}

void ig_params_review(ingot_params *params) {
    for (size_t i = 0; i < params->segments.count; i++) {
        ig_segment *segment = params->segments.items[i];
        segment->dormant = may_sleep(params, segment);
        ig_segment_size(params, segment);
    }
}

void ig_params_declare_state(ingot_params *params, const ig_slot *slots, int count) {
    params->state_slots = count;
    for (int slot = IG_SLOT_STATE, i = 0; slot < IG_SLOT_COPY16; slot++, i++) {
        // The name stays, since a plan that outlives the optimizer still finds blocks by it.
        ig_slot plain = {params->slots[slot].name ? params->slots[slot].name : "state"};
        ig_slot kind = params->slots[slot] = i < count ? slots[i] : plain;
        bool reshaped = kind.dtype != INGOT_F32 || kind.block || kind.applies;
        for (size_t at = 0; (count == 0 || reshaped) && at < params->segments.count; at++)
            ig_params_free_block(params, &params->segments.items[at]->arrays[slot]);
    }
    ig_params_review(params);
}

static ingot_status place_run(ingot_params *params, size_t oldest, ig_param *head) {
    uint64_t capacity = segment_capacity(params, head->desc.dtype);
    uint64_t count = IG_MAX(run_length(params, head, capacity), (uint64_t)IG_PARAM_ALIGNMENT);
    if (count > capacity)
        return ig_fail(INGOT_ERROR_MEMORY,
                       "parameter \"%s\" takes %s, but %s holds at most %s in "
                       "one buffer; use another device",
                       head->name, ig_bytes_text(count * ingot_dtype_size(head->desc.dtype)).text,
                       ingot_device_get_info(params->device)->name,
                       ig_bytes_text(ig_device_max_buffer_bytes(params->device)).text);
    ig_segment *segment;
    IG_TRY(find_room(params, oldest, head, count, &segment));
    uint64_t next = segment->count;
    for (ig_param *param = head; param; param = param->after) {
        param->segment = segment;
        param->first = next;
        next += param->count;
    }
    segment->count += count;
    ig_segment_size(params, segment);
    return INGOT_OK;
}

ingot_status ig_params_lay_out(ingot_params *params) {
    size_t oldest = params->segments.count;
    for (size_t i = 0; i < params->params.count; i++) {
        const ig_param *param = params->params.items[i];
        while (!param->segment) {
            ig_param *head = params->params.items[i];
            while (head->before)
                head = head->before;
            IG_TRY(place_run(params, oldest, head));
        }
    }
    if (params->segments.count > oldest)
        ig_params_review(params);
    return ig_scatters(params) ? ig_scatter_new_runs(params) : INGOT_OK;
}

void ig_params_free_block(ingot_params *params, ig_block *block) {
    ig_buffer_free(params->device, block->buffer);
    block->buffer = NULL;
}

ingot_status ig_params_allocate_block(ingot_params *params, ig_block *block, const char *label) {
    if (block->buffer || block->stand_in.bytes == 0)
        return INGOT_OK;
    IG_TRY((block->on_host ? ig_host_buffer_new
                           : ig_buffer_new)(params->device, block->stand_in.bytes, &block->buffer));
    ig_buffer_label(params->device, block->buffer, label);
    return INGOT_OK;
}

ingot_status ig_params_allocate(ingot_params *params, ingot_slot slot) {
    IG_TRY(ig_params_lay_out(params));
    int last = (int)slot < IG_SLOT_STATE
                   ? (int)slot
                   : IG_MAX((int)slot, INGOT_SLOT_GRADIENT + params->state_slots);
    for (size_t i = 0; i < params->segments.count; i++)
        for (int each = 0; each < IG_SLOT_COUNT; each++)
            if (each <= last || each == IG_SLOT_COPY16)
                IG_TRY(ig_params_allocate_block(params, &params->segments.items[i]->arrays[each],
                                                params->slots[each].name));
    ig_view scale = ig_params_loss_scale(params);
    if (slot == INGOT_SLOT_VALUE || !scale.buffer || params->loss_scale.buffer)
        return INGOT_OK;
    IG_TRY(ig_params_allocate_block(params, &params->loss_scale, "loss scale"));
    return ig_device_write(params->device, ig_resolve(scale), &(float){1});
}

ig_view ig_segment_view(const ingot_params *params, ig_segment *segment, int slot) {
    ig_block *array = &segment->arrays[slot];
    if (array->stand_in.bytes == 0)
        return (ig_view){0};
    ingot_dtype dtype = slot_dtype(params, segment, slot);
    return ig_block_view(array, dtype, 0, array->stand_in.bytes / ingot_dtype_size(dtype));
}

ig_view ig_slot_view(const ingot_params *params, ig_segment *segment, int slot, uint64_t first,
                     uint64_t count) {
    uint64_t start = ig_index_in_slot(params, segment, slot, first);
    return ig_subview(ig_segment_view(params, segment, slot), start,
                      ig_index_in_slot(params, segment, slot, first + count) - start);
}

ig_view ig_param_view(const ingot_params *params, const ig_param *param, int slot) {
    bool sharded = ig_is_sharded_slot(param->segment, slot);
    bool copied = slot == INGOT_SLOT_VALUE && param->segment->split && param->read_whole;
    if ((sharded && !copied) ||
        !ig_slot_shape(&params->slots[slot], &param->desc, &(ingot_shape){0}))
        return (ig_view){0};
    return ig_slot_view(params, param->segment, slot, sharded ? param->copy_first : param->first,
                        param->count);
}

ig_view ig_params_loss_scale(ingot_params *params) {
    return params->compute == INGOT_F16 ? ig_block_view(&params->loss_scale, INGOT_F32, 0, 1)
                                        : (ig_view){0};
}

ingot_status ig_params_read_loss_scale(ingot_params *params, float *scale) {
    *scale = 1;
    if (!params->loss_scale.buffer)
        return INGOT_OK;
    return ig_device_read(params->device, ig_resolve(ig_params_loss_scale(params)), scale);
}
