#include "base/pool.h"
#include "base/sizes.h"
#include "base/system.h"
#include "base/thread.h"
#include "support/check.h"

#include <stdatomic.h>

enum { MOST_THREADS = 9, MOST_INDICES = 1000 };

typedef struct tally {
    int threads;
    int visits[MOST_INDICES]; // not atomic: the end of a loop must publish them
    atomic_bool inside[MOST_THREADS];
    atomic_bool clashed;
} tally;

static void visit(void *context, size_t index, int thread) {
    tally *seen = context;
    if (thread < 0 || thread >= seen->threads || atomic_exchange(&seen->inside[thread], true)) {
        seen->clashed = true;
        return;
    }
    seen->visits[index]++;
    if (index % 251 == 250)
        ig_thread_yield(); // lets others in, even on one core
    seen->inside[thread] = false;
}

static void every_index_runs_once(void **state) {
    (void)state;
    const int threads[] = {1, 2, 3, MOST_THREADS};
    const size_t counts[] = {0, 1, 2, 3, 8, 10, 61, MOST_INDICES};
    for (size_t t = 0; t < IG_COUNT(threads); t++) {
        ig_pool *pool;
        assert_ok(ig_pool_new(threads[t], &pool));
        assert_int_equal(ig_pool_threads(pool), threads[t]);
        for (size_t turn = 0; turn < 30 * IG_COUNT(counts); turn++) {
            size_t count = counts[turn % IG_COUNT(counts)];
            tally seen = {threads[t]};
            ig_pool_run(pool, count, visit, &seen);
            assert_false(seen.clashed);
            for (size_t i = 0; i < MOST_INDICES; i++)
                require(seen.visits[i] == (i < count), "%d threads ran %zu of %zu %d times",
                        threads[t], i, count, seen.visits[i]);
        }
        ig_pool_free(pool);
    }
}

typedef struct meeting {
    int expected;
    atomic_int arrived;
    atomic_bool gave_up;
} meeting;

static void meet(void *context, size_t index, int thread) {
    (void)index, (void)thread;
    meeting *all = context;
    all->arrived++;
    for (double until = ig_seconds() + 60; all->arrived < all->expected && !all->gave_up;) {
        ig_thread_yield();
        if (ig_seconds() > until)
            all->gave_up = true;
    }
}

static void sleep_briefly(void) {
    ig_mutex lock = IG_MUTEX_INIT;
    ig_condition never;
    ig_condition_init(&never);
    ig_lock(&lock);
    ig_condition_wait_for(&never, &lock, 0.02);
    ig_unlock(&lock);
    ig_condition_destroy(&never);
}

// No task ends until all have begun, so the loop ends only if every thread takes part.
static void sleeping_threads_wake_and_run_together(void **state) {
    (void)state;
    ig_pool *pool;
    assert_ok(ig_pool_new(4, &pool));
    for (int turn = 0; turn < 6; turn++) {
        if (turn % 2)
            sleep_briefly();
        meeting all = {.expected = 4};
        ig_pool_run(pool, 4, meet, &all);
        assert_false(all.gave_up);
    }
    sleep_briefly();
    ig_pool_free(pool);
}

static void zero_threads_means_one_a_core(void **state) {
    (void)state;
    ig_pool *pool;
    assert_ok(ig_pool_new(0, &pool));
    assert_int_equal(ig_pool_threads(pool), ig_core_count());
    ig_pool_free(pool);
    ig_pool_free(NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_index_runs_once),
        cmocka_unit_test(sleeping_threads_wake_and_run_together),
        cmocka_unit_test(zero_threads_means_one_a_core),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
