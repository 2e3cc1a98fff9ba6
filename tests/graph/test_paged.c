// Attention over a paged cache, against plain loops in doubles.
#include "graph/fixture.h"

#include "base/random.h"
#include "ingot/decoding.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { PAGE = INGOT_PAGE_TOKENS, SEQUENCES = 3, MOST_TOKENS = 72, SHARED_PAGES = 2 };
enum { MOST_SINKS = 16 };

typedef struct sizes {
    ingot_precision precision;
    int heads, key_heads, head_size, window;
    int longest; // each sequence grows to about this
    int tokens;  // in a pass
    bool plain, sinks;
    bool shares; // the result is that of a second op, which only reads the cache
} sizes;

// The sequences have their first pages in common, and the rest scattered.
typedef struct problem {
    sizes s;
    int pages; // of a sequence
    int32_t *table;
    float *keys, *values; // [SEQUENCES, longest, key width], exact in any type
    int lengths[SEQUENCES];
    ingot_plan *plan;
    ingot_tensor q, k, v, starts, positions, rows, out;
} problem;

static float *coarse_floats(uint64_t seed, int64_t count) {
    float *numbers = random_floats(seed, count);
    for (int64_t i = 0; i < count; i++)
        numbers[i] = roundf(numbers[i] * 32) / 16;
    return numbers;
}

static size_t place_of(const problem *p, int sequence, int position) {
    int owner = position < SHARED_PAGES * PAGE ? 0 : sequence;
    return (size_t)(owner * p->s.longest + position) * p->s.key_heads * p->s.head_size;
}

static double sink_of(int head) {
    return head * 5 % 11 - 2;
}

static void compile(problem *p, fixture f) {
    sizes s = p->s;
    int width = s.key_heads * s.head_size, total = SEQUENCES * p->pages;
    // What no token has written holds NaN, in every type.
    void *poison = allocate((int64_t)total * 2 * PAGE * width, sizeof(float));
    memset(poison, 0xff, (size_t)total * 2 * PAGE * width * sizeof(float));
    ingot_buffer *cache;
    assert_ok(
        ingot_buffer_new(test_device,
                         &(ingot_buffer_desc){INGOT_SHAPE(total, 2 * PAGE * width),
                                              ingot_params_get_compute_dtype(f.params), poison},
                         &cache));
    free(poison);
    p->q = ingot_input(f.graph, "q", INGOT_F32, INGOT_SHAPE(s.tokens, s.heads * s.head_size));
    p->k = ingot_input(f.graph, "k", INGOT_F32, INGOT_SHAPE(s.tokens, width));
    p->v = ingot_input(f.graph, "v", INGOT_F32, INGOT_SHAPE(s.tokens, width));
    p->starts = ingot_input(f.graph, "starts", INGOT_I32, INGOT_SHAPE(s.tokens));
    p->positions = ingot_input(f.graph, "positions", INGOT_I32, INGOT_SHAPE(s.tokens));
    p->rows = ingot_input(f.graph, "rows", INGOT_I32, INGOT_SHAPE(s.tokens));
    ingot_paged_attention_desc desc = {
        s.heads, .window = s.window, .cache = cache,
        .pages = {ingot_constant(f.graph, INGOT_I32, INGOT_SHAPE(total), p->table), p->starts,
                  p->positions, p->rows, s.longest}};
    float sinks[MOST_SINKS];
    for (int head = 0; head < MOST_SINKS; head++)
        sinks[head] = (float)sink_of(head);
    if (s.sinks)
        desc.sinks = ingot_constant(f.graph, INGOT_F32, INGOT_SHAPE(s.heads), sinks);
    p->out = ingot_paged_attention(p->q, p->k, p->v, &desc);
    if (s.shares)
        p->out = ingot_paged_attention(p->q, INGOT_NONE, INGOT_NONE, &desc);
    assert_ok(
        ingot_compile(f.graph, &(ingot_plan_desc){&p->out, 1, .no_fusion = s.plain}, &p->plan));
    ingot_buffer_free(cache);
}

