#include "generate/scheduler.h"

#include "base/system.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { PAGE = INGOT_PAGE_TOKENS };

void ig_queue_push(ig_queue *queue, ig_stream *stream) {
    stream->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = stream;
    queue->last = stream;
}

ig_stream *ig_queue_pop(ig_queue *queue) {
    ig_stream *first = queue->first;
    if (first)
        queue->first = first->next;
    return first;
}

static ingot_device *device_of(const ig_scheduler *s) {
    return ingot_params_device(s->engine.model->params);
}

ingot_status ig_scheduler_init(ig_scheduler *s, ingot_model *model,
                               const ingot_generator_desc *desc, bool apart, ig_loan *loan) {
    const ig_engine *engine = &s->engine;
    IG_TRY(ig_engine_init(&s->engine, model, desc, apart, loan));
    IG_TRY(ig_page_pool_init(&s->pool, engine->pages));
    s->info = (ingot_generator_info){(int64_t)engine->slots, (int64_t)engine->max_length,
                                     (int64_t)engine->pages * PAGE, engine->bytes,
                                     .last_plan = engine->bucket_count - 1};
    // On the CPU a pass that turns out needless would take the cores from what follows.
    s->runs_ahead = strcmp(ingot_device_get_info(device_of(s))->backend, "cpu") != 0;
    for (size_t i = 0; i < IG_COUNT(s->flights); i++) {
        s->flights[i].owners = ig_allocate(engine->slots, sizeof(ig_stream *));
        s->flights[i].drawn = ig_allocate(engine->slots, sizeof(int32_t));
        if (!s->flights[i].owners || !s->flights[i].drawn)
            return INGOT_ERROR_MEMORY;
    }
    s->running = ig_allocate(engine->slots, sizeof(ig_stream *));
    s->slots = ig_allocate(engine->slots, sizeof *s->slots);
    for (size_t i = 0; s->slots && i < engine->slots; i++)
        s->slots[i] = i;
    return s->running && s->slots ? INGOT_OK : INGOT_ERROR_MEMORY;
}

void ig_scheduler_free(ig_scheduler *s) {
    ig_scheduler_clear(s);
    if (s->flight_count)
        ingot_device_wait(device_of(s));
    for (size_t i = 0; i < IG_COUNT(s->flights); i++) {
        free(s->flights[i].owners);
        free(s->flights[i].drawn);
    }
    free(s->running);
    free(s->slots);
    ig_page_pool_free(&s->pool);
    ig_engine_free(&s->engine);
}

// Offers its full pages to others. They can read one in the very pass that writes it, since each
// layer stores its keys before it attends.
static void publish(ig_scheduler *s, ig_stream *q) {
    if (!ig_can_share_prefixes(&s->engine.model->network.config))
        return;
    for (size_t full = IG_MIN(q->computed, q->tokens.count) / PAGE; q->published < full;
         q->published++)
        ig_page_publish(&s->pool, q->pages.items[q->published], &q->prefix,
                        q->tokens.items + q->published * PAGE);
}

// The last page goes first, so that a prefix outlasts what follows it.
static void release_pages(ig_scheduler *s, ig_stream *q) {
    while (q->pages.count > 0)
        ig_page_release(&s->pool, q->pages.items[--q->pages.count]);
    q->computed = q->published = 0;
    q->prefix = q->is_long ? UINT64_MAX : 0; // so that long and short texts share no pages
}

static void leave_slot(ig_scheduler *s, ig_stream *q) {
    release_pages(s, q);
    for (ig_flight *flight = s->flights; flight < s->flights + s->flight_count; flight++)
        for (size_t i = 0; i < flight->count; i++)
            if (flight->owners[i] == q)
                flight->owners[i] = NULL;
    size_t at = 0;
    while (s->running[at] != q)
        at++;
    memmove(s->running + at, s->running + at + 1, (--s->running_count - at) * sizeof(ig_stream *));
    s->slots[s->running_count] = q->slot;
}

void ig_scheduler_clear(ig_scheduler *s) {
    while (s->running_count > 0) {
        ig_stream *q = s->running[s->running_count - 1];
        leave_slot(s, q);
        ig_stream_free(q);
    }
    while (s->waiting.first)
        ig_stream_free(ig_queue_pop(&s->waiting));
    while (s->ended.first)
        ig_stream_free(ig_queue_pop(&s->ended));
    s->info.pending = 0;
}

void ig_scheduler_forget(ig_scheduler *s) {
    for (size_t i = 0; i < s->running_count; i++)
        release_pages(s, s->running[i]);
    ig_page_pool_forget(&s->pool);
}

static ingot_status admit(ig_scheduler *s) {
    while (s->waiting.first && s->running_count < s->engine.slots) {
        ig_stream *q = ig_queue_pop(&s->waiting);
        q->slot = s->slots[s->running_count];
        q->start_time = ig_seconds();
        s->running[s->running_count++] = q;
        IG_TRY(IG_RESERVE(&q->pages, ig_divide_up(q->limit, PAGE)));
        IG_TRY(ig_engine_write_prompt(&s->engine, q->slot, &q->tokens));
    }
    return INGOT_OK;
}

// Begins or resumes a sequence on the pages that it can share, if the rest of it fits with a page
// to spare for each of the `older` ones.
static bool start(ig_scheduler *s, ig_stream *q, size_t older) {
    for (; q->published < q->tokens.count / PAGE; q->published++) {
        int32_t page = ig_page_share(&s->pool, &q->prefix, q->tokens.items + q->published * PAGE);
        if (page == IG_NO_PAGE)
            break;
        q->pages.items[q->pages.count++] = page;
    }
    if (ig_divide_up(q->length, PAGE) - q->published + older > s->pool.unheld) {
        release_pages(s, q);
        return false;
    }
    q->computed = IG_MIN(q->published * PAGE, q->length - 1); // the last token gives the logits
    return true;
}

