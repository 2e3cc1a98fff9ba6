#include "generate/engine.h"

#include "base/sizes.h"
#include "generate/generator.h"

#include <stdlib.h>
#include <string.h>

enum {
    // Tokens in a pass, unless there are more slots. More would make matmuls no more efficient.
    CPU_ROWS = 512,
    GPU_ROWS = 2048,
    FEW_ROWS = 16,
    SHORT_LENGTH = 1024,
    MOST_HISTORY = 1 << 28, // tokens
    TOKEN_WIDTHS = 64,      // a bound on one token's activations, in the model's width
    PLAN_BYTES = 4096,      // what each plan but the largest keeps for itself, roughly
};

// The parts of `inputs`. The table comes last, since a pass writes only what it uses of that.
enum { PLACES, STARTS, POSITIONS, ROWS, SLOTS, LONG_TEXTS, PICKED, DRAWS, TABLE, PART_COUNT };

typedef struct budget {
    uint64_t bytes; // or 0
    bool apart;     // from the weights
} budget;

typedef struct layout {
    size_t draws;
    size_t first[PART_COUNT], size[PART_COUNT], total; // in words
} layout;

static size_t pages_of_sequence(const ig_engine *engine) {
    return ig_divide_up(engine->max_length, INGOT_PAGE_TOKENS);
}

static layout layout_for(const ig_engine *engine, size_t rows) {
    size_t draws = IG_MIN(rows, engine->slots);
    layout at = {draws, .size = {rows, rows, rows, rows, rows, rows, draws,
                                 draws * INGOT_DRAW_WORDS, draws * pages_of_sequence(engine)}};
    for (int part = 0; part < PART_COUNT; part++) {
        at.first[part] = ig_round_up(at.total, 16); // which suits every device's vectors
        at.total = at.first[part] + at.size[part];
    }
    return at;
}

static ingot_device *device_of(const ig_engine *engine) {
    return ingot_params_device(engine->model->params);
}

static void free_buffers(ig_engine *engine) {
    for (int64_t i = 0; engine->caches && i < engine->model->info.layers; i++) {
        ingot_buffer_free(engine->caches[i]);
        engine->caches[i] = NULL;
    }
    ig_states_free(&engine->states);
    ingot_buffer_free(engine->history);
    ingot_buffer_free(engine->inputs);
    engine->history = engine->inputs = NULL;
}

static int64_t page_elements(const ig_engine *engine, int64_t layer) {
    return INGOT_PAGE_TOKENS * ig_remembered_width(&engine->model->network.config.layers[layer]);
}

// A `trial` needs only the inputs at their real size.
static ingot_status make_buffers(ig_engine *engine, bool trial) {
    free_buffers(engine);
    ingot_device *device = device_of(engine);
    ig_loan *loan = trial ? NULL : engine->loan;
    for (int64_t i = 0; i < engine->model->info.layers; i++) {
        ingot_buffer_desc cache = {
            INGOT_SHAPE(trial ? 1 : (int64_t)engine->pages, page_elements(engine, i)),
            engine->model->info.compute_dtype, .name = "KV cache"};
        if (page_elements(engine, i) > 0)
            IG_TRY(ingot_private_loan_buffer(loan, device, &cache, &engine->caches[i]));
    }
    IG_TRY(ig_states_init(&engine->states, engine->model, trial ? 1 : engine->slots, loan));
    int64_t tokens = trial ? 1 : (int64_t)(engine->slots * engine->max_length);
    int64_t words = (int64_t)layout_for(engine, engine->most_rows).total;
    IG_TRY(ingot_private_loan_buffer(
        loan, device, &(ingot_buffer_desc){INGOT_SHAPE(tokens), INGOT_I32, .name = "history"},
        &engine->history));
    return ingot_buffer_new(device,
                            &(ingot_buffer_desc){INGOT_SHAPE(words), INGOT_I32, .name = "pass"},
                            &engine->inputs);
}

