// Data sets made in memory.
#include "base/file.h"
#include "base/random.h"
#include "base/sizes.h"
#include "data/examples.h"
#include "data/packing.h"
#include "text/fixtures.h"

#include <stdlib.h>
#include <string.h>

#define NO INGOT_IGNORE_LABEL
#define assert_ids(got, ...)                                                                       \
    assert_memory_equal(got, ((int32_t[]){__VA_ARGS__}), sizeof((int32_t[]){__VA_ARGS__}))

static void examples_are_cut_dropped_and_counted(void **state) {
    (void)state;
    ingot_tokenizer *tokenizer = letter_tokenizer(NULL);
    ingot_dataset *dataset;
    assert_ok(ingot_dataset_new(tokenizer, &(ingot_dataset_desc){.max_length = 5}, &dataset));
    assert_ok(ingot_dataset_add_text(dataset, NULL, "ab"));
    assert_ok(ingot_dataset_add_text(dataset, "ab", "cdef"));
    assert_ok(ingot_dataset_add_text(dataset, "abcd", "e"));
    assert_ok(ingot_dataset_add_text(dataset, "a", ""));
    assert_ok(ingot_dataset_add_ids(dataset, (int32_t[]){'a'}, NULL, 1));
    assert_string_equal(examples_text(tokenizer, dataset), "«<s>ab</s>»\n<s>ab«cd»\n<s>a«</s>»\n");
    const ingot_dataset_info *summary = ingot_dataset_get_info(dataset);
    assert_true(summary->examples == 3 && summary->longest == 5 && summary->tokens == 12);
    assert_true(summary->targets == 6 && summary->cut == 1 && summary->dropped == 2);

    put_file("long.jsonl", "{\"prompt\": \"abcd\", \"completion\": \"e\"}");
    assert_refused(ingot_dataset_add_file(dataset, "long.jsonl"), INGOT_ERROR_FORMAT,
                   "raise `max_length`");
    assert_int_equal(summary->dropped, 2);
    ingot_dataset_free(dataset);
    ingot_tokenizer_close(tokenizer);
}

static void ids_and_labels_of_every_width_come_back(void **state) {
    (void)state;
    const int32_t largest[] = {255, 256, 65535, 65536, (1 << 24) - 1, 1 << 24, INT32_MAX};
    ingot_dataset *dataset;
    assert_ok(ingot_dataset_new(NULL, NULL, &dataset));
    for (size_t i = 0; i < 2 * IG_COUNT(largest); i++) {
        int32_t top = largest[i / 2], ids[9], labels[9];
        int32_t given[9] = {0, top, 1, 2, 3, 4, 5, 6, 7};
        int32_t wanted[9] = {NO, top, NO, 2, 3, NO, NO, NO, i % 2 ? 0 : 7};
        assert_ok(ingot_dataset_add_ids(dataset, given, wanted, 9));
        assert_int_equal(example_at(dataset, i, ids, labels), 9);
        assert_memory_equal(ids, given, sizeof ids);
        assert_memory_equal(labels, wanted, sizeof labels);
    }
    ingot_dataset_free(dataset);
}

static void wrong_calls_are_refused(void **state) {
    (void)state;
    ingot_dataset *dataset, *other;
    assert_refused(ingot_dataset_new(NULL, &(ingot_dataset_desc){.max_length = 1}, &dataset),
                   INGOT_ERROR_ARGUMENT, "not 1");
    assert_ok(ingot_dataset_new(NULL, &(ingot_dataset_desc){.vocabulary = 10}, &dataset));
    assert_refused(ingot_dataset_add_ids(dataset, (int32_t[]){1, 10}, NULL, 2), INGOT_ERROR_FORMAT,
                   "token id 10 is outside");
    assert_refused(ingot_dataset_add_ids(dataset, (int32_t[]){1, 2}, (int32_t[]){1, -1}, 2),
                   INGOT_ERROR_FORMAT, "label -1");
    assert_refused(ingot_dataset_add_text(dataset, NULL, "a"), INGOT_ERROR_ARGUMENT,
                   "needs a tokenizer");
    assert_refused(ingot_dataset_split(dataset, 1, 0, &other), INGOT_ERROR_ARGUMENT,
                   "between 0 and 1");
    assert_refused(ingot_dataset_split(dataset, 0.5, 0, &other), INGOT_ERROR_ARGUMENT,
                   "at least 2");
    assert_refused(ingot_dataset_read(dataset, 0, NULL, NULL, NULL), INGOT_ERROR_ARGUMENT,
                   "no example 0 in a data set of 0");
    ingot_dataset_free(dataset);
}

