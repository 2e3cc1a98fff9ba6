// The memory planner: what a plan says it needs is what it takes, and live buffers stay apart.
#include "graph/fixture.h"

#include <stdlib.h>
#include <string.h>

static ingot_device_memory device_memory(void) {
    return ingot_device_get_memory(test_device);
}

static ingot_plan *compile(fixture f, ingot_plan_desc desc) {
    ingot_plan *plan;
    assert_ok(ingot_compile(f.graph, &desc, &plan));
    return plan;
}

static ingot_optimizer *adamw_for(fixture f) {
    ingot_optimizer_desc desc = ingot_adamw(1e-3f);
    ingot_optimizer *optimizer;
    assert_ok(ingot_optimizer_new(f.params, &desc, &optimizer));
    return optimizer;
}

static void check_dry_run(ingot_precision precision, bool training) {
    ingot_device_memory before = device_memory();
    fixture f = fixture_new(precision);
    model m = model_new(f.graph, 37);
    ingot_plan_desc desc = {&m.loss, 1, .dry_run = true};
    if (training) {
        desc.minimize = m.loss;
        desc.optimizer = adamw_for(f);
    }
    ingot_plan *dry = compile(f, desc);
    ingot_plan_memory planned = ingot_plan_get_memory(dry);
    assert_int_equal(device_memory().allocations, before.allocations);
    assert_int_equal(planned.total_bytes, planned.weights_bytes + planned.gradients_bytes +
                                              planned.optimizer_bytes + planned.activations_bytes);
    if (!training)
        assert_int_equal(planned.gradients_bytes + planned.optimizer_bytes, 0);

    desc.dry_run = false;
    ingot_plan *plan = compile(f, desc);
    assert_int_equal(ingot_plan_get_memory(plan).total_bytes, planned.total_bytes);
    assert_int_equal(device_memory().allocated_bytes - before.allocated_bytes, planned.total_bytes);

    uint64_t allocations = device_memory().allocations;
    for (int length = 1; length <= 3; length++) {
        model_feed(&m, plan, &length, 1);
        assert_ok(ingot_submit(plan));
        assert_true(read_number(plan, m.loss) > 0);
    }
    assert_int_equal(device_memory().allocations, allocations);

    ingot_plan_free(dry);
    ingot_plan_free(plan);
    ingot_optimizer_free(desc.optimizer);
    fixture_free(f);
    assert_int_equal(device_memory().allocated_bytes, before.allocated_bytes);
}

static void a_run_takes_what_a_dry_run_said_and_nothing_later(void **state) {
    (void)state;
    for (ingot_precision p = INGOT_PRECISION_F32; p <= INGOT_PRECISION_F16; p++) {
        check_dry_run(p, false);
        check_dry_run(p, true);
    }
}

static bool share_bytes(const ingot_block_info *a, const ingot_block_info *b) {
    return !strcmp(a->arena, b->arena) && a->slab == b->slab && a->bytes && b->bytes &&
           a->offset < b->offset + b->bytes && b->offset < a->offset + a->bytes;
}

static bool live_together(const ingot_block_info *a, const ingot_block_info *b) {
    return a->first_launch < 0 || b->first_launch < 0 ||
           (a->first_launch <= b->last_launch && b->first_launch <= a->last_launch);
}

// Gives the number of pairs of buffers that take turns in the same bytes.
static int check_layout(const ingot_plan *plan) {
    int turns = 0;
    for (size_t i = 0; ingot_plan_block(plan, i); i++) {
        const ingot_block_info *a = ingot_plan_block(plan, i);
        assert_true(a->first_launch <= a->last_launch);
        assert_true(a->last_launch < 0 || ingot_plan_launch(plan, a->last_launch));
        for (size_t j = 0; j < i; j++) {
            const ingot_block_info *b = ingot_plan_block(plan, j);
            require(!share_bytes(a, b) || !live_together(a, b), "%s overlaps %s in %s", a->name,
                    b->name, a->arena);
            turns += share_bytes(a, b);
        }
    }
    return turns;
}