static ingot_tensor record_pass(const ig_engine *engine, ingot_graph *graph,
                                const ig_bucket *bucket) {
    size_t rows = bucket->rows, longest = bucket->all_short ? SHORT_LENGTH : engine->max_length;
    layout at = layout_for(engine, rows);
    ingot_tensor inputs = ingot_from_buffer(graph, engine->inputs), parts[PART_COUNT];
    for (int i = 0; i < PART_COUNT; i++)
        parts[i] = ingot_slice(inputs, 0, (int64_t)at.first[i], (int64_t)at.size[i]);
    ig_memory memory = {
        engine->caches,
        {parts[TABLE], parts[STARTS], parts[POSITIONS], parts[ROWS], (int64_t)longest},
        engine->states.buffers,
        parts[SLOTS],
        parts[LONG_TEXTS]};
    ig_forward pass = {&engine->model->network,
                       engine->model->params,
                       graph,
                       .ids = ingot_recall_tokens(engine->history, parts[PLACES]),
                       .positions = parts[POSITIONS],
                       .memory = &memory,
                       .picked = rows > 1 ? parts[PICKED] : INGOT_NONE};
    return ingot_draw_tokens(ig_network_logits(&pass, ig_network_hidden(&pass)),
                             ingot_reshape(parts[DRAWS], INGOT_SHAPE(-1, INGOT_DRAW_WORDS)),
                             engine->history);
}

static ingot_status compile(const ig_engine *engine, ig_bucket *bucket, ingot_plan_desc desc) {
    ingot_graph *graph = ingot_graph_new(engine->model->params);
    struct ig_compiled *made = &bucket->plans[bucket->all_short];
    made->drawn = record_pass(engine, graph, bucket);
    desc.outputs = &made->drawn;
    desc.output_count = 1;
    ingot_status status = ingot_compile(graph, &desc, &made->plan);
    ingot_graph_free(graph);
    return status;
}

ingot_status ig_engine_plan(ig_engine *engine, size_t bucket, ingot_plan **plan) {
    ig_bucket *wanted = &engine->buckets[bucket];
    const ingot_plan *largest = engine->buckets[engine->bucket_count - 1].plans[0].plan;
    if (!wanted->plans[wanted->all_short].plan)
        IG_TRY(compile(
            engine, wanted,
            (ingot_plan_desc){.share_scratch =
                                  largest ? largest : ingot_private_loan_rest(engine->loan)}));
    *plan = wanted->plans[wanted->all_short].plan;
    return INGOT_OK;
}

// Buckets go 1, 2, 4, 8, 16, 24, 32, 48, 64 and so on, up to the first that has so many rows.
static void choose_buckets(ig_engine *engine, size_t least_rows) {
    engine->bucket_count = 0;
    for (size_t rows = 1, last = 0; last < least_rows;) {
        engine->buckets[engine->bucket_count++].rows = engine->most_rows = last = rows;
        rows += rows < 16 ? rows : rows % 3 ? rows / 2 : rows / 3;
    }
    engine->slots = IG_MIN(engine->slots, engine->most_rows);
}

// The device memory of all but the cache.
static ingot_status measure(ig_engine *engine, uint64_t *bytes) {
    IG_TRY(make_buffers(engine, true));
    ig_bucket trial = {engine->most_rows};
    IG_TRY(compile(engine, &trial, (ingot_plan_desc){.dry_run = true}));
    uint64_t words =
        engine->slots * engine->max_length + layout_for(engine, engine->most_rows).total;
    ingot_plan_memory memory = ingot_plan_get_memory(trial.plans[0].plan);
    engine->weights_bytes = memory.weights_bytes;
    *bytes = memory.activations_bytes + words * sizeof(int32_t) + engine->bucket_count * PLAN_BYTES;
    *bytes += engine->slots * ig_states_slot_bytes(engine->model);
    ingot_plan_free(trial.plans[0].plan);
    return INGOT_OK;
}

// Fresh weights take their memory only when the first plan is compiled.
static uint64_t room_in(const ig_engine *engine, budget allowed) {
    if (allowed.bytes)
        return allowed.bytes - (allowed.apart ? 0 : IG_MIN(allowed.bytes, engine->weights_bytes));
    uint64_t room =
        ingot_device_get_memory(device_of(engine)).free_bytes + engine->model->loaded_bytes;
    room -= IG_MIN(room, engine->weights_bytes);
    return ingot_device_get_info(device_of(engine))->host_memory ? room / 2 : room / 10 * 9;
}

