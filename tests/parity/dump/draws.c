// Two runs of each random op.
#include "parity/dump/dump.h"

#include "base/sizes.h"
#include "ingot/ops.h"

#include <stdlib.h>

void dump_draws(void) {
    enum { DRAWS = 100003, CLASSES = 7 };
    static const float logits[CLASSES] = {1, -2, 0.5f, -100, 3, 0, 2};
    static const float rate = 0.3f;
    ingot_params *params;
    assert_ok(ingot_params_new(test_device, &(ingot_params_desc){.seed = 5}, &params));
    ingot_graph *graph = ingot_graph_new(params);
    ingot_tensor zeros = ingot_input(graph, "zeros", INGOT_F32, INGOT_SHAPE(DRAWS, 1));
    ingot_tensor ones = ingot_add(zeros, ingot_number(graph, 1));
    const char *const names[] = {"uniform", "normal", "categorical", "dropout", "dropout_gradient"};
    ingot_tensor drawn[IG_COUNT(names)];
    drawn[0] = ingot_uniform(graph, INGOT_SHAPE(DRAWS));
    drawn[1] = ingot_normal(graph, INGOT_SHAPE(DRAWS));
    drawn[2] = ingot_categorical(
        ingot_add(zeros, ingot_constant(graph, INGOT_F32, INGOT_SHAPE(CLASSES), logits)));
    drawn[3] = ingot_dropout(ones, rate);
    ingot_gradients(drawn[3], ones, &zeros, 1, &drawn[4]);

    ingot_plan *plan;
    assert_ok(ingot_compile(graph, &(ingot_plan_desc){drawn, IG_COUNT(drawn)}, &plan));
    for (int run = 0; run < 2; run++) {
        assert_ok(ingot_submit(plan));
        for (size_t i = 0; i < IG_COUNT(drawn); i++) {
            float *values = read_floats(plan, drawn[i]);
            add_tensor(names[i], INGOT_SHAPE(DRAWS), values);
            free(values);
        }
    }
    add_tensor("logits", INGOT_SHAPE(CLASSES), logits);
    write_record(json_pack("{ss sf}", "name", "draws", "rate", rate));
    ingot_plan_free(plan);
    ingot_graph_free(graph);
    ingot_params_free(params);
}
