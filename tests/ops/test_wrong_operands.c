// Spoils each operand of the op table's rows in turn. The op must refuse it, saying who refused and
// what it was given, or else be right to take it, and then keep inside its buffers.
// tests/graph/test_misuse.c checks the words of the messages, and wrong options.
#include "ops/cases.h"
#include "support/devices.h"
#include "support/tensors.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef enum spoiling {
    OTHER_TYPE,
    OTHER_DEVICE,
    FORGED,
    FEWER_AXES,
    MORE_AXES,
    LONGER, // and from here on, a longer and an empty one for each axis
} spoiling;

static ingot_params *elsewhere; // on another device

// False if the operand cannot be spoiled so.
static bool spoil_shape(ingot_shape *shape, int how) {
    if (how == FEWER_AXES)
        return --shape->rank > 0;
    if (how == MORE_AXES && shape->rank < INGOT_MAX_RANK)
        shape->dims[shape->rank++] = 2;
    if (how < LONGER)
        return true;
    int axis = (how - LONGER) / 2;
    if (axis < shape->rank)
        shape->dims[axis] = (how - LONGER) % 2 ? 0 : shape->dims[axis] + 1;
    return axis < shape->rank;
}

static void check_refusal(const char *name, ingot_status status, int how) {
    const char *message = ingot_error_message();
    size_t op = strspn(message, "abcdefghijklmnopqrstuvwxyz_0123456789");
    bool has_values = strpbrk(message + op, "[0123456789") || strstr(message, "graph") ||
                      strstr(message, "INGOT_PARAM_STATE");
    require(status == INGOT_ERROR_ARGUMENT && op > 0 && message[op] == ':' && has_values,
            "%s, spoiled in way %d: status %d, \"%s\"", name, how, status, message);
}

// The operands are zeros, so a NaN or an id outside an empty table is no fault of the op.
static void check_run(const char *name, ingot_tensor y) {
    ingot_plan *plan;
    require(ingot_compile(y.graph, &(ingot_plan_desc){&y, 1, .debug = true}, &plan) == INGOT_OK,
            "%s: %s", name, ingot_error_message());
    assert_ok(ingot_submit(plan));
    require(ingot_plan_wait(plan) != INGOT_ERROR_DEVICE, "%s: %s", name, ingot_error_message());
    ingot_plan_free(plan);
}

static ingot_tensor declare(ingot_graph *graph, const operand *o, ingot_shape shape, bool real) {
    static int serial;
    char name[16];
    snprintf(name, sizeof name, "%d", serial++);
    ingot_param_desc desc = {shape, real ? INGOT_F32 : INGOT_I32, INGOT_PARAM_STATE};
    return o->fill == FILL_STATE ? ingot_param(graph, name, &desc)
                                 : ingot_input(graph, name, desc.dtype, shape);
}

static void check_spoiled(const table_case *c, int index, int how) {
    ingot_shape spoiled = c->row.operands[index].shape;
    if (!spoil_shape(&spoiled, how))
        return;
    ingot_params *params;
    assert_ok(ingot_params_new(test_device, NULL, &params));
    ingot_graph *graph = ingot_graph_new(params);
    ingot_graph *other = ingot_graph_new(elsewhere);
    value x[MAX_OPERANDS] = {0};
    for (int i = 0; i < MAX_OPERANDS; i++) {
        const operand *o = &c->row.operands[i];
        bool real = (o->fill < FILL_IDS) != (i == index && how == OTHER_TYPE);
        if (o->fill != FILL_ABSENT)
            x[i] = recorded(declare(i == index && how == OTHER_DEVICE ? other : graph, o,
                                    i == index ? spoiled : o->shape, real));
    }
    x[index].tensor.id += how == FORGED ? 1000 : 0;
    ingot_tensor y = c->row.op(x, &c->row.with).tensor;

    ingot_status status = ingot_graph_get_status(graph);
    status = status ? status : ingot_graph_get_status(other);
    if (status != INGOT_OK)
        check_refusal(c->name, status, how);
    else if (how == FORGED || (how == OTHER_DEVICE && index > 0))
        check_failed(__FILE__, __LINE__, "%s took a wrong handle as operand %d", c->name, index);
    else
        check_run(c->name, y);
    ingot_graph_free(graph);
    ingot_graph_free(other);
    ingot_params_free(params);
}

// Rows that are one small op, as opposed to several.
static bool is_plain(const row *r) {
    int64_t largest = 0;
    for (int i = 0; i < MAX_OPERANDS; i++)
        if (ingot_shape_count(r->operands[i].shape) > largest)
            largest = ingot_shape_count(r->operands[i].shape);
    return largest < 300 && !r->pattern && !r->names && !r->swept && !r->margin;
}

static void check_operands(void **state) {
    const table_case *c = *state;
    for (int index = 0; index < MAX_OPERANDS; index++)
        for (int how = 0; how < LONGER + 2 * INGOT_MAX_RANK; how++)
            if (c->row.operands[index].fill != FILL_ABSENT)
                check_spoiled(c, index, how);
}

// Ops check their operands ahead of any back end, so one serves.
int main(void) {
    ingot_device *second;
    assert_ok(ingot_device_open(&(ingot_device_desc){"cpu", .threads = 1}, &test_device));
    assert_ok(ingot_device_open(&(ingot_device_desc){"cpu", .threads = 1}, &second));
    assert_ok(ingot_params_new(second, NULL, &elsewhere));
    size_t case_count;
    table_case *cases = table_cases(0, &case_count);
    struct CMUnitTest *tests = allocate(case_count, sizeof *tests);
    size_t count = 0;
    for (table_case *c = cases; c < cases + case_count; c++)
        if (is_plain(&c->row))
            tests[count++] = (struct CMUnitTest){c->name, check_operands, .initial_state = c};
    int failures = _cmocka_run_group_tests("wrong operands", tests, count, NULL, NULL);
    free(tests);
    free(cases);
    ingot_params_free(elsewhere);
    ingot_device_close(second);
    ingot_device_close(test_device);
    return failures != 0;
}