// Finds pages for all the tokens of a running sequence, if need be by taking those of the youngest.
static bool grow(ig_scheduler *s, size_t index) {
    ig_stream *q = s->running[index];
    size_t youngest = s->running_count - 1;
    while (q->pages.count * PAGE < q->length) {
        if (s->pool.unheld > 0) {
            q->pages.items[q->pages.count++] = ig_page_take(&s->pool);
            continue;
        }
        if (youngest == index)
            return false;
        s->info.preemptions += s->running[youngest]->pages.count > 0;
        release_pages(s, s->running[youngest--]);
    }
    return true;
}

static ingot_draw draw_for(const ig_stream *q, size_t first_place) {
    const ingot_generate_desc *desc = &q->desc;
    return (ingot_draw){
        (int32_t)first_place,
        (int32_t)q->length,
        {(uint32_t)desc->seed, (uint32_t)(desc->seed >> 32)},
        desc->repetition_penalty > 0 ? (float)fmin(fmax(desc->repetition_penalty, 1e-20), 1e20) : 0,
        (float)fmin(desc->temperature, 1e30),
        (int32_t)IG_MIN(desc->top_k, INT32_MAX),
        desc->top_p > 0 ? (float)fmax(desc->top_p, 1e-30) : 0,
        (float)desc->min_p,
    };
}

// Adds as many of its tokens to the pass as fit, and a draw if that is all of them.
static void add_to_pass(ig_scheduler *s, ig_stream *q, ig_flight *flight) {
    ig_pass *pass = &s->engine.next;
    size_t first_place = q->slot * s->engine.max_length;
    for (; q->computed < q->length && pass->token_count < s->engine.most_rows; q->computed++) {
        size_t page = q->computed / PAGE;
        int32_t row = q->pages.items[page] * PAGE + (int32_t)(q->computed % PAGE);
        pass->tokens[pass->token_count++] =
            (ig_pass_token){(int32_t)(first_place + q->computed), (int32_t)pass->table_size,
                            (int32_t)q->computed, page < q->published ? -1 : row, q->is_long};
    }
    memcpy(pass->table + pass->table_size, q->pages.items, q->pages.count * sizeof(int32_t));
    pass->table_size += q->pages.count;
    publish(s, q);
    if (q->computed < q->length)
        return;
    flight->owners[flight->count++] = q;
    pass->draws[pass->draw_count++] =
        (ig_pass_draw){(int32_t)pass->token_count - 1, draw_for(q, first_place)};
    q->length++;
}

// LongRoPE changes every key of a sequence that grows long, so that starts over. The younger ones
// give up their pages too, to keep the order below, and find the full ones again.
static void switch_frequencies(ig_scheduler *s, size_t index) {
    ig_stream *q = s->running[index];
    if (q->is_long || !ig_is_long_text(&s->engine.model->network.config, (int64_t)q->length))
        return;
    q->is_long = true;
    for (size_t i = s->running_count; i-- > index;)
        release_pages(s, s->running[i]);
}

// Oldest first, so the sequences that hold pages always come before those that hold none.
static ingot_status submit(ig_scheduler *s, bool *submitted) {
    ig_engine *engine = &s->engine;
    ig_flight *flight = &s->flights[s->flight_count];
    flight->count = 0;
    for (size_t i = 0; i < s->running_count && engine->next.token_count < engine->most_rows; i++) {
        ig_stream *q = s->running[i];
        if (q->length == q->limit)
            continue;
        switch_frequencies(s, i);
        if ((q->pages.count == 0 && !start(s, q, i)) || !grow(s, i))
            break;
        add_to_pass(s, q, flight);
    }
    *submitted = engine->next.token_count > 0;
    if (!*submitted)
        return INGOT_OK;
    s->info.computed_tokens += engine->next.token_count;
    s->flight_count++;
    IG_TRY(ig_engine_submit(engine, flight->drawn, &flight->ticket));
    s->info.last_plan = engine->bucket_count - 1 - engine->last_bucket;
    return INGOT_OK;
}

static ingot_status collect(ig_scheduler *s) {
    ig_flight flight = s->flights[0];
    IG_TRY(ingot_device_wait_for(device_of(s), flight.ticket, INFINITY));
    s->flights[0] = s->flights[1];
    s->flights[1] = flight;
    s->flight_count--;
    for (size_t i = 0; i < flight.count; i++) {
        ig_stream *q = flight.owners[i];
        if (!q)
            continue;
        if (flight.drawn[i] < 0)
            return ig_fail(INGOT_ERROR_NUMERIC,
                           "the model's logits are not finite: its weights are damaged, or "
                           "overflow this precision");
        IG_TRY(ig_stream_append(q, flight.drawn[i]));
        s->info.generated_tokens++;
        if (q->ended) {
            publish(s, q);
            leave_slot(s, q);
            ig_queue_push(&s->ended, q);
        }
    }
    return INGOT_OK;
}

static ingot_status advance(ig_scheduler *s) {
    bool submitted;
    IG_TRY(admit(s));
    IG_TRY(submit(s, &submitted));
    return s->flight_count > (submitted && s->runs_ahead) ? collect(s) : INGOT_OK;
}

ingot_status ig_scheduler_advance(ig_scheduler *s) {
    ingot_status status = advance(s);
    if (status) {
        ig_scheduler_clear(s);
        ig_scheduler_forget(s);
        if (s->flight_count)
            ingot_device_wait(device_of(s));
        s->flight_count = 0;
    }
    return status;
}