// Gives the bytes of a page over all layers, and the most pages that every layer's buffer can have.
static uint64_t page_bytes(const ig_engine *engine, uint64_t *most_pages) {
    uint64_t size = ingot_dtype_size(engine->model->info.compute_dtype), bytes = 0;
    uint64_t elements =
        IG_MIN(ingot_device_get_info(device_of(engine))->max_buffer_bytes / size, INT32_MAX);
    *most_pages = INT32_MAX / INGOT_PAGE_TOKENS;
    for (int64_t i = 0; i < engine->model->info.layers; i++) {
        bytes += (uint64_t)page_elements(engine, i) * size;
        *most_pages = IG_MIN(*most_pages, elements / (uint64_t)IG_MAX(page_elements(engine, i), 1));
    }
    return bytes;
}

// Where not all fits, passes shrink until they leave three quarters of the room, and the longest
// sequence, to the cache, or until that hardly helps.
static ingot_status shrink_passes(ig_engine *engine, uint64_t room, uint64_t sequence_bytes,
                                  uint64_t *bytes) {
    while (engine->most_rows > 1 && *bytes + engine->slots * sequence_bytes > room &&
           (*bytes > room / 4 || *bytes + sequence_bytes > room)) {
        size_t rows = engine->most_rows, slots = engine->slots;
        uint64_t halved;
        choose_buckets(engine, rows / 2);
        IG_TRY(measure(engine, &halved));
        if (*bytes + sequence_bytes <= room && halved > *bytes / 8 * 7) {
            engine->slots = slots;
            choose_buckets(engine, rows);
            break;
        }
        *bytes = halved;
    }
    return INGOT_OK;
}

static ingot_status fit(ig_engine *engine, budget allowed) {
    uint64_t most_pages, page = page_bytes(engine, &most_pages);
    uint64_t one = pages_of_sequence(engine), others;
    bool on_cpu = strcmp(ingot_device_get_info(device_of(engine))->backend, "cpu") == 0;
    size_t rows = IG_MAX(engine->slots, on_cpu ? CPU_ROWS : GPU_ROWS);
    choose_buckets(engine, IG_MIN(rows, engine->slots * engine->max_length));
    IG_TRY(measure(engine, &others));
    uint64_t room = room_in(engine, allowed);
    IG_TRY(shrink_passes(engine, room, one * page, &others));
    uint64_t pages = (room - IG_MIN(room, others)) / IG_MAX(page, 1U);
    if (!allowed.bytes || allowed.apart) // only a budget that the user set may shorten sequences
        pages = IG_MAX(pages, one);
    if (pages == 0)
        return ig_fail(INGOT_ERROR_MEMORY,
                       "generating needs at least %s, of which the weights take %s, and may use "
                       "only %s; allow more memory, or quantize the model",
                       ig_bytes_text(engine->weights_bytes + others + page).text,
                       ig_bytes_text(engine->weights_bytes).text,
                       ig_bytes_text(allowed.bytes).text);
    engine->pages = IG_MIN(IG_MIN(pages, most_pages), one * engine->slots);
    engine->max_length = IG_MIN(engine->max_length, engine->pages * INGOT_PAGE_TOKENS);
    engine->bytes = others + engine->pages * page;
    return INGOT_OK;
}

ig_generator_needs ig_generator_needs_of(const ingot_model *model, ingot_generator_desc desc) {
    ig_engine engine = {(ingot_model *)model, (size_t)desc.slots, (size_t)desc.max_length};
    choose_buckets(&engine,
                   IG_MIN(IG_MAX(engine.slots, GPU_ROWS), engine.slots * engine.max_length));
    uint64_t sequence = pages_of_sequence(&engine) * page_bytes(&engine, &(uint64_t){0}) +
                        ig_states_slot_bytes(model);
    uint64_t token = TOKEN_WIDTHS * (uint64_t)model->info.width + (uint64_t)model->info.vocabulary;
    return (ig_generator_needs){layout_for(&engine, engine.most_rows).total * sizeof(int32_t) +
                                    engine.bucket_count * PLAN_BYTES,
                                (sequence + token * sizeof(float)) / 2 * 3};
}

static bool has_short_plan(const ig_engine *engine, const ig_bucket *bucket) {
    return bucket->rows <= FEW_ROWS && engine->max_length > SHORT_LENGTH;
}

