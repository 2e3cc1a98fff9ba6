// Using a plan: its inputs, its pass and its outputs.
#include "graph/plan.h"

#include "base/sizes.h"
#include "device/buffer.h"

#include <stdlib.h>

void ig_plan_free(ingot_plan *plan) {
    ingot_device *device = plan->params->device;
    ig_program_free(device, plan->program);
    ig_program_free(device, plan->first_program);
    ig_pieces_free(device, &plan->pieces);
    ig_pieces_free(device, &plan->first_pieces);
    ig_arena_free(&plan->scratch, device);
    ig_arena_free(&plan->kept, device);
    ig_arena_free(&plan->parked, device);
    plan->params->plans -= plan->recorded;
    ig_buffers_free(&plan->buffers);
    ig_report_free(plan);
    ig_faults_free(&plan->faults);
    for (size_t i = 0; i < plan->ports.count; i++)
        free(plan->ports.items[i].name);
    free(plan->ports.items);
    free(plan->checks.items);
    ingot_params_free(plan->params);
    free(plan);
}

ingot_status ig_plan_check(const ingot_plan *plan, const char *function) {
    if (!plan)
        return ig_fail(INGOT_ERROR_ARGUMENT, "%s: the plan is NULL", function);
    if (!plan->program)
        return ig_fail(INGOT_ERROR_ARGUMENT, "%s: the plan is a dry run, and has no memory",
                       function);
    return INGOT_OK;
}

static ingot_status find_port(const ingot_plan *plan, ingot_tensor x, bool input,
                              const char *function, const ig_port **found) {
    IG_TRY(ig_plan_check(plan, function));
    if (!ig_present(x) || x.serial != plan->serial || x.id < 0)
        return ig_fail(INGOT_ERROR_ARGUMENT, "%s: the tensor is not of this plan's graph",
                       function);
    for (size_t i = 0; i < plan->ports.count; i++) {
        *found = &plan->ports.items[i];
        if ((*found)->id != x.id || (*found)->input != input)
            continue;
        if (!input && !plan->has_run)
            return ig_fail(INGOT_ERROR_ARGUMENT, "%s: %s has no value yet; call ingot_submit first",
                           function, (*found)->name);
        return INGOT_OK;
    }
    return ig_fail(INGOT_ERROR_ARGUMENT, "%s: the tensor is not %s", function,
                   input ? "an input of this plan; only ingot_input makes those"
                         : "an output of this plan; list it in `outputs` when compiling");
}

static ingot_status find_host_port(const ingot_plan *plan, ingot_tensor x, bool input,
                                   const void *data, size_t bytes, const ig_port **found) {
    const char *function = input ? "ingot_write" : "ingot_read";
    IG_TRY(find_port(plan, x, input, function, found));
    ig_type type = (*found)->type;
    size_t size = (size_t)ingot_shape_count(type.shape) * ingot_dtype_size(type.dtype);
    if (bytes != size)
        return ig_fail(INGOT_ERROR_ARGUMENT, "%s: %s is %s %s, which is %zu bytes, not %zu%s",
                       function, (*found)->name, ingot_dtype_name(type.dtype),
                       ig_shape_text(type.shape).text, size, bytes,
                       !input && bytes == 2 * size && ingot_dtype_size(type.dtype) == 2
                           ? "; for floats, make ingot_cast of it the output"
                           : "");
    if (!data && bytes > 0)
        return ig_fail(INGOT_ERROR_ARGUMENT, "%s: `data` is NULL", function);
    return INGOT_OK;
}

static bool allows(const ig_check *check, const int32_t *numbers, size_t at) {
    int64_t number = numbers[at], before = at > 0 ? numbers[at - 1] : -1;
    if (number < 0 || number >= check->limit)
        return check->kind == IG_CHECK_LABELS && number == INGOT_IGNORE_LABEL;
    if (check->kind == IG_CHECK_COUNTING)
        return number == 0 || number == before + 1;
    if (check->kind == IG_CHECK_BRANCHING)
        return number <= before + 1;
    return check->kind != IG_CHECK_RISING || number >= before;
}

ingot_status ingot_write(ingot_plan *plan, ingot_tensor input, const void *data, size_t bytes) {
    const ig_port *port;
    IG_TRY(find_host_port(plan, input, true, data, bytes, &port));
    const int32_t *numbers = data;
    for (size_t i = 0; i < plan->checks.count; i++) {
        const ig_check *check = &plan->checks.items[i];
        for (size_t at = 0; check->input == port->id && at < bytes / sizeof *numbers; at++)
            if (!allows(check, numbers, at))
                return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_write: element %zu of %s is %d, but %s",
                               at, port->name, numbers[at], check->rule);
    }
    return port->view.buffer ? ig_device_write(plan->params->device, port->view, data) : INGOT_OK;
}

ingot_status ig_plan_next_pass(ingot_plan *plan, ig_program **program) {
    ingot_params *params = plan->params;
    plan->has_run = true;
    *program = plan->program;
    if (params->stale_gradients && plan->first_program && plan->first_choice == params->choices) {
        *program = plan->first_program;
        params->stale_gradients = false;
    }
    return plan->trains ? ig_params_settle_gradients(params) : INGOT_OK;
}

ingot_status ingot_accumulate(ingot_plan *plan) {
    IG_TRY(ig_plan_check(plan, "ingot_accumulate"));
    ig_program *program;
    IG_TRY(ig_plan_next_pass(plan, &program));
    return ig_program_submit(plan->params->device, program);
}

ingot_status ingot_plan_wait(ingot_plan *plan) {
    IG_TRY(ig_plan_check(plan, "ingot_plan_wait"));
    return ig_faults_wait(&plan->faults, plan->params->device);
}

ingot_status ingot_read(ingot_plan *plan, ingot_tensor output, void *data, size_t bytes) {
    const ig_port *port;
    IG_TRY(find_host_port(plan, output, false, data, bytes, &port));
    IG_TRY(ig_device_queue_read(plan->params->device, port->view, data));
    return ingot_plan_wait(plan);
}

ingot_status ingot_read_later(ingot_plan *plan, ingot_tensor output, void *data, size_t bytes,
                              ingot_ticket *ticket) {
    const ig_port *port;
    if (!ticket)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_read_later: `ticket` is NULL");
    IG_TRY(find_host_port(plan, output, false, data, bytes, &port));
    return ig_device_read_later(plan->params->device, port->view, data, ticket);
}

ingot_status ingot_read_into(ingot_plan *plan, ingot_tensor output, ingot_buffer *buffer) {
    const char *function = "ingot_read_into";
    const ig_port *port;
    IG_TRY(find_port(plan, output, false, function, &port));
    ingot_device *device = plan->params->device;
    IG_TRY(
        ig_buffer_check(buffer, device, port->type.dtype, port->type.shape, function, port->name));
    return ig_device_copy(device, buffer->view, port->view);
}