static void attend(const problem *p, int sequence, int position, const float *q, double *out) {
    sizes s = p->s;
    int first = s.window && position >= s.window ? position + 1 - s.window : 0;
    for (int head = 0; head < s.heads; head++, q += s.head_size, out += s.head_size) {
        size_t offset = (size_t)(head / (s.heads / s.key_heads)) * s.head_size;
        double total = s.sinks ? exp(sink_of(head)) : 0;
        for (int key = first; key <= position; key++) {
            size_t at = place_of(p, sequence, key) + offset;
            double score = 0;
            for (int i = 0; i < s.head_size; i++)
                score += (double)q[i] * p->keys[at + i];
            double weight = exp(score / sqrt(s.head_size));
            total += weight;
            for (int i = 0; i < s.head_size; i++)
                out[i] += weight * p->values[at + i];
        }
        for (int i = 0; i < s.head_size; i++)
            out[i] /= total;
    }
}

// Gives the sequences up to so many more tokens each, and pads the rest.
static void run_pass(problem *p, const int more[SEQUENCES], bool checked) {
    sizes s = p->s;
    size_t q_width = (size_t)s.heads * s.head_size, width = (size_t)s.key_heads * s.head_size;
    int32_t starts[MOST_TOKENS], positions[MOST_TOKENS] = {0}, rows[MOST_TOKENS];
    memset(starts, 0xff, sizeof starts);
    memset(rows, 0xff, sizeof rows);
    float *q = coarse_floats((uint64_t)p->lengths[0], s.tokens * (int64_t)q_width);
    float *k = allocate(s.tokens, width * sizeof *k), *v = allocate(s.tokens, width * sizeof *v);
    double *want = allocate(s.tokens, q_width * sizeof *want);
    for (int token = 0, i = 0; i < SEQUENCES; i++) {
        for (int n = 0; n < more[i] && token < s.tokens && p->lengths[i] < s.longest;
             n++, token++) {
            int position = positions[token] = p->lengths[i]++;
            starts[token] = i * p->pages;
            if (i == 0 || position >= SHARED_PAGES * PAGE)
                rows[token] = p->table[starts[token] + position / PAGE] * PAGE + position % PAGE;
            memcpy(k + token * width, p->keys + place_of(p, i, position), width * sizeof *k);
            memcpy(v + token * width, p->values + place_of(p, i, position), width * sizeof *v);
            if (checked)
                attend(p, i, position, q + token * q_width, want + token * q_width);
        }
    }
    write_floats(p->plan, p->q, q);
    write_floats(p->plan, p->k, k);
    write_floats(p->plan, p->v, v);
    assert_ok(ingot_write(p->plan, p->starts, starts, s.tokens * sizeof(int32_t)));
    assert_ok(ingot_write(p->plan, p->positions, positions, s.tokens * sizeof(int32_t)));
    assert_ok(ingot_write(p->plan, p->rows, rows, s.tokens * sizeof(int32_t)));
    assert_ok(ingot_submit(p->plan));
    if (checked) {
        float *got = read_floats(p->plan, p->out);
        double tolerance = s.precision == INGOT_PRECISION_F32   ? 1e-5
                           : s.precision == INGOT_PRECISION_F16 ? 2e-3
                                                                : 1e-2;
        assert_close("attention", got, want, s.tokens * q_width, tolerance);
        free(got);
    }
    free(q);
    free(k);
    free(v);
    free(want);
}

static void check(sizes s) {
    problem p = {s, (s.longest + PAGE - 1) / PAGE};
    int64_t numbers = (int64_t)SEQUENCES * s.longest * s.key_heads * s.head_size;
    p.keys = coarse_floats(1, numbers);
    p.values = coarse_floats(2, numbers);
    size_t total = (size_t)SEQUENCES * p.pages, *order = allocate((int64_t)total, sizeof *order);
    ig_epoch_order(3, 0, order, total);
    p.table = allocate((int64_t)total, sizeof *p.table);
    for (size_t i = 0; i < total; i++)
        p.table[i] = (int32_t)order[i % p.pages < SHARED_PAGES ? i % p.pages : i];
    fixture f = fixture_new(s.precision);
    compile(&p, f);

    // The second sequence reads the shared pages in the pass that ends them.
    while (p.lengths[0] + s.tokens <= SHARED_PAGES * PAGE)
        run_pass(&p, (int[]){s.tokens - 1, 0, 0}, true);
    p.lengths[1] = p.lengths[2] = SHARED_PAGES * PAGE - 1;
    run_pass(&p, (int[]){SHARED_PAGES * PAGE - p.lengths[0], 20, 0}, true);
    run_pass(&p, (int[]){1, 2, 5}, true);
    while (p.lengths[0] < s.longest - s.tokens - 3)
        run_pass(&p, (int[]){s.tokens, 0, 0}, false);
    run_pass(&p, (int[]){s.tokens - 2, 1, 1}, true);
    run_pass(&p, (int[]){1, 1, 1}, true);

    ingot_plan_free(p.plan);
    fixture_free(f);
    free(order);
    free(p.table);
    free(p.keys);
    free(p.values);
}