ingot_status ig_engine_init(ig_engine *engine, ingot_model *model, const ingot_generator_desc *desc,
                            bool apart, ig_loan *loan) {
    size_t length = (size_t)IG_MIN(desc->max_length, MOST_HISTORY);
    size_t slots = IG_MIN((size_t)IG_MIN(desc->slots, IG_MOST_SLOTS), MOST_HISTORY / length);
    *engine = (ig_engine){model, IG_MIN(slots, ig_states_most_slots(model)), length, .loan = loan};
    engine->caches = ig_allocate((size_t)model->info.layers, sizeof(ingot_buffer *));
    if (!engine->caches)
        return INGOT_ERROR_MEMORY;
    IG_TRY(fit(engine, (budget){desc->memory_bytes, apart}));
    IG_TRY(make_buffers(engine, false));
    layout at = layout_for(engine, engine->most_rows);
    ig_pass *next = &engine->next;
    next->tokens = ig_allocate(engine->most_rows, sizeof *next->tokens);
    next->draws = ig_allocate(at.draws, sizeof *next->draws);
    next->table = ig_allocate(at.size[TABLE], sizeof *next->table);
    engine->staged = ig_allocate(at.total, sizeof *engine->staged);
    if (!next->tokens || !next->draws || !next->table || !engine->staged)
        return INGOT_ERROR_MEMORY;
    ingot_plan *plan;
    IG_TRY(ig_engine_plan(engine, engine->bucket_count - 1, &plan));
    engine->buckets[0].all_short = has_short_plan(engine, engine->buckets);
    return ig_engine_plan(engine, 0, &plan);
}

void ig_engine_free(ig_engine *engine) {
    for (size_t i = 0; i < engine->bucket_count; i++) {
        ingot_plan_free(engine->buckets[i].plans[0].plan);
        ingot_plan_free(engine->buckets[i].plans[1].plan);
    }
    free_buffers(engine);
    free(engine->caches);
    free(engine->next.tokens);
    free(engine->next.draws);
    free(engine->next.table);
    free(engine->staged);
}

ingot_status ig_engine_write_prompt(ig_engine *engine, size_t slot, const ig_ids *prompt) {
    return ingot_buffer_write(engine->history, slot * engine->max_length * sizeof(int32_t),
                              prompt->items, prompt->count * sizeof(int32_t));
}

static void stage(const ig_engine *engine, const layout *at, const ig_pass *pass) {
    int32_t *words = engine->staged, length = (int32_t)engine->max_length;
    static const ig_pass_token padding = {.place = -1, .start = -1, .row = -1};
    static const ig_pass_draw unused = {0};
    for (size_t i = 0; i < at->size[PLACES]; i++) {
        const ig_pass_token *token = i < pass->token_count ? &pass->tokens[i] : &padding;
        words[at->first[PLACES] + i] = token->place;
        words[at->first[STARTS] + i] = token->start;
        words[at->first[POSITIONS] + i] = token->position;
        words[at->first[LONG_TEXTS] + i] = token->in_long_text;
        words[at->first[ROWS] + i] = token->row;
        words[at->first[SLOTS] + i] = token->place < 0 ? -1 : token->place / length;
    }
    for (size_t i = 0; i < at->draws; i++) {
        const ig_pass_draw *draw = i < pass->draw_count ? &pass->draws[i] : &unused;
        words[at->first[PICKED] + i] = draw->token;
        memcpy(words + at->first[DRAWS] + i * INGOT_DRAW_WORDS, &draw->how, sizeof draw->how);
    }
    memcpy(words + at->first[TABLE], pass->table, pass->table_size * sizeof *words);
}

ingot_status ig_engine_submit(ig_engine *engine, int32_t *drawn, ingot_ticket *ticket) {
    ig_pass pass = engine->next;
    engine->next = (ig_pass){pass.tokens, pass.draws, pass.table};
    engine->last_bucket = 0;
    while (engine->buckets[engine->last_bucket].rows < pass.token_count)
        engine->last_bucket++;
    ig_bucket *bucket = &engine->buckets[engine->last_bucket];
    bucket->all_short = has_short_plan(engine, bucket);
    for (size_t i = 0; i < pass.token_count; i++)
        bucket->all_short &= pass.tokens[i].position < SHORT_LENGTH;
    layout at = layout_for(engine, bucket->rows);
    stage(engine, &at, &pass);
    ingot_plan *plan;
    IG_TRY(ig_engine_plan(engine, engine->last_bucket, &plan));
    IG_TRY(ingot_buffer_write(engine->inputs, 0, engine->staged,
                              (at.first[TABLE] + pass.table_size) * sizeof(int32_t)));
    IG_TRY(ingot_submit(plan));
    return ingot_read_later(plan, bucket->plans[bucket->all_short].drawn, drawn,
                            at.draws * sizeof *drawn, ticket);
}