// The most scratch that is live at any launch: no layout can need less.
static uint64_t most_live_bytes(const ingot_plan *plan) {
    uint64_t most = 0;
    for (int launch = 0; ingot_plan_launch(plan, launch); launch++) {
        uint64_t live = 0;
        const ingot_block_info *b;
        for (size_t i = 0; (b = ingot_plan_block(plan, i)); i++)
            live += b->first_launch <= launch && launch <= b->last_launch ? b->bytes : 0;
        most = live > most ? live : most;
    }
    return most;
}

static void buffers_share_memory_but_never_while_live(void **state) {
    (void)state;
    for (int variant = 0; variant < 6; variant++) {
        fixture f = fixture_new((ingot_precision)(variant % 3));
        model m = model_new(f.graph, 257);
        ingot_plan_desc desc = {.minimize = m.loss, .optimizer = adamw_for(f), .dry_run = true};
        desc.no_fusion = variant >= 3;
        ingot_plan *tight = compile(f, desc);
        assert_true(check_layout(tight) > 0);
        desc.no_reuse = true;
        ingot_plan *loose = compile(f, desc);
        assert_int_equal(check_layout(loose), 0);
        ingot_plan_free(tight);
        ingot_plan_free(loose);
        ingot_optimizer_free(desc.optimizer);
        fixture_free(f);
    }
}

// With many tokens, since the planner holds small buffers longer so that launches can overlap.
static void a_large_layout_wastes_little(void **state) {
    (void)state;
    // An emulated GPU declines attention this long, which leaves too many buffers to compare.
    if (ingot_device_get_info(test_device)->software)
        skip();
    fixture f = fixture_new(INGOT_PRECISION_BF16);
    model m = model_new(f.graph, 1 << 18);
    ingot_plan *plan = compile(f, (ingot_plan_desc){.minimize = m.loss, .dry_run = true});
    check_layout(plan);
    uint64_t least = most_live_bytes(plan);
    assert_in_range(ingot_plan_get_memory(plan).activations_bytes, least, least + least / 10);
    ingot_plan_free(plan);
    fixture_free(f);
}

static void plans_that_share_scratch_keep_their_own_results(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_F32);
    fixture small_f = {f.params, ingot_graph_new(f.params)};
    model large = model_new(f.graph, 96);
    model small = model_new(small_f.graph, 24);
    ingot_plan *lender = compile(f, (ingot_plan_desc){.minimize = large.loss});
    ingot_plan *alone = compile(small_f, (ingot_plan_desc){.minimize = small.loss});
    uint64_t before = device_memory().allocated_bytes;
    ingot_plan *borrower =
        compile(small_f, (ingot_plan_desc){.minimize = small.loss, .share_scratch = lender});
    uint64_t taken = device_memory().allocated_bytes - before;
    assert_int_equal(ingot_plan_get_memory(borrower).activations_bytes, taken);
    assert_true(taken * 10 < ingot_plan_get_memory(alone).activations_bytes);
    // A plan may borrow from a smaller one, and then adds what is lacking.
    ingot_plan *outgrown =
        compile(f, (ingot_plan_desc){.minimize = large.loss, .share_scratch = alone});

    ingot_plan *plans[] = {lender, borrower, outgrown, alone};
    for (int i = 0; i < 4; i++)
        model_feed(i % 2 ? &small : &large, plans[i], (int[]){i % 2 ? 17 : 90}, 1);
    for (int i = 0; i < 4; i++)
        assert_ok(ingot_submit(plans[i]));
    assert_true(read_number(outgrown, large.loss) == read_number(lender, large.loss));
    assert_true(read_number(borrower, small.loss) == read_number(alone, small.loss));
    ingot_plan_free(lender);
    assert_ok(ingot_submit(borrower));
    assert_true(read_number(borrower, small.loss) == read_number(alone, small.loss));
    for (int i = 1; i < 4; i++)
        ingot_plan_free(plans[i]);
    ingot_graph_free(small_f.graph);
    fixture_free(f);
}

