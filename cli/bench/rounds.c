// Timing a plan whose runs are too short to time one by one.
#include "bench/bench.h"
#include "platform.h"
#include "timing.h"

#include <math.h>

enum { ROUNDS = 5 };

static const double ROUND_SECONDS = 0.2;

// Steps queue up behind each other, as in a loop that reads its loss only now and then.
static outcome time_round(const session *run, ingot_plan *plan, size_t steps,
                          double *seconds_a_step) {
    double start = seconds_running();
    for (size_t i = 0; i < steps; i++)
        TRY(check(ingot_submit(plan)));
    TRY(check(ingot_device_wait(run->device)));
    *seconds_a_step = (seconds_running() - start) / (double)steps;
    return SUCCESS;
}

outcome time_plan(const session *run, ingot_plan *plan, int64_t items, timings *out) {
    double seconds;
    TRY(time_round(run, plan, 1, &seconds));
    out->first_step_seconds = seconds_running();
    do {
        TRY(time_round(run, plan, (size_t)ceil(ROUND_SECONDS / 10 / seconds), &seconds));
    } while (seconds_running() - out->first_step_seconds < WARM_UP_SECONDS);

    out->steps =
        (size_t)whole_or(run->flags.steps, ROUNDS * (int64_t)ceil(ROUND_SECONDS / seconds));
    size_t rounds = MIN(out->steps, (size_t)ROUNDS);
    double times[ROUNDS];
    for (size_t i = 0; i < rounds; i++)
        TRY(time_round(run, plan, (out->steps + i) / rounds, &times[i]));
    out->seconds = median(times, rounds);
    out->fastest = times[0];
    out->slowest = times[rounds - 1];
    out->items_per_second = (double)items / out->seconds;
    out->peak_bytes = ingot_device_get_memory(run->device).peak_bytes;
    return SUCCESS;
}