// Example i is the id i, `lengths[i]` times.
static ingot_dataset *numbered(const size_t *lengths, size_t count) {
    ingot_dataset *dataset;
    assert_ok(ingot_dataset_new(NULL, NULL, &dataset));
    for (size_t i = 0; i < count; i++) {
        int32_t ids[64];
        for (size_t j = 0; j < lengths[i]; j++)
            ids[j] = (int32_t)i;
        assert_ok(ingot_dataset_add_ids(dataset, ids, NULL, lengths[i]));
    }
    return dataset;
}

static void the_fingerprint_follows_ids_labels_and_order(void **state) {
    (void)state;
    const int32_t examples[][2][2] = {
        {{1, 2}, {3, 4}}, {{3, 4}, {1, 2}}, {{1, 2}, {3, 5}}, {{1, 2}, {3, 4}}};
    uint64_t seen[IG_COUNT(examples)];
    for (size_t i = 0; i < IG_COUNT(examples); i++) {
        ingot_dataset *dataset;
        assert_ok(ingot_dataset_new(NULL, NULL, &dataset));
        assert_ok(
            ingot_dataset_add_ids(dataset, examples[i][0], i == 3 ? (int32_t[]){NO, 2} : NULL, 2));
        assert_ok(ingot_dataset_add_ids(dataset, examples[i][1], NULL, 2));
        seen[i] = ingot_dataset_get_info(dataset)->fingerprint;
        for (size_t j = 0; j < i; j++)
            assert_true(seen[j] != seen[i]);
        ingot_dataset_free(dataset);
    }
    // Checkpoints hold it, and the order of an epoch: a change to either stops them resuming.
    assert_int_equal(seen[0], 0x41ff1114d85cfb13);
    size_t order[6];
    ig_epoch_order(0, 0, order, 6);
    assert_memory_equal(order, ((size_t[]){1, 4, 3, 2, 5, 0}), sizeof order);
}

static void a_held_out_share_is_taken_from_the_rest(void **state) {
    (void)state;
    const size_t lengths[10] = {2, 3, 4, 5, 6, 7, 8, 9, 10, 11}, shares[] = {1, 3, 9};
    const double fractions[] = {0.001, 0.3, 0.999};
    for (size_t round = 0; round < IG_COUNT(shares); round++) {
        ingot_dataset *sets[2] = {numbered(lengths, 10)};
        assert_ok(ingot_dataset_split(sets[0], fractions[round], 7, &sets[1]));
        assert_int_equal(ingot_dataset_get_info(sets[1])->examples, shares[round]);
        assert_int_equal(
            ingot_dataset_get_info(sets[0])->tokens + ingot_dataset_get_info(sets[1])->tokens, 65);
        unsigned found = 0;
        for (int side = 0; side < 2; side++) {
            int32_t ids[64];
            for (size_t i = 0, length; (length = example_at(sets[side], i, ids, NULL)); i++) {
                assert_int_equal(length, ids[length - 1] + 2);
                found += 1U << ids[0];
            }
            ingot_dataset_free(sets[side]);
        }
        assert_int_equal(found, 1023);
    }
}

// Example i has the ids {kinds[i], 1, 2}. Every other one has other labels.
static ingot_dataset *of_kinds(const int32_t *kinds, size_t count) {
    ingot_dataset *dataset;
    assert_ok(ingot_dataset_new(NULL, NULL, &dataset));
    for (size_t i = 0; i < count; i++)
        assert_ok(ingot_dataset_add_ids(dataset, (int32_t[]){kinds[i], 1, 2},
                                        i % 2 ? (int32_t[]){NO, NO, 2} : NULL, 3));
    return dataset;
}

// A bit for each kind that it has. Frees the data set.
static uint64_t kinds_in(ingot_dataset *dataset) {
    uint64_t found = 0;
    int32_t ids[3];
    for (size_t i = 0; example_at(dataset, i, ids, NULL); i++)
        found |= (uint64_t)1 << ids[0];
    ingot_dataset_free(dataset);
    return found;
}