static ingot_status plan_head(fixture f, int64_t rows, int64_t classes, bool no_fusion,
                              ingot_plan **plan) {
    ingot_tensor x = trained(f.graph, "x", INGOT_SHAPE(rows, 64), 1);
    ingot_tensor logits = ingot_dense(x, "head", &(ingot_dense_desc){classes, .no_bias = true});
    ingot_tensor labels = ingot_input(f.graph, "labels", INGOT_I32, INGOT_SHAPE(rows));
    ingot_plan_desc desc = {.minimize = ingot_cross_entropy(logits, labels, INGOT_REDUCE_MEAN),
                            .dry_run = true,
                            .no_fusion = no_fusion};
    return ingot_compile(f.graph, &desc, plan);
}

static void logits_are_never_held_whole_or_else_refused_past_two_to_the_31(void **state) {
    (void)state;
    const int64_t rows = 32768;
    const int64_t classes = 128256;
    fixture f = fixture_new(INGOT_PRECISION_BF16);
    ingot_plan *plan;
    assert_ok(plan_head(f, rows, classes, false, &plan));
    assert_true(ingot_plan_get_memory(plan).activations_bytes < (uint64_t)(rows * classes) * 2 / 8);
    ingot_plan_free(plan);
    fixture_free(f);

    f = fixture_new(INGOT_PRECISION_BF16);
    assert_refused(plan_head(f, rows, classes, true, &plan), INGOT_ERROR_UNSUPPORTED, "2^31");
    fixture_free(f);
}

static void attention_never_holds_its_scores(void **state) {
    (void)state;
    const int64_t tokens = 32768; // many chunks, where a device builds attention from products
    fixture f = fixture_new(INGOT_PRECISION_BF16);
    ingot_tensor x = trained(f.graph, "x", INGOT_SHAPE(tokens, 64), 1);
    ingot_tensor y = ingot_attention(x, x, x, &(ingot_attention_desc){.heads = 1, .causal = true});
    ingot_plan *plan =
        compile(f, (ingot_plan_desc){.minimize = ingot_sum(y, INGOT_ALL_AXES), .dry_run = true});
    assert_true(ingot_plan_get_memory(plan).activations_bytes < (uint64_t)(tokens * tokens) / 2);
    ingot_plan_free(plan);
    fixture_free(f);
}

static void a_model_of_any_size_can_be_planned(void **state) {
    (void)state;
    const int64_t width = 4096;
    const int64_t layers = 2000;
    fixture f = fixture_new(INGOT_PRECISION_BF16);
    ingot_tensor x = ingot_input(f.graph, "x", INGOT_F32, INGOT_SHAPE(2, width));
    for (int i = 0; i < layers; i++) {
        char name[] = {'a' + i % 26, 'a' + i / 26 % 26, 'a' + i / 676, 0};
        x = ingot_dense(x, name, &(ingot_dense_desc){width, .no_bias = true});
    }
    ingot_plan_desc desc = {.minimize = ingot_sum(x, INGOT_ALL_AXES), .dry_run = true};
    desc.optimizer = adamw_for(f);
    ingot_plan *plan = compile(f, desc);
    // Four f32 numbers and a bf16 copy for each weight.
    uint64_t least = layers * width * width * 18;
    assert_in_range(ingot_plan_get_memory(plan).total_bytes, least, least + least / 100);
    ingot_plan_free(plan);
    ingot_optimizer_free(desc.optimizer);
    fixture_free(f);
}

