// Seeded mutations of good input, for the sanitizers to watch.
#include "base/random.h"
#include "base/sizes.h"
#include "fuzz/targets.h"
#include "support/scratch.h"

#include <stdlib.h>
#include <string.h>

enum {
    ROOM = 2048,
    ROUNDS = 600, // of a target, shared among its seeds
    MOST_TARGETS = 32,
};

// Changes a byte, cuts a piece out, or repeats a piece elsewhere.
static size_t mutate(ig_random *random, char *data, size_t bytes) {
    size_t at = ig_random_below(random, bytes), from = ig_random_below(random, bytes);
    size_t length = ig_random_below(random, IG_MIN(bytes - IG_MAX(at, from), (size_t)12));
    uint64_t kind = ig_random_below(random, 4);
    if (kind < 2) {
        data[at] = kind ? data[from] : (char)ig_random_next(random);
        return bytes;
    }
    if (kind == 2) {
        memmove(data + at, data + at + length, bytes - at - length);
        return bytes - length;
    }
    memmove(data + at + length, data + at, bytes - at);
    memmove(data + at, data + from, length);
    return bytes + length;
}

static void shake(void **state) {
    const fuzz_target *target = *state;
    const char *seed = getenv("INGOT_TEST_SEED");
    ig_random random = {seed ? strtoull(seed, NULL, 10) : 1};
    int seeds = 1, taken = 0, refused = 0;
    while ((size_t)seeds < IG_COUNT(target->seeds) && target->seeds[seeds])
        seeds++;
    for (int round = 0; round < (getenv("INGOT_TEST_THOROUGH") ? 20 : 1) * ROUNDS; round++) {
        ig_string sample = {0};
        fuzz_spell_seed(target->seeds[round % seeds], &sample);
        char data[ROOM];
        size_t bytes = sample.length;
        assert_true(bytes < ROOM / 2);
        memcpy(data, sample.data, bytes);
        ig_string_free(&sample);
        for (int changes = round < seeds ? 0 : 1 + round / seeds % 3; changes > 0; changes--)
            bytes = mutate(&random, data, bytes);
        char *exact = ig_duplicate(data, bytes); // so that a read past its end shows
        bool accepts = target->run((ig_slice){exact, bytes});
        free(exact);
        require(accepts || round >= seeds, "seed %d is refused: %s", round, ingot_error_message());
        ++*(accepts ? &taken : &refused);
    }
    require(taken > 10 && refused > 10, "the mutations reach one side only: %d were taken", taken);
}

int main(void) {
    struct CMUnitTest tests[MOST_TARGETS];
    size_t count = 0;
    for (const fuzz_target *target; count < MOST_TARGETS && (target = fuzz_target_at(count));)
        tests[count++] =
            (struct CMUnitTest){target->name, shake, enter_scratch, leave_scratch, (void *)target};
    return _cmocka_run_group_tests("tests", tests, count, NULL, NULL);
}