static void examples_with_the_same_ids_stay_on_one_side(void **state) {
    (void)state;
    int32_t kinds[90];
    for (uint64_t seed = 0; seed < 20; seed++) {
        for (int32_t i = 0; i < 90; i++) // 15 kinds three times each, and one that is half of all
            kinds[i] = i < 45 ? i % 15 : 15;
        ingot_dataset *dataset = of_kinds(kinds, 90), *held_out;
        assert_ok(ingot_dataset_split(dataset, 0.1, seed, &held_out));
        assert_int_equal(ingot_dataset_get_info(held_out)->examples, 9);
        assert_int_equal(kinds_in(dataset) ^ kinds_in(held_out), 0xffff);
    }
    // No group fits the share, so the smallest is taken.
    ingot_dataset *dataset = of_kinds((int32_t[]){0, 0, 0, 0, 1, 1, 1}, 7), *held_out;
    assert_ok(ingot_dataset_split(dataset, 0.01, 0, &held_out));
    assert_int_equal(kinds_in(held_out), 2);
    assert_refused(ingot_dataset_split(dataset, 0.5, 0, &held_out), INGOT_ERROR_ARGUMENT,
                   "all 4 examples are the same");
    assert_int_equal(kinds_in(dataset), 1);
}

// Checkpoints depend on it: the held-out examples are the first of an epoch that is never reached.
static void distinct_examples_are_held_out_by_their_place(void **state) {
    (void)state;
    int32_t kinds[40];
    size_t order[40];
    for (int32_t i = 0; i < 40; i++)
        kinds[i] = i;
    ig_epoch_order(5, UINT64_MAX, order, 40);
    uint64_t wanted = 0;
    for (size_t i = 0; i < 10; i++)
        wanted |= (uint64_t)1 << order[i];
    ingot_dataset *dataset = of_kinds(kinds, 40), *held_out;
    assert_ok(ingot_dataset_split(dataset, 0.25, 5, &held_out));
    assert_int_equal(kinds_in(held_out), wanted);
    ingot_dataset_free(dataset);
}

static void trained_examples_are_excluded_unless_all_are(void **state) {
    (void)state;
    ingot_dataset *trained = of_kinds((int32_t[]){1, 2, 3}, 3);
    ingot_dataset *some = of_kinds((int32_t[]){2, 5, 2, 3}, 4),
                  *all = of_kinds((int32_t[]){3, 1}, 2);
    size_t shared;
    assert_ok(ingot_dataset_exclude(some, trained, &shared));
    assert_true(shared == 3 && kinds_in(some) == 1 << 5);
    assert_ok(ingot_dataset_exclude(all, trained, &shared));
    assert_true(shared == 2 && kinds_in(all) == (1 << 3 | 1 << 1));
    assert_int_equal(kinds_in(trained), 14);
}

typedef struct run_of {
    size_t count, length;
    size_t prompt; // ids that are not trained on
} run_of;

static ingot_dataset *of_lengths(ingot_dataset_desc desc, const run_of runs[3]) {
    static int32_t ids[20000], labels[20000];
    ingot_dataset *dataset;
    assert_ok(ingot_dataset_new(NULL, &desc, &dataset));
    for (const run_of *run = runs; run < runs + 3; run++) {
        for (size_t i = 0; i < run->length; i++) {
            ids[i] = (int32_t)(i / 10); // so that cutting changes the width of an id
            labels[i] = i < run->prompt ? NO : ids[i];
        }
        for (size_t i = 0; i < run->count; i++)
            assert_ok(ingot_dataset_add_ids(dataset, ids, labels, run->length));
    }
    return dataset;
}

static void the_length_follows_answers_but_not_outliers(void **state) {
    (void)state;
    const struct {
        run_of runs[3];
        int64_t limit, length;
    } cases[] = {
        {{{20, 100, 5}}, 32768, 2048},
        {{{20, 100, 5}}, 64, 64},
        {{{1, 3000, 5}}, 32768, 3072},
        {{{20, 100, 5}, {2, 3000, 5}, {1, 3000, 2500}}, 32768, 2048},
        {{{20, 100, 5}, {4, 3000, 2500}}, 32768, 3072},
        {{{20, 3000, 5}, {1, 5000, 5}, {2, 20000, 5}}, 32768, 5120},
        {{{1000, 10, 5}, {8, 20000, 5}}, 32768, 2048},
        {{{1000, 10, 5}, {5, 2100, 5}, {4, 20000, 5}}, 32768, 2304},
        {{{20, 20000, 5}}, 8000, 8000},
        {{{20, 20000, 0}}, 32768, 2048},
    };
    for (size_t i = 0; i < IG_COUNT(cases); i++) {
        ingot_dataset *fitted =
            of_lengths((ingot_dataset_desc){.length_limit = cases[i].limit}, cases[i].runs);
        ingot_dataset *given =
            of_lengths((ingot_dataset_desc){cases[i].length, .length_limit = 99999}, cases[i].runs);
        assert_ok(ingot_dataset_fit_length(fitted, NULL));
        assert_ok(ingot_dataset_fit_length(given, NULL));
        const ingot_dataset_info *got = ingot_dataset_get_info(fitted);
        // The counts have no padding between them.
        require(
            !memcmp(got, ingot_dataset_get_info(given), offsetof(ingot_dataset_info, objective)),
            "case %zu has the length %d, or was cut in another way", i, (int)got->max_length);
        ingot_dataset_free(fitted);
        ingot_dataset_free(given);
    }
    ingot_dataset_desc desc = {.length_limit = 32768};
    ingot_dataset *data = of_lengths(desc, (run_of[3]){{20, 100, 5}, {1, 9000, 5}});
    ingot_dataset *held_out = of_lengths(desc, (run_of[3]){{5, 4000, 5}});
    assert_ok(ingot_dataset_fit_length(data, held_out));
    assert_int_equal(ingot_dataset_get_info(data)->longest, 4096);
    assert_int_equal(ingot_dataset_get_info(held_out)->max_length, 4096);
    ingot_dataset_free(data);
    ingot_dataset_free(held_out);
}