static void prompts_and_single_tokens_see_their_own_sequences(void **state) {
    (void)state;
    check((sizes){INGOT_PRECISION_F32, 6, 2, 10, .longest = 300, .tokens = 72});
    check((sizes){INGOT_PRECISION_BF16, 8, 2, 64, .longest = 200, .tokens = 72});
    check((sizes){INGOT_PRECISION_F16, 10, 2, 32, .longest = 200, .tokens = 72});
    check((sizes){INGOT_PRECISION_F16, 2, 2, 80, .window = 21, .longest = 170, .tokens = 72});
}

static void a_few_tokens_divide_a_long_sequence(void **state) {
    (void)state;
    check((sizes){INGOT_PRECISION_F16, 3, 1, 16, .longest = 1600, .tokens = 8});
}

static void a_few_tokens_take_a_short_sequence_whole(void **state) {
    (void)state;
    check((sizes){INGOT_PRECISION_BF16, 1, 1, 64, .longest = 150, .tokens = 4});
    check((sizes){INGOT_PRECISION_F16, 1, 1, 24, 21, .longest = 70, .tokens = 3, .sinks = true});
    if (!ingot_device_get_info(test_device)->software)
        check((sizes){INGOT_PRECISION_BF16, 8, 2, 256, .longest = 700, .tokens = 4});
}

static void the_plain_kernel_serves_any_case(void **state) {
    (void)state;
    check((sizes){INGOT_PRECISION_F32, 2, 1, 7, 550, .longest = 600, .tokens = 40, .plain = true});
    check((sizes){INGOT_PRECISION_BF16, 1, 1, 520, .longest = 60, .tokens = 40});
}

static void sinks_take_their_share_and_a_cache_can_be_shared(void **state) {
    (void)state;
    check((sizes){INGOT_PRECISION_F32, 6, 2, 10, .longest = 90, .tokens = 40, .sinks = true,
                  .shares = true});
    check((sizes){INGOT_PRECISION_F16, 3, 1, 16, .longest = 1100, .tokens = 8, .sinks = true});
    check((sizes){INGOT_PRECISION_BF16, 8, 2, 64, 21, .longest = 90, .tokens = 40, .sinks = true});
    check((sizes){INGOT_PRECISION_F32, 2, 1, 7, .longest = 60, .tokens = 40, .plain = true,
                  .sinks = true});
}

static void wide_heads_and_many_sharers(void **state) {
    (void)state;
    if (ingot_device_get_info(test_device)->software)
        skip();
    check((sizes){INGOT_PRECISION_BF16, 14, 2, 128, .longest = 1300, .tokens = 24});
    check((sizes){INGOT_PRECISION_BF16, 4, 1, 256, .window = 100, .longest = 300, .tokens = 72});
    check((sizes){INGOT_PRECISION_BF16, 2, 1, 512, .longest = 1100, .tokens = 8, .sinks = true});
    check((sizes){INGOT_PRECISION_F16, 16, 2, 264, .longest = 120, .tokens = 40});
    check((sizes){INGOT_PRECISION_F16, 20, 1, 32, .longest = 90, .tokens = 40});
    check((sizes){INGOT_PRECISION_BF16, 66, 1, 8, .longest = 60, .tokens = 8});
}

