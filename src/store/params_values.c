// What parameters hold: initial values, and copies from and to the host.
#include "store/params.h"

#include "base/dtype.h"
#include "base/sizes.h"
#include "device/kernel_args.h"
#include "store/dither.h"
#include "store/scattered.h"

#include "store/params_values.k"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static ingot_status add_fill(ig_launches *launches, ig_view value, ig_view copy16,
                             const ingot_param_desc *desc, uint64_t key, uint64_t first) {
    enum { SPAN = 4096 };
    uint32_t count = (uint32_t)(value.bytes / ingot_dtype_size(value.dtype));
    ig_grid grid = {.groups = (uint32_t)ig_divide_up(count + first % 4, SPAN), .span = SPAN};
    return IG_PUSH(launches,
                   IG_KERNEL(initialize, grid, .value = ig_resolve(value),
                             .copy16 = ig_resolve(copy16), .first = (uint32_t)first, .count = count,
                             .span = SPAN, .init = desc->init, .integer = value.dtype == INGOT_I32,
                             .key_low = (uint32_t)key, .key_high = (uint32_t)(key >> 32),
                             .scale = desc->scale));
}

// Takes the launches over, and runs them if `status` is good.
static ingot_status run(ingot_params *params, ig_launches *launches, ingot_status status) {
    if (status == INGOT_OK && launches->count > 0)
        status = ig_device_run(params->device, launches->items, launches->count);
    free(launches->items);
    return status;
}

static ingot_status add_first_values(const ingot_params *params, const ig_param *param,
                                     ig_launches *launches) {
    if (!param->run)
        return add_fill(launches, ig_param_view(params, param, INGOT_SLOT_VALUE),
                        ig_param_view(params, param, IG_SLOT_COPY16), &param->desc, param->hash, 0);
    for (size_t i = param->run->first_bucket; i < param->run->end_bucket; i++) {
        ig_range own = ig_overlap(ig_own_shard(params->replicas, i), param, 0, param->count);
        if (own.count > 0)
            IG_TRY(add_fill(launches, ig_range_view(params, own, INGOT_SLOT_VALUE), (ig_view){0},
                            &param->desc, param->hash, own.first - param->first));
    }
    return INGOT_OK;
}

static ingot_status initialize(ingot_params *params, ig_param *const *list, size_t count) {
    ig_launches launches = {0};
    ingot_status status = INGOT_OK;
    for (size_t i = 0; i < count && status == INGOT_OK; i++) {
        const ig_param *param = list[i];
        if (!param->has_value && param->desc.scale != 0 && param->count > 0)
            status = add_first_values(params, param, &launches);
    }
    IG_TRY(run(params, &launches, status));
    for (size_t i = 0; i < count; i++)
        list[i]->has_value = true;
    return INGOT_OK;
}

ingot_status ig_params_initialize(ingot_params *params) {
    IG_TRY(ig_params_allocate(params, INGOT_SLOT_VALUE));
    return initialize(params, params->params.items, params->params.count);
}

ingot_status ingot_params_clear_gradients(ingot_params *params) {
    if (!params)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_params_clear_gradients: the store is NULL");
    ig_launches launches = {0};
    ingot_status status = INGOT_OK;
    for (size_t i = 0; i < params->segments.count && status == INGOT_OK; i++) {
        ig_segment *segment = params->segments.items[i];
        if (segment->arrays[INGOT_SLOT_GRADIENT].buffer)
            status = add_fill(&launches, ig_segment_view(params, segment, INGOT_SLOT_GRADIENT),
                              (ig_view){0}, &(ingot_param_desc){0}, 0, 0);
    }
    IG_TRY(run(params, &launches, status));
    params->stale_gradients = false;
    return INGOT_OK;
}

ingot_status ig_params_settle_gradients(ingot_params *params) {
    return params->stale_gradients ? ingot_params_clear_gradients(params) : INGOT_OK;
}

static ingot_status check_slot(ingot_params *params, const ig_param *param, ingot_slot slot,
                               ingot_dtype dtype, uint64_t count) {
    const ingot_param_desc *desc = &param->desc;
    ingot_shape shape;
    if ((unsigned)slot >= (unsigned)ig_params_state_end(params) ||
        !ig_slot_shape(&params->slots[slot], desc, &shape))
        return ig_fail(INGOT_ERROR_ARGUMENT, "parameter \"%s\": no such slot", param->name);
    if (count != (uint64_t)ingot_shape_count(shape))
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "parameter \"%s\" is %s, which is %" PRId64 " elements, not %" PRIu64,
                       param->name, ig_shape_text(shape).text, ingot_shape_count(shape), count);
    if (slot != INGOT_SLOT_VALUE && desc->role != INGOT_PARAM_TRAINED)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "parameter \"%s\" is not trained, so it has no gradient or optimizer state",
                       param->name);
    ingot_dtype own = slot == INGOT_SLOT_VALUE ? desc->dtype : params->slots[slot].dtype;
    if (dtype != own && !(ig_is_floating(dtype) && ig_is_floating(own)))
        return ig_fail(INGOT_ERROR_ARGUMENT, "parameter \"%s\" is %s, which does not convert to %s",
                       param->name, ingot_dtype_name(own), ingot_dtype_name(dtype));
    return ig_params_lay_out(params);
}

