// Packing a step into passes, as separate sequences and as prefix trees.
#include "base/random.h"
#include "base/sizes.h"
#include "data/batches.h"
#include "text/fixtures.h"

#include <string.h>

#define NO INGOT_IGNORE_LABEL
#define assert_rows(type, got, ...)                                                                \
    assert_memory_equal(got, ((type[]){__VA_ARGS__}), sizeof((type[]){__VA_ARGS__}))

enum { MOST_ROWS = 512, MOST_EXAMPLES = 40, LONGEST = 64 };

typedef struct filled {
    int32_t ids[MOST_ROWS], positions[MOST_ROWS], labels[MOST_ROWS];
    float weights[MOST_ROWS];
} filled;

static ig_packer packer;

static ingot_dataset *new_data(void) {
    ingot_dataset *data;
    assert_ok(ingot_dataset_new(NULL, NULL, &data));
    return data;
}

// `prefix` tokens of one id, and then `rest` of another.
static void add_runs(ingot_dataset *data, int32_t first, size_t prefix, int32_t second,
                     size_t rest) {
    int32_t ids[LONGEST];
    for (size_t i = 0; i < prefix + rest; i++)
        ids[i] = i < prefix ? first : second;
    assert_ok(ingot_dataset_add_ids(data, ids, NULL, prefix + rest));
}

// Takes all of the data as a step.
static ig_packed_step pack(const ingot_dataset *data, bool share, int rank, int ranks,
                           size_t limit) {
    size_t order[MOST_EXAMPLES], count = ingot_dataset_get_info(data)->examples;
    ig_epoch_order(0, 0, order, count);
    ig_packed_step step;
    assert_ok(ig_packer_take(&packer, data, order, count, share, ranks));
    assert_ok(ig_packer_pack(&packer, rank, limit, &step));
    return step;
}

static const filled *fill(size_t pass) {
    static filled f;
    assert_ok(ig_packer_fill(&packer, pass,
                             &(ig_pass_rows){MOST_ROWS, f.ids, f.positions, f.labels, f.weights}));
    return &f;
}

// Id 0 is both the padding and, here, a token that is learned.
static void labels_shift_within_an_example_and_padding_is_masked_by_place(void **state) {
    (void)state;
    ingot_dataset *data = new_data();
    assert_ok(ingot_dataset_add_ids(data, (int32_t[]){5, 0}, NULL, 2));
    assert_ok(ingot_dataset_add_ids(data, (int32_t[]){1, 2, 3, 0}, (int32_t[]){NO, NO, 3, 0}, 4));
    ig_packed_step step = pack(data, false, 0, 1, 8);
    assert_true(step.pass_count == 1 && step.tokens == 6 && step.targets == 3);
    const filled *f = fill(0);
    assert_rows(int32_t, f->ids, 1, 2, 3, 0, 5, 0, 0, 0);
    assert_rows(int32_t, f->labels, NO, 3, 0, NO, 0, NO, NO, NO);
    assert_rows(int32_t, f->positions, 0, 1, 2, 3, 0, 1, 0, 0);
    assert_ok(ig_packer_take(&packer, data, (size_t[]){1}, 1, false, 1));
    assert_refused(ig_packer_pack(&packer, 0, 3, &step), INGOT_ERROR_ARGUMENT,
                   "4 tokens does not fit a pass of 3");
    ingot_dataset_free(data);
}

static void unrelated_sequences_are_packed_once_and_no_pass_is_needless(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 50; seed++) {
        ig_random random = {seed};
        size_t lengths[MOST_EXAMPLES];
        ingot_dataset *data = new_data();
        for (int32_t i = 0; i < MOST_EXAMPLES; i++)
            add_runs(data, i, lengths[i] = 2 + ig_random_below(&random, 14 + seed), 0, 0);
        ig_packed_step step = pack(data, seed % 2, 0, 1, LONGEST);
        assert_true(step.rows == step.tokens && step.targets == step.tokens - MOST_EXAMPLES);
        for (size_t pass = 0; pass < step.pass_count; pass++) {
            const filled *f = fill(pass);
            for (size_t row = 0, before = LONGEST; row < step.pass_rows[pass]; row++) {
                size_t left = lengths[f->ids[row]]--;
                assert_int_equal(f->labels[row], left > 1 ? f->ids[row] : NO);
                if (f->positions[row] > 0)
                    continue;
                require(left <= before, "seed %d: a pass is not longest first", (int)seed);
                require(pass == 0 || step.pass_rows[pass - 1] + left > LONGEST,
                        "seed %d: an example would fit an earlier pass", (int)seed);
                before = left;
            }
        }
        assert_memory_equal(lengths, (size_t[MOST_EXAMPLES]){0}, sizeof lengths);
        ingot_dataset_free(data);
    }
}