// Without a backward pass, a few queries go to the paged kernels; with no_fusion they do not.
static void a_contiguous_cache_is_decoded_alike(void **state) {
    (void)state;
    enum { KEYS = 1100, WIDTH = 64, QUERIES = 2 };
    fixture f = fixture_new(INGOT_PRECISION_BF16);
    float *numbers = coarse_floats(4, 2 * KEYS * WIDTH);
    ingot_tensor q = ingot_constant(f.graph, INGOT_F32, INGOT_SHAPE(QUERIES, 2 * WIDTH), numbers);
    ingot_tensor k = ingot_constant(f.graph, INGOT_F32, INGOT_SHAPE(KEYS, WIDTH), numbers + 1);
    ingot_tensor v =
        ingot_constant(f.graph, INGOT_F32, INGOT_SHAPE(KEYS, WIDTH), numbers + KEYS * WIDTH);
    ingot_attention_desc desc = {
        4, .causal = true,
        .cache_positions =
            ingot_constant(f.graph, INGOT_I32, INGOT_SHAPE(QUERIES), (int32_t[]){20, KEYS - 1})};
    ingot_tensor out = ingot_attention(q, k, v, &desc);
    float *results[2];
    for (int plain = 0; plain < 2; plain++) {
        ingot_plan *plan;
        assert_ok(ingot_compile(f.graph, &(ingot_plan_desc){&out, 1, .no_fusion = plain}, &plan));
        bool paged = false;
        for (size_t i = 0; ingot_plan_launch(plan, i); i++)
            paged |= strstr(ingot_plan_launch(plan, i)->kernel, "paged") != NULL;
        assert_int_equal(paged, !plain);
        assert_ok(ingot_submit(plan));
        results[plain] = read_floats(plan, out);
        ingot_plan_free(plan);
    }
    assert_near("attention", results[0], results[1], QUERIES * 2 * WIDTH, 1e-2);
    free(results[0]);
    free(results[1]);
    free(numbers);
    fixture_free(f);
}

static void wrong_operands_are_refused_and_wrong_pages_are_harmless(void **state) {
    (void)state;
    for (int pages_wide = 1; pages_wide <= 2; pages_wide++) {
        fixture f = fixture_new(INGOT_PRECISION_F32);
        ingot_buffer *cache;
        ingot_buffer_desc room = {INGOT_SHAPE(1, pages_wide * PAGE * 4), INGOT_F32};
        assert_ok(ingot_buffer_new(test_device, &room, &cache));
        ingot_tensor x = ingot_constant(f.graph, INGOT_F32, INGOT_SHAPE(3, 4), (float[12]){1});
#define INTS(...) ingot_constant(f.graph, INGOT_I32, INGOT_SHAPE(3), (int32_t[]){__VA_ARGS__})
        ingot_pages pages = {INTS(INT32_MAX, -5, 7), INTS(0, 2, INT32_MAX),
                             INTS(INT32_MAX, INT32_MIN, 3), INTS(PAGE, INT32_MAX, INT32_MIN)};
        ingot_tensor out = ingot_paged_attention(
            x, x, x, &(ingot_paged_attention_desc){1, .cache = cache, .pages = pages});
        ingot_buffer_free(cache);
        if (pages_wide == 1) {
            assert_refused(ingot_graph_get_status(f.graph), INGOT_ERROR_ARGUMENT, "the cache must");
        } else {
            ingot_plan *plan = plan_for(out);
            assert_ok(ingot_submit(plan));
            check_output(plan, out, (float[12]){0});
            ingot_plan_free(plan);
        }
        fixture_free(f);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(prompts_and_single_tokens_see_their_own_sequences),
        cmocka_unit_test(a_few_tokens_divide_a_long_sequence),
        cmocka_unit_test(a_few_tokens_take_a_short_sequence_whole),
        cmocka_unit_test(the_plain_kernel_serves_any_case),
        cmocka_unit_test(sinks_take_their_share_and_a_cache_can_be_shared),
        cmocka_unit_test(wide_heads_and_many_sharers),
        cmocka_unit_test(a_contiguous_cache_is_decoded_alike),
        cmocka_unit_test(wrong_operands_are_refused_and_wrong_pages_are_harmless),
    };
    return run_on_devices(tests);
}
