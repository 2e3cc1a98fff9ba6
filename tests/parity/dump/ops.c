// The op table in f32, and the values that its layers start from.
#include "parity/dump/dump.h"

#include "ops/cases.h"
#include "ops/run.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// JSON has no infinity, so reals go as text that Python's float() reads.
static json_t *json_exact(double x) {
    return json_sprintf("%.17g", x);
}

static json_t *describe_options(const options *with) {
    json_t *all = json_object();
#define WHOLE(field) json_object_set_new(all, #field, json_integer(with->field))
#define FLAG(field) json_object_set_new(all, #field, json_boolean(with->field))
#define REAL(field) json_object_set_new(all, #field, json_exact(with->field))
#define PAIR(field) json_object_set_new(all, #field, json_sizes(with->sliding.field, 2))
    WHOLE(axis), WHOLE(start), WHOLE(size), WHOLE(dtype), WHOLE(comparison), WHOLE(activation);
    WHOLE(heads), WHOLE(head_size), WHOLE(window), WHOLE(mask), WHOLE(reduction), WHOLE(groups);
    WHOLE(cell), WHOLE(norm), WHOLE(join), WHOLE(rotated_size);
    FLAG(transpose_a), FLAG(transpose_b), FLAG(rms), FLAG(causal), FLAG(sinks), FLAG(neighbours);
    FLAG(own_frequencies), FLAG(training), FLAG(transposed);
    REAL(factor), REAL(low), REAL(high), REAL(eps), REAL(scale), REAL(base);
    PAIR(stride), PAIR(padding), PAIR(dilation), PAIR(output_padding);
    json_object_set_new(all, "window_groups", json_integer(with->sliding.groups));
    json_object_set_new(all, "shape", json_sizes(with->shape.dims, with->shape.rank));
    json_t *axes = with->axes.count < 0 ? json_null() : json_array();
    for (int i = 0; i < with->axes.count; i++)
        json_array_append_new(axes, json_integer(with->axes.axes[i]));
    json_object_set_new(all, "axes", axes);
    json_object_set_new(all, "keep", json_boolean(with->axes.keep));
    return all;
}

static json_t *describe_case(const table_case *c, const sample *s) {
    json_t *operands = json_array();
    int parameters = 0; // where a layer's end
    for (int i = 0; i < MAX_OPERANDS; i++) {
        if (c->row.names && c->row.names[i])
            parameters = i + 1;
        const sample_operand *o = &s->operands[i];
        if (o->array.data)
            json_array_append_new(operands,
                                  json_pack("{si ss? sb si}", "index", i, "name",
                                            c->row.names ? c->row.names[i] : NULL, "real", o->real,
                                            "margin", has_margins(&c->row, i) ? c->row.margin : 0));
    }
    return json_pack("{ss so so sb sb si si}", "name", c->name, "options",
                     describe_options(&c->row.with), "operands", operands, "pattern",
                     c->row.pattern, "extreme", c->row.extreme, "passes", PASSES, "parameters",
                     parameters);
}

static void add_numbered(const char *kind, int index, ingot_shape shape, const float *data) {
    char name[32];
    snprintf(name, sizeof name, "%s %d", kind, index);
    if (data)
        add_tensor(name, shape, data);
}

static void dump_case(const table_case *c) {
    sample *s = sample_new(&c->row, c->seed, false);
    outcome o = run_sample(s, (variant){c->row.forward ? FORWARD : GRADIENTS});
    require(o.result, "%s failed", c->name);
    add_tensor("result", s->result.shape, o.result);
    add_tensor("upstream", s->result.shape, s->upstream);
    for (int i = 0; i < MAX_OPERANDS; i++) {
        value x = s->operands[i].array;
        if (!x.data)
            continue;
        float *data = allocate(x.count, sizeof *data);
        for (int64_t j = 0; j < x.count; j++)
            data[j] = (float)x.data[j];
        add_numbered("operand", i, x.shape, data);
        add_numbered("gradient", i, x.shape, o.gradients[i]);
        add_numbered("state", i, x.shape, o.states[i]);
        free(data);
    }
    write_record(describe_case(c, s));
    outcome_free(&o);
    sample_free(s);
}

void dump_ops(void) {
    size_t count;
    table_case *cases = table_cases(0, &count);
    for (size_t i = 0; i < count; i++) {
        const row *r = &cases[i].row;
        if (runs_on_device(r) && !r->large && precisions_of(r) & ONLY_F32 && !r->repeats &&
            is_in_shard(i / NEIGHBOURS))
            dump_case(&cases[i]);
    }
    free(cases);
}

// Has the layer make its own parameters, of which the row gives only the shapes.
static ingot_params *fresh_layer(const sample *s, uint64_t seed) {
    ingot_params *params;
    assert_ok(ingot_params_new(test_device, &(ingot_params_desc){.seed = seed}, &params));
    ingot_graph *graph = ingot_graph_new(params);
    value x[MAX_OPERANDS] = {0};
    for (int i = 0; i < MAX_OPERANDS; i++) {
        const sample_operand *o = &s->operands[i];
        if (s->row->names[i])
            x[i].shape = o->array.shape;
        else if (o->array.data)
            x[i] =
                recorded(ingot_input(graph, "x", o->real ? INGOT_F32 : INGOT_I32, o->array.shape));
    }
    sample_apply(s, x);
    assert_ok(ingot_graph_get_status(graph));
    ingot_graph_free(graph);
    return params;
}

// One record for each layer, with each parameter once for each seed.
void dump_fresh_layers(void) {
    enum { SEEDS = 200 };
    size_t count;
    table_case *cases = table_cases(0, &count);
    for (table_case *c = cases; c < cases + count; c++) {
        if (!c->row.names || c->row.large || c->row.swept)
            continue;
        sample *s = sample_new(&c->row, c->seed, false);
        for (uint64_t seed = 0; seed < SEEDS; seed++) {
            ingot_params *params = fresh_layer(s, seed);
            const char *name;
            for (size_t i = 0; (name = ingot_params_name(params, i)) != NULL; i++) {
                float *values = read_slot(params, name, INGOT_SLOT_VALUE);
                add_tensor(name, ingot_params_find(params, name)->shape, values);
                free(values);
            }
            ingot_params_free(params);
        }
        write_record(describe_case(c, s));
        sample_free(s);
    }
    free(cases);
}