static void an_example_of_several_sequences_is_one_in_a_batch_and_a_split(void **state) {
    (void)state;
    ingot_dataset *dataset, *held_out;
    put_file("a.jsonl",
             "{\"input_ids\": [1, 2, 3, 4, 300, 6, 7, 8, 9], \"seq_lengths\": [2, 1, 6]}\n"
             "{\"input_ids\": [10, 11, 12]}");
    assert_ok(ingot_dataset_new(NULL, &(ingot_dataset_desc){.max_length = 4}, &dataset));
    assert_ok(ingot_dataset_add_file(dataset, "a.jsonl"));
    const ingot_dataset_info *info = ingot_dataset_get_info(dataset);
    assert_true(info->examples == 2 && info->sequences == 3 && info->longest == 4);
    assert_true(info->tokens == 9 && info->targets == 6 && info->cut == 1);
    int32_t ids[6], labels[6], positions[6];
    assert_int_equal(example_at(dataset, 0, ids, NULL), 4);
    assert_ids(ids, 4, 300, 6, 7);
    assert_refused(ingot_dataset_read_sequence(dataset, 0, 2, ids, NULL, NULL),
                   INGOT_ERROR_ARGUMENT, "no sequence 2 in an example of 2");

    ig_packer packer = {0};
    ig_packed_step step;
    assert_ok(ig_packer_take(&packer, dataset, (size_t[]){0}, 1, false, 1));
    assert_ok(ig_packer_pack(&packer, 0, 6, &step));
    assert_ok(
        ig_packer_fill(&packer, 0, &(ig_pass_rows){6, ids, positions, labels, (float[6]){0}}));
    assert_ids(ids, 4, 300, 6, 7, 1, 2);
    assert_ids(labels, 300, 6, 7, NO, 2, NO);
    assert_ids(positions, 0, 1, 2, 3, 0, 1);
    assert_ok(ig_packer_take(&packer, dataset, (size_t[]){0}, 1, false, 1));
    assert_ok(ig_packer_pack(&packer, 0, 4, &step));
    assert_true(step.pass_count == 2 && step.pass_rows[1] == 2 && step.targets == 4);
    ig_packer_free(&packer);

    assert_ok(ingot_dataset_split(dataset, 0.5, 0, &held_out));
    const ingot_dataset_info *other = ingot_dataset_get_info(held_out);
    assert_true(info->examples == 1 && other->examples == 1 &&
                info->sequences * other->sequences == 2);
    ingot_dataset_free(ig_dataset_hold(dataset));
    assert_int_equal(info->tokens + other->tokens, 9);
    ingot_dataset_free(dataset);
    ingot_dataset_free(held_out);
}

static void each_epoch_is_a_fair_shuffle(void **state) {
    (void)state;
    int places[4][4] = {{0}};
    for (uint64_t draw = 0; draw < 4000; draw++) {
        size_t order[4];
        ig_epoch_order(draw % 40, draw / 40, order, 4);
        assert_int_equal((1 << order[0]) + (1 << order[1]) + (1 << order[2]) + (1 << order[3]), 15);
        for (size_t i = 0; i < 4; i++)
            places[i][order[i]]++;
    }
    for (size_t i = 0; i < 16; i++)
        assert_in_range(places[i / 4][i % 4], 880, 1120);
}

enum { WIDE = 5000 }; // ids: longer than one read of an example