static void a_shared_row_has_one_label_and_counts_its_targets(void **state) {
    (void)state;
    ingot_dataset *data = new_data();
    assert_ok(ingot_dataset_add_ids(data, (int32_t[]){1, 2, 3, 4, 5, 6},
                                    (int32_t[]){NO, NO, 3, 4, 5, 6}, 6));
    assert_ok(ingot_dataset_add_ids(data, (int32_t[]){1, 2, 3, 7, 8}, NULL, 5));
    assert_ok(ingot_dataset_add_ids(data, (int32_t[]){1, 2, 3, 7, 8}, NULL, 5));
    assert_ok(ingot_dataset_add_ids(data, (int32_t[]){1, 2, 3}, (int32_t[]){NO, 2, 9}, 3));
    ig_packed_step step = pack(data, true, 0, 1, 11);
    assert_true(step.pass_count == 1 && step.rows == 11 && step.tokens == 19 && step.targets == 14);
    const filled *f = fill(0);
    assert_rows(int32_t, f->ids, 1, 2, 3, 4, 5, 6, 3, 7, 8, 2, 3, 0);
    assert_rows(int32_t, f->positions, 0, 1, 2, 3, 4, 5, 2, 3, 4, 1, 2, 0);
    assert_rows(int32_t, f->labels, 2, 3, 4, 5, 6, NO, 7, 8, NO, 9, NO, NO);
    assert_rows(float, f->weights, 3, 3, 1, 1, 1, 0, 2, 2, 0, 1, 0, 0);
    ingot_dataset_free(data);
}

// A target is known by its label and by all the tokens that it follows.
static uint64_t hash_target(const int32_t *ids, size_t count, int32_t label) {
    return ig_hash((uint64_t)label, ids, count * sizeof *ids);
}

// Adds an example of few distinct ids, and gives the sum of the hashes of its targets.
static uint64_t add_random(ingot_dataset *data, ig_random *random) {
    int32_t ids[LONGEST], labels[LONGEST];
    size_t length = 2 + ig_random_below(random, 20);
    uint64_t sum = 0;
    for (size_t i = 0; i < length; i++) {
        ids[i] = ig_random_below(random, 6) == 0;
        uint64_t kind = ig_random_below(random, 30);
        labels[i] = kind == 0 ? 2 : kind < 10 && i + 1 < length ? NO : ids[i];
        sum += i > 0 && labels[i] != NO ? hash_target(ids, i, labels[i]) : 0;
    }
    assert_ok(ingot_dataset_add_ids(data, ids, labels, length));
    return sum;
}

static uint64_t hash_pass(size_t pass) {
    const filled *f = fill(pass);
    int32_t path[LONGEST];
    uint64_t sum = 0;
    for (size_t row = 0; row < MOST_ROWS; row++) {
        assert_in_range(f->positions[row], 0, row ? f->positions[row - 1] + 1 : 0);
        assert_int_equal(f->labels[row] == NO, f->weights[row] == 0);
        path[f->positions[row]] = f->ids[row];
        sum += (uint64_t)f->weights[row] *
               hash_target(path, (size_t)f->positions[row] + 1, f->labels[row]);
    }
    return sum;
}

