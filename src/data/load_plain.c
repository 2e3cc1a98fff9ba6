// Plain text, which must get the ids of tokenizing it whole although it is tokenized in parts.
//
// It is cut only where a word or a line ends, and only once the text around that place has given
// the same ids in two halves as in one. That holds for every tokenizer without knowing its rules.
#include "data/loader.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

enum {
    CONTEXT = 320, // bytes on each side of a cut: more than the longest added token
    MOST_TRIES = 8,
    SEARCH_BYTES = 4096,
};

typedef struct job {
    ig_slice text;
    unsigned flags;
    ig_ids ids;
    ig_job_failure failure;
} job;

typedef struct plain {
    ig_loader *loader;
    job *jobs;
    ig_ids piece; // the example that is not yet full
    bool begun;
} plain;

static bool is_letter(int32_t code) {
    utf8proc_category_t category = utf8proc_category(code);
    return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO;
}

// Never within a run of digits or spaces, whose words depend on where the run began.
static bool is_likely_cut(ig_slice text, size_t at) {
    if (ig_utf8_is_tail(text.data[at]))
        return false;
    size_t back = at;
    int32_t before = ig_utf8_previous(text, &back), after = ig_utf8_next(text, &at);
    utf8proc_category_t category = utf8proc_category(after);
    bool punctuation = category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO;
    if (before == '\n')
        return !ig_is_space(after);
    return (is_letter(before) || ig_is_digit(before)) && (punctuation || ig_is_space(after));
}

static ingot_status check_cut(ig_encoder *encoder, ig_slice text, size_t at, bool *safe) {
    const unsigned flags = IG_ENCODE_BARE | IG_ENCODE_CONTINUES;
    size_t start = at - CONTEXT, end = at + CONTEXT;
    while (ig_utf8_is_tail(text.data[start]))
        start++;
    while (ig_utf8_is_tail(text.data[end]))
        end--;
    const ig_ids *ids = &encoder->out.ids;
    ig_encoder_clear(encoder);
    IG_TRY(ig_encode(encoder, ig_slice_part(text, start, end), flags));
    size_t count = ids->count;
    IG_TRY(ig_encode(encoder, ig_slice_part(text, start, at), flags));
    IG_TRY(ig_encode(encoder, ig_slice_part(text, at, end), flags));
    *safe = count > 0 && ids->count == 2 * count &&
            !memcmp(ids->items, ids->items + count, count * sizeof(int32_t));
    return INGOT_OK;
}

// The first safe place that is a job's length into `text` or more; IG_NOWHERE if none is found.
static ingot_status find_cut(ig_encoder *encoder, ig_slice text, size_t *cut) {
    for (size_t from = IG_JOB_BYTES; from + CONTEXT < text.length; from += IG_JOB_BYTES) {
        size_t end = IG_MIN(from + SEARCH_BYTES, text.length - CONTEXT), tries = 0;
        for (*cut = from; *cut < end && tries < MOST_TRIES; ++*cut) {
            if (!is_likely_cut(text, *cut))
                continue;
            bool safe;
            IG_TRY(check_cut(encoder, text, *cut, &safe));
            if (safe)
                return INGOT_OK;
            tries++;
        }
    }
    *cut = IG_NOWHERE;
    return INGOT_OK;
}

static void run_job(void *context, size_t index, int thread) {
    plain *state = context;
    job *work = &state->jobs[index];
    ig_encoder *encoder = &state->loader->readers[thread].builder.encoder;
    ig_encoder_clear(encoder);
    ig_job_end(&work->failure, ig_encode(encoder, work->text, work->flags));
    ig_ids spare = work->ids;
    work->ids = encoder->out.ids;
    encoder->out.ids = spare;
}

static ingot_status close_piece(plain *state) {
    size_t count = state->piece.count;
    state->piece.count = 0;
    return ig_examples_add(
        state->loader->examples, state->loader->desc,
        (ig_new_example){&(ig_labelled_ids){state->piece.items, NULL, count}, 1});
}

static ingot_status add_ids(plain *state, const ig_ids *ids) {
    size_t length = ig_text_length(state->loader->desc);
    for (size_t at = 0; at < ids->count;) {
        size_t count = IG_MIN(ids->count - at, length - state->piece.count);
        IG_TRY(IG_RESERVE(&state->piece, count));
        memcpy(state->piece.items + state->piece.count, ids->items + at, count * sizeof(int32_t));
        state->piece.count += count;
        at += count;
        if (state->piece.count == length)
            IG_TRY(close_piece(state));
    }
    return INGOT_OK;
}

// Tokenizes as much of the window as can be cut off, which may be nothing, and skips that.
static ingot_status run_round(plain *state, size_t *jobs) {
    ig_loader *loader = state->loader;
    ig_slice rest = ig_source_window(loader->source);
    for (*jobs = 0; *jobs < loader->round_jobs && rest.length > 0; ++*jobs) {
        size_t cut;
        IG_TRY(find_cut(&loader->readers[0].builder.encoder, rest, &cut));
        if (cut == IG_NOWHERE && !ig_source_ended(loader->source))
            break;
        job *work = &state->jobs[*jobs];
        work->text = ig_slice_part(rest, 0, IG_MIN(cut, rest.length));
        work->flags = IG_ENCODE_BARE | (state->begun ? IG_ENCODE_CONTINUES : 0);
        state->begun = true;
        rest = ig_slice_from(rest, work->text.length);
    }
    ig_pool_run(loader->pool, *jobs, run_job, state);
    for (size_t i = 0; i < *jobs; i++) {
        IG_TRY(ig_job_status(&state->jobs[i].failure));
        IG_TRY(add_ids(state, &state->jobs[i].ids));
        ig_source_skip(loader->source, state->jobs[i].text.length);
    }
    return INGOT_OK;
}

static ingot_status load(plain *state) {
    ig_loader *loader = state->loader;
    ig_source *source = loader->source;
    ingot_status status = ig_need_tokenizer(loader->tokenizer);
    if (!status)
        status = add_ids(state, &loader->tokenizer->prefix);
    while (!status && (!ig_source_ended(source) || ig_source_window(source).length > 0)) {
        size_t jobs;
        IG_TRY(ig_source_fill(source, (loader->round_jobs + 1) * IG_JOB_BYTES));
        status = run_round(state, &jobs);
        if (!status && jobs == 0)
            IG_TRY(ig_source_widen(source));
    }
    if (!status)
        status = add_ids(state, &loader->tokenizer->suffix);
    if (!status && state->piece.count > 0)
        status = close_piece(state);
    return status ? ig_fail_in(status, "%s", ig_source_path(source)) : INGOT_OK;
}

ingot_status ig_load_plain(ig_loader *loader) {
    plain state = {loader, ig_allocate(loader->round_jobs, sizeof(job))};
    if (!state.jobs)
        return INGOT_ERROR_MEMORY;
    ingot_status status = load(&state);
    for (size_t i = 0; i < loader->round_jobs; i++)
        free(state.jobs[i].ids.items);
    free(state.jobs);
    free(state.piece.items);
    return status;
}