// Examples differ in length, in the width of their ids and in the form of their labels.
static size_t draw_example(size_t index, int32_t *ids, int32_t *labels) {
    size_t length = WIDE - index % 9;
    for (size_t i = 0; i < length; i++) {
        ids[i] = (int32_t)((index * 7919 + i * 104729) % (index % 5 ? INT32_MAX : 60000));
        labels[i] =
            index % 3 && i % 7 == 2 ? INGOT_IGNORE_LABEL : ids[i] / (index % 3 == 2 ? 2 : 1);
    }
    ids[0] = labels[0] = (int32_t)index;
    return length;
}

static void assert_drawn(const ingot_dataset *dataset) {
    static int32_t got[2][WIDE], want[2][WIDE];
    for (size_t i = 0; i < ingot_dataset_get_info(dataset)->examples; i++) {
        size_t length = example_at(dataset, i, got[0], i % 2 ? got[1] : NULL);
        if (i % 2 == 0)
            assert_int_equal(example_at(dataset, i, NULL, got[1]), length);
        assert_int_equal(draw_example((size_t)got[0][0], want[0], want[1]), length);
        require(!memcmp(got[0], want[0], length * 4) && !memcmp(got[1], want[1], length * 4),
                "example %zu came back changed", i);
    }
}

static ingot_status add_drawn(ingot_dataset *dataset, size_t until) {
    static int32_t ids[WIDE], labels[WIDE];
    for (size_t i = ingot_dataset_get_info(dataset)->examples; i < until; i++)
        IG_TRY(ingot_dataset_add_ids(dataset, ids, labels, draw_example(i, ids, labels)));
    return INGOT_OK;
}

static void examples_beyond_memory_go_to_a_nameless_file(void **state) {
    (void)state;
    enum { EXAMPLES = 900 };
    ingot_dataset *dataset, *held_out;
    assert_ok(ingot_dataset_new(NULL, &(ingot_dataset_desc){WIDE}, &dataset));
    setenv("TMPDIR", "spill", 1);
    assert_refused(add_drawn(dataset, EXAMPLES), INGOT_ERROR_IO, "in spill: No such file");
    assert_ok(ig_folder_create("spill"));
    assert_ok(add_drawn(dataset, EXAMPLES));
    unsetenv("TMPDIR");
#ifndef _WIN32 // where the file keeps a name until it is closed
    assert_folder_holds("spill", "");
#endif
    const ig_spool *bytes = &ig_dataset_examples(dataset)->bytes;
    assert_true(bytes->filed > 0 && bytes->tail.count <= IG_SPOOL_BYTES);
    assert_ok(ingot_dataset_split(dataset, 0.1, 1, &held_out));
    assert_int_equal(ingot_dataset_get_info(dataset)->examples, EXAMPLES * 9 / 10);
    assert_drawn(dataset);
    assert_drawn(held_out);
    ingot_dataset_free(dataset);
    ingot_dataset_free(held_out);
}

// As when a file fails after some of its examples have gone to the disk.
static void a_spool_is_cut_back_into_its_file(void **state) {
    (void)state;
    ig_spool spool = {0};
    uint8_t *room;
    assert_ok(ig_spool_append(&spool, "kept", 4));
    assert_ok(ig_spool_extend(&spool, IG_SPOOL_BYTES, &room));
    assert_int_equal(spool.filed, 4);
    ig_spool_cut(&spool, 3);
    assert_ok(ig_spool_append(&spool, "i!", 3));
    char text[6];
    assert_ok(ig_spool_read(&spool, 0, text, sizeof text));
    assert_string_equal(text, "kepi!");
    ig_spool_free(&spool);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(examples_are_cut_dropped_and_counted),
        cmocka_unit_test(ids_and_labels_of_every_width_come_back),
        cmocka_unit_test(wrong_calls_are_refused),
        cmocka_unit_test(the_fingerprint_follows_ids_labels_and_order),
        cmocka_unit_test(a_held_out_share_is_taken_from_the_rest),
        cmocka_unit_test(examples_with_the_same_ids_stay_on_one_side),
        cmocka_unit_test(distinct_examples_are_held_out_by_their_place),
        cmocka_unit_test(trained_examples_are_excluded_unless_all_are),
        cmocka_unit_test(the_length_follows_answers_but_not_outliers),
        scratch_test(an_example_of_several_sequences_is_one_in_a_batch_and_a_split),
        cmocka_unit_test(each_epoch_is_a_fair_shuffle),
        scratch_test(examples_beyond_memory_go_to_a_nameless_file),
        scratch_test(a_spool_is_cut_back_into_its_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