static void trees_keep_every_target_over_any_passes_and_ranks(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 200; seed++) {
        ig_random random = {seed};
        ingot_dataset *data = new_data();
        uint64_t wanted = 0, found = 0;
        for (size_t i = 0; i <= seed % MOST_EXAMPLES; i++)
            wanted += add_random(data, &random);
        size_t limit = 21 + ig_random_below(&random, 200);
        for (int rank = 0, ranks = 1 + (int)(seed % 3); rank < ranks; rank++) {
            ig_packed_step step = pack(data, true, rank, ranks, limit);
            for (size_t pass = 0; pass < step.pass_count; pass++) {
                assert_in_range(step.pass_rows[pass], 1, limit);
                found += hash_pass(pass);
            }
        }
        require(found == wanted, "seed %d: the targets differ", (int)seed);
        ingot_dataset_free(data);
    }
}

// Each group is a prompt of 41 tokens and five answers of 9, and so a tree of 40 + 5 * 10 rows.
static ingot_dataset *in_groups(int32_t groups) {
    ingot_dataset *data = new_data();
    for (int32_t i = 0; i < 5 * groups; i++)
        add_runs(data, i % groups, 41, 100 + i, 9);
    return data;
}

static void sequences_with_a_prefix_in_common_stay_together(void **state) {
    (void)state;
    ingot_dataset *data = in_groups(4);
    assert_rows(size_t, pack(data, true, 0, 1, 160).pass_rows, 90, 90, 90, 90);
    assert_rows(size_t, pack(data, true, 0, 1, 200).pass_rows, 180, 180);
    assert_rows(size_t, pack(data, true, 0, 1, 70).pass_rows, 70, 60, 70, 60, 70, 60, 70, 60);
    for (int rank = 0; rank < 4; rank++)
        assert_int_equal(pack(data, true, rank, 4, MOST_ROWS).rows, 90);
    ingot_dataset_free(data);
}

static void ranks_divide_one_tree_evenly(void **state) {
    (void)state;
    ingot_dataset *data = in_groups(1);
    for (int rank = 0; rank < 6; rank++)
        assert_int_equal(pack(data, true, rank, 6, MOST_ROWS).rows, rank < 5 ? 50 : 0);
    assert_int_equal(pack(data, true, 0, 2, MOST_ROWS).rows, 70);
    assert_int_equal(pack(data, true, 1, 2, MOST_ROWS).rows, 60);
    ingot_dataset_free(data);
}

static void passes_are_sized_for_the_rows_that_are_computed(void **state) {
    (void)state;
    ingot_dataset *data = in_groups(1);
    for (int share = 0; share < 2; share++) {
        ig_batches batches;
        ig_buckets buckets;
        assert_ok(ig_batches_init(&batches, data, 5, true, 0, NULL));
        assert_ok(ig_batches_survey(&batches, share));
        assert_ok(ig_buckets_choose(&batches, 2048, &buckets));
        assert_true(buckets.count == 1 && buckets.rows[0] == (share ? 96 : 256));
        ig_batches_free(&batches);
    }
    ingot_dataset_free(data);
}

// The first thousand steps have one token in common, which is too little.
static void a_survey_finds_prefixes_anywhere_in_an_epoch(void **state) {
    (void)state;
    ingot_dataset *data = new_data();
    for (size_t round = 0; round < 2; round++) {
        for (int32_t i = 0; i < 2000; i++)
            add_runs(data, 0, round ? 40 : 2, 1 + i, 24);
        ig_batches batches;
        assert_ok(ig_batches_init(&batches, data, 2, false, 0, NULL));
        assert_ok(ig_batches_survey(&batches, true));
        assert_int_equal(batches.trees, round);
        ig_batches_free(&batches);
    }
    ingot_dataset_free(data);
}

static int free_packer(void **state) {
    (void)state;
    ig_packer_free(&packer);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(labels_shift_within_an_example_and_padding_is_masked_by_place),
        cmocka_unit_test(unrelated_sequences_are_packed_once_and_no_pass_is_needless),
        cmocka_unit_test(a_shared_row_has_one_label_and_counts_its_targets),
        cmocka_unit_test(trees_keep_every_target_over_any_passes_and_ranks),
        cmocka_unit_test(sequences_with_a_prefix_in_common_stay_together),
        cmocka_unit_test(ranks_divide_one_tree_evenly),
        cmocka_unit_test(passes_are_sized_for_the_rows_that_are_computed),
        cmocka_unit_test(a_survey_finds_prefixes_anywhere_in_an_epoch),
    };
    return cmocka_run_group_tests(tests, NULL, free_packer);
}
