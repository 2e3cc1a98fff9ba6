// Which tokens go into each pass, and which pages they use. docs/internals/generation.md has the
// rules.
#ifndef IG_GENERATE_SCHEDULER_H
#define IG_GENERATE_SCHEDULER_H

#include "generate/engine.h"
#include "generate/stream.h"

// Sequences, linked by their `next`.
typedef struct ig_queue {
    ig_stream *first, *last;
} ig_queue;

void ig_queue_push(ig_queue *queue, ig_stream *stream);
// NULL if it is empty.
ig_stream *ig_queue_pop(ig_queue *queue);

// A pass whose tokens have not reached the host.
typedef struct ig_flight {
    ingot_ticket ticket;
    size_t count;
    ig_stream **owners; // [slots], of each draw; NULL for one that has ended meanwhile
    int32_t *drawn;     // [slots]
} ig_flight;

typedef struct ig_scheduler {
    ig_engine engine;
    ig_page_pool pool;
    ingot_generator_info info;
    bool runs_ahead; // it submits a pass before it has the tokens of the one before

    ig_queue waiting, ended;
    ig_stream **running; // [slots], oldest first
    size_t *slots;       // [slots]: those from `running_count` on are free
    size_t running_count;
    ig_flight flights[2]; // oldest first
    size_t flight_count;
} ig_scheduler;

// As ig_engine_init.
ingot_status ig_scheduler_init(ig_scheduler *s, ingot_model *model,
                               const ingot_generator_desc *desc, bool apart, ig_loan *loan);
void ig_scheduler_free(ig_scheduler *s);
// Frees every sequence.
void ig_scheduler_clear(ig_scheduler *s);
// Empties the cache, so that the running sequences are computed again.
void ig_scheduler_forget(ig_scheduler *s);
// Runs a pass, and moves the sequences that end to `ended`. A failure clears and forgets all.
ingot_status ig_scheduler_advance(ig_scheduler *s);

#endif