static void a_plan_tells_where_each_layer_and_name_lies(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_F32);
    ingot_tensor x = ingot_input(f.graph, "x", INGOT_F32, INGOT_SHAPE(7, 5));
    x = ingot_dense_stack(x, "net", (int64_t[]){11, 3}, 2, INGOT_TANH);
    ingot_plan_desc desc = {
        .minimize = ingot_dot(x, x), .optimizer = adamw_for(f), .dry_run = true, .no_reuse = true};
    ingot_plan *plan = compile(f, desc);

    const char *arenas[] = {"weights", "gradients", "moment1", "moment2"};
    for (ingot_slot slot = INGOT_SLOT_VALUE; slot <= INGOT_SLOT_MOMENT2; slot++) {
        const ingot_block_info *weight = ingot_plan_find(plan, "net.2.weight", slot);
        require(weight && weight->elements == 33 && weight->bytes == 132, "slot %d", slot);
        assert_string_equal(weight->arena, arenas[slot]);
        assert_string_equal(weight->layer, "net.2");
    }
    const ingot_block_info *hidden = ingot_plan_find(plan, "net.0", INGOT_SLOT_VALUE);
    const ingot_block_info *back = ingot_plan_find(plan, "net.0", INGOT_SLOT_GRADIENT);
    require(hidden && back, "the hidden layer's result is not found");
    assert_true(hidden->elements == 77 && back->elements == 77);
    assert_true(!hidden->backward && back->backward && hidden->first_launch < back->first_launch);
    assert_string_equal(hidden->layer, "net.0");
    assert_null(ingot_plan_find(plan, "net.0", INGOT_SLOT_MOMENT1));
    assert_null(ingot_plan_find(plan, "net", INGOT_SLOT_VALUE));

    ingot_layer_memory first, both;
    assert_ok(ingot_plan_get_layer(plan, "net.0", &first));
    assert_ok(ingot_plan_get_layer(plan, "net", &both));
    assert_true(first.weights_bytes == 66 * sizeof(float) &&
                both.weights_bytes == 102 * sizeof(float));
    assert_true(first.gradients_bytes == first.weights_bytes);
    assert_true(first.optimizer_bytes == 2 * first.weights_bytes);
    assert_true(first.forward_bytes >= hidden->bytes && first.backward_bytes >= back->bytes);
    const ingot_block_info *bias = ingot_plan_find(plan, "net.0.bias", INGOT_SLOT_GRADIENT);
    assert_true(first.gradients_start == 0 && first.gradients_end == bias->offset + bias->bytes);
    assert_true(first.gradients_slab == 0 && both.gradients_end > first.gradients_end);
    assert_refused(ingot_plan_get_layer(plan, "ne", &first), INGOT_ERROR_NOT_FOUND, "\"ne\"");

    ingot_plan_memory memory = ingot_plan_get_memory(plan);
    uint64_t bytes = 0, elements = 0, count = 0;
    for (const ingot_block_info *block; (block = ingot_plan_block(plan, count)); count++) {
        bytes += block->bytes;
        elements += block->elements;
    }
    assert_true(memory.blocks == count && memory.elements == elements);
    assert_int_equal(memory.padding_bytes, memory.total_bytes - bytes);
    ingot_plan_free(plan);
    ingot_optimizer_free(desc.optimizer);
    fixture_free(f);
}

static void an_optimizer_alone_reports_what_it_takes(void **state) {
    (void)state;
    uint64_t before = device_memory().allocated_bytes;
    fixture f = fixture_new(INGOT_PRECISION_F32);
    assert_ok(ingot_params_declare(f.params, "w", &(ingot_param_desc){INGOT_SHAPE(1000)}));
    ingot_optimizer *optimizer = adamw_for(f);
    ingot_plan *plan;
    assert_ok(ingot_compile_optimizer(optimizer, &plan));
    assert_int_equal(device_memory().allocated_bytes, before);
    assert_int_equal(ingot_plan_find(plan, "w", INGOT_SLOT_MOMENT2)->elements, 1000);
    assert_string_equal(ingot_plan_launch(plan, 0)->op, "optimizer");
    assert_ok(ingot_optimizer_step(optimizer));
    assert_int_equal(device_memory().allocated_bytes - before,
                     ingot_plan_get_memory(plan).total_bytes);
    ingot_plan_free(plan);
    ingot_optimizer_free(optimizer);
    fixture_free(f);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_run_takes_what_a_dry_run_said_and_nothing_later),
        cmocka_unit_test(buffers_share_memory_but_never_while_live),
        cmocka_unit_test(a_large_layout_wastes_little),
        cmocka_unit_test(plans_that_share_scratch_keep_their_own_results),
        cmocka_unit_test(logits_are_never_held_whole_or_else_refused_past_two_to_the_31),
        cmocka_unit_test(attention_never_holds_its_scores),
        cmocka_unit_test(a_model_of_any_size_can_be_planned),
        cmocka_unit_test(a_plan_tells_where_each_layer_and_name_lies),
        cmocka_unit_test(an_optimizer_alone_reports_what_it_takes),
    };
    return run_on_devices(tests);
}
