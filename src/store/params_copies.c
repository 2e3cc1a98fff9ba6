// Copying parameters on the device: from and to buffers, and between stores.
#include "store/replicas.h"

#include "base/dtype.h"
#include "base/sizes.h"
#include "device/buffer.h"
#include "device/kernel_args.h"

#include "store/params_copies.k"

#include <stdlib.h>

static ig_view view_of(const ingot_params *params, const ig_param *param, int slot) {
    return ig_resolve(ig_param_view(params, param, slot));
}

static ig_launch blend_launch(const ingot_params *params, ig_view y, ig_view copy16, ig_view x,
                              ig_view shares, float share) {
    ig_view result = y.buffer ? y : copy16;
    uint32_t count = (uint32_t)(result.bytes / ingot_dtype_size(result.dtype));
    ig_grid grid = {(uint32_t)ig_divide_up(count, BLEND_SPAN), BLEND_SPAN, count};
    ig_launch launch = IG_KERNEL(blend, grid, .x = x, .shares = shares, .y = y, .copy16 = copy16,
                                 .count = count, .dropped = params->dropped, .share = share);
    launch.label = "blend";
    return launch;
}

ig_launch ig_copy_launch(const ingot_params *params, ig_view to, ig_view copy16, ig_view from) {
    ig_launch launch = blend_launch(params, to, copy16, from, (ig_view){0}, 1);
    launch.kernel.overwrites = true;
    launch.label = "shard";
    return launch;
}

// A plain copy returns at once. One that converts or scales needs a kernel, and waits.
static ingot_status copy(const ingot_params *params, ig_view to, ig_view copy16, ig_view from,
                         float factor) {
    if (to.bytes == 0 || (to.dtype == from.dtype && !copy16.buffer && factor == 1))
        return ig_device_copy(params->device, to, from);
    ig_launch launch = blend_launch(params, to, copy16, from, (ig_view){0}, factor);
    return ig_device_run(params->device, &launch, 1);
}

ingot_status ig_params_refresh_copy16(ingot_params *params) {
    for (size_t i = 0; i < params->segments.count; i++) {
        ig_segment *segment = params->segments.items[i];
        ig_view values = ig_resolve(ig_segment_view(params, segment, INGOT_SLOT_VALUE));
        ig_view copy16 = ig_resolve(ig_segment_view(params, segment, IG_SLOT_COPY16));
        if (copy16.buffer)
            IG_TRY(copy(params, values, copy16, values, 1));
    }
    return INGOT_OK;
}

static ingot_status check_whole(const ingot_params *params, const ig_param *param,
                                ingot_slot slot) {
    if (param->segment ? ig_is_sharded_slot(param->segment, slot)
                       : ig_scatters_role(params, param->desc.role))
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "parameter \"%s\" is sharded, so it can be copied only through the host",
                       param->name);
    return INGOT_OK;
}

static ingot_status begin(ingot_params *params, const char *name, ingot_slot slot,
                          const ingot_buffer *buffer, const char *function, ig_param **param,
                          float *scale) {
    IG_TRY(ig_params_get(params, name, param));
    IG_TRY(check_whole(params, *param, slot));
    IG_TRY(ig_buffer_check_device(buffer, params->device, function));
    if (!ig_shape_equal(buffer->desc.shape, (*param)->desc.shape))
        return ig_fail(INGOT_ERROR_ARGUMENT, "%s: parameter \"%s\" is %s, but \"%s\" is %s",
                       function, name, ig_shape_text((*param)->desc.shape).text, buffer->desc.name,
                       ig_shape_text(buffer->desc.shape).text);
    return ig_params_open_slot(params, *param, slot, buffer->desc.dtype, (*param)->count, scale);
}

ingot_status ingot_params_write_from(ingot_params *params, const char *name, ingot_slot slot,
                                     const ingot_buffer *buffer) {
    ig_param *param;
    float scale;
    IG_TRY(begin(params, name, slot, buffer, "ingot_params_write_from", &param, &scale));
    bool value = slot == INGOT_SLOT_VALUE;
    IG_TRY(copy(params, view_of(params, param, slot),
                value ? view_of(params, param, IG_SLOT_COPY16) : (ig_view){0}, buffer->view,
                scale));
    param->has_value |= value;
    param->has_source |= slot == INGOT_SLOT_GRADIENT;
    return INGOT_OK;
}

