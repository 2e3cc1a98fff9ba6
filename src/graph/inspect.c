// Reading what a debug plan keeps.
#include "graph/plan.h"

#include "base/dtype.h"
#include "base/sizes.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

bool ig_names_slot(const char *full, const char *name, ingot_slot slot) {
    size_t length = strlen(name);
    return slot <= INGOT_SLOT_GRADIENT && strncmp(full, name, length) == 0 &&
           strcmp(full + length, slot == INGOT_SLOT_GRADIENT ? IG_GRADIENT_SUFFIX : "") == 0;
}

static const ig_port *find_kept(const ingot_plan *plan, const char *name, ingot_slot slot) {
    for (size_t i = 0; i < plan->ports.count; i++) {
        const ig_port *port = &plan->ports.items[i];
        if (port->id == IG_KEPT_BY_NAME && ig_names_slot(port->name, name, slot))
            return port;
    }
    return NULL;
}

static ingot_status read_floats(const ingot_plan *plan, const ig_port *port, float *data) {
    size_t count = (size_t)ingot_shape_count(port->type.shape);
    void *held = ig_allocate(count, ingot_dtype_size(port->type.dtype));
    if (!held)
        return INGOT_ERROR_MEMORY;
    ingot_status status = ig_device_read(plan->params->device, port->view, held);
    if (status == INGOT_OK && ig_is_floating(port->type.dtype))
        ig_convert(data, INGOT_F32, held, port->type.dtype, count);
    for (size_t i = 0; status == INGOT_OK && port->type.dtype == INGOT_I32 && i < count; i++)
        data[i] = (float)((const int32_t *)held)[i];
    free(held);
    return status;
}

ingot_status ingot_inspect(ingot_plan *plan, const char *name, ingot_slot slot, float *data,
                           size_t count) {
    IG_TRY(ig_plan_check(plan, "ingot_inspect"));
    if (!plan->debug || !name || (!data && count > 0))
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "ingot_inspect needs a plan compiled with `debug`, a name and `data`");
    const ig_port *port = find_kept(plan, name, slot);
    if (!port && find_kept(plan, name, INGOT_SLOT_VALUE))
        return ig_fail(INGOT_ERROR_NOT_FOUND,
                       "ingot_inspect: the plan has only the value of \"%s\"; a tensor has a "
                       "gradient if it lies between a trained parameter and `minimize`",
                       name);
    if (!port)
        return ig_fail(INGOT_ERROR_NOT_FOUND,
                       "ingot_inspect: the plan computes no tensor \"%s\"; ingot_named gives "
                       "names, and ingot_params_read reads parameters",
                       name);
    if ((size_t)ingot_shape_count(port->type.shape) != count)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "ingot_inspect: \"%s\" is %s, which is %" PRId64 " elements, not %zu", name,
                       ig_shape_text(port->type.shape).text, ingot_shape_count(port->type.shape),
                       count);
    IG_TRY(read_floats(plan, port, data));
    float scale = 1;
    if (slot == INGOT_SLOT_GRADIENT && plan->pass_scale.buffer)
        IG_TRY(ig_device_read(plan->params->device, plan->pass_scale, &scale));
    for (size_t i = 0; i < count; i++)
        data[i] /= scale;
    return INGOT_OK;
}