static bool is_dormant(const ig_param *param, ingot_slot slot) {
    return slot != INGOT_SLOT_VALUE && param->segment->dormant;
}

ingot_status ig_params_open_slot(ingot_params *params, const ig_param *param, ingot_slot slot,
                                 ingot_dtype dtype, uint64_t count, float *scale) {
    *scale = 1;
    IG_TRY(check_slot(params, param, slot, dtype, count));
    if (is_dormant(param, slot)) {
        param->segment->dormant = false;
        ig_segment_size(params, param->segment);
    }
    IG_TRY(ig_params_allocate(params, slot));
    if (slot != INGOT_SLOT_GRADIENT)
        return INGOT_OK;
    IG_TRY(ig_params_settle_gradients(params));
    return ig_params_read_loss_scale(params, scale);
}

static ingot_status find_param(const ingot_params *params, const char *name, const void *data,
                               size_t count, ig_param **param) {
    IG_TRY(ig_params_get(params, name, param));
    return data || count == 0 ? INGOT_OK
                              : ig_fail(INGOT_ERROR_ARGUMENT, "parameter \"%s\": no data", name);
}

static ingot_status write_copy16(ingot_params *params, const ig_param *param, ingot_dtype dtype,
                                 const void *data) {
    ig_view copy = ig_param_view(params, param, IG_SLOT_COPY16);
    if (!copy.buffer || !params->dropped || dtype == params->compute)
        return ig_view_write(params->device, copy, dtype, data, 1);
    float *values = ig_allocate(param->count, sizeof *values);
    if (!values)
        return INGOT_ERROR_MEMORY;
    ig_convert(values, INGOT_F32, data, dtype, param->count);
    for (size_t i = 0; i < param->count; i++) {
        uint32_t bits;
        memcpy(&bits, &values[i], sizeof bits);
        bits = fabsf(values[i]) < DITHER_LIMIT ? DITHER_BITS(bits, params->dropped) : bits;
        memcpy(&values[i], &bits, sizeof bits);
    }
    ingot_status status = ig_view_write(params->device, copy, INGOT_F32, values, 1);
    free(values);
    return status;
}

static bool is_snapshot(const ig_param *param, ingot_slot slot, ingot_dtype dtype, size_t count) {
    return (int)slot == IG_SLOT_SNAPSHOT && param->segment && param->segment->snapshot &&
           dtype == INGOT_F32 && count == param->count;
}

static bool is_zeros(const char *bytes, size_t count) {
    return count == 0 || (!bytes[0] && !memcmp(bytes, bytes + 1, count - 1));
}

ingot_status ingot_params_write(ingot_params *params, const char *name, ingot_slot slot,
                                ingot_dtype dtype, const void *data, size_t count) {
    ig_param *param;
    float scale;
    IG_TRY(find_param(params, name, data, count, &param));
    if (is_snapshot(param, slot, dtype, count))
        return ig_shards_write(params, param, slot, dtype, data, 1);
    IG_TRY(check_slot(params, param, slot, dtype, count));
    param->has_source |= slot == INGOT_SLOT_GRADIENT;
    if (is_dormant(param, slot) && is_zeros(data, count * ingot_dtype_size(dtype)))
        return INGOT_OK;
    IG_TRY(ig_params_open_slot(params, param, slot, dtype, count, &scale));
    IG_TRY(ig_view_write(params->device, ig_param_view(params, param, slot), dtype, data, scale));
    if (ig_is_sharded_slot(param->segment, slot))
        IG_TRY(ig_shards_write(params, param, slot, dtype, data, scale));
    if (slot != INGOT_SLOT_VALUE)
        return INGOT_OK;
    param->has_value = true;
    return write_copy16(params, param, dtype, data);
}

ingot_status ingot_params_read(ingot_params *params, const char *name, ingot_slot slot,
                               ingot_dtype dtype, void *data, size_t count) {
    ig_param *param;
    float scale;
    IG_TRY(find_param(params, name, data, count, &param));
    if (is_snapshot(param, slot, dtype, count))
        return ig_shards_read(params, param, slot, dtype, data, 1);
    IG_TRY(check_slot(params, param, slot, dtype, count));
    if (is_dormant(param, slot) && count > 0) {
        memset(data, 0, count * ingot_dtype_size(dtype));
        return INGOT_OK;
    }
    IG_TRY(ig_params_open_slot(params, param, slot, dtype, count, &scale));
    if (slot == INGOT_SLOT_VALUE)
        IG_TRY(initialize(params, &param, 1));
    ig_view from = ig_param_view(params, param, slot);
    return !from.buffer && ig_is_sharded_slot(param->segment, slot)
               ? ig_shards_read(params, param, slot, dtype, data, scale)
               : ig_view_read(params->device, from, dtype, data, scale);
}