ingot_status ingot_params_read_into(ingot_params *params, const char *name, ingot_slot slot,
                                    ingot_buffer *buffer) {
    ig_param *param;
    float scale;
    IG_TRY(begin(params, name, slot, buffer, "ingot_params_read_into", &param, &scale));
    if (slot == INGOT_SLOT_VALUE)
        IG_TRY(ig_params_initialize(params));
    return copy(params, buffer->view, (ig_view){0}, view_of(params, param, slot), 1 / scale);
}

// Gives NULL for a counter or a cache, which is not blended.
static ingot_status find_source(const ingot_params *to, const ingot_params *from,
                                const ig_param *param, ig_param **source) {
    *source = NULL;
    bool counter = !ig_is_floating(param->desc.dtype) && param->desc.role == INGOT_PARAM_STATE;
    if (counter || param->desc.transient)
        return INGOT_OK;
    ingot_status status = ig_params_get(from, param->name, source);
    if (status != INGOT_OK)
        return ig_fail_in(status, "`from`");
    IG_TRY(check_whole(to, param, INGOT_SLOT_VALUE));
    IG_TRY(check_whole(from, *source, INGOT_SLOT_VALUE));
    const ingot_param_desc *own = &param->desc;
    const ingot_param_desc *other = &(*source)->desc;
    if (!ig_shape_equal(own->shape, other->shape) || !ig_is_floating(own->dtype) ||
        !ig_is_floating(other->dtype))
        return ig_fail(
            INGOT_ERROR_ARGUMENT,
            "\"%s\" is %s %s in one store and %s %s in the other; they must be floating, "
            "and of one shape",
            param->name, ingot_dtype_name(own->dtype), ig_shape_text(own->shape).text,
            ingot_dtype_name(other->dtype), ig_shape_text(other->shape).text);
    return INGOT_OK;
}

static ig_view shares_of(const ingot_params *params) {
    return (ig_view){params->blend.shares, 0, 2 * sizeof(float), INGOT_F32};
}

static ingot_status record_blend(ingot_params *to, ingot_params *from, ig_launches *launches) {
    ig_param *source;
    for (size_t i = 0; i < to->params.count; i++)
        IG_TRY(find_source(to, from, to->params.items[i], &source));
    IG_TRY(ig_params_initialize(to));
    IG_TRY(ig_params_initialize(from));
    if (!to->blend.shares)
        IG_TRY(ig_buffer_new(to->device, shares_of(to).bytes, &to->blend.shares));
    for (size_t i = 0; i < to->params.count; i++) {
        const ig_param *param = to->params.items[i];
        IG_TRY(find_source(to, from, param, &source));
        if (source && param->count > 0)
            IG_TRY(IG_PUSH(launches, blend_launch(to, view_of(to, param, INGOT_SLOT_VALUE),
                                                  view_of(to, param, IG_SLOT_COPY16),
                                                  view_of(from, source, INGOT_SLOT_VALUE),
                                                  shares_of(to), 0)));
    }
    if (launches->count == 0)
        return ig_fail(INGOT_ERROR_ARGUMENT, "`to` has no weights; build its model first");
    ig_program_free(to->device, to->blend.program);
    to->pinned = from->pinned = true;
    to->blend.source = from->serial;
    to->blend.params = to->params.count;
    return ig_program_new(to->device, launches->items, launches->count, &to->blend.program);
}

ingot_status ingot_params_blend(ingot_params *to, ingot_params *from, float share) {
    const char *function = "ingot_params_blend";
    if (!to || !from || to == from || to->device != from->device)
        return ig_fail(INGOT_ERROR_ARGUMENT, "%s needs two different stores, on one device",
                       function);
    if (!(share >= 0 && share <= 1))
        return ig_fail(INGOT_ERROR_ARGUMENT, "%s: the share is %g; it must be from 0 to 1",
                       function, share);
    if (!to->blend.program || to->blend.source != from->serial ||
        to->blend.params != to->params.count) {
        ig_launches launches = {0};
        ingot_status status = record_blend(to, from, &launches);
        free(launches.items);
        if (status != INGOT_OK)
            return ig_fail_in(status, "%s", function);
    }
    IG_TRY(ig_device_write(to->device, shares_of(to), (float[]){share, 1 - share}));
    return ig_program_submit(to->device, to->blend.program);
}
