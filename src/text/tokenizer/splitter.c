#include "text/tokenizer/splitter.h"

// BERT takes all of ASCII's symbols for punctuation, and each for a word.
#define PUNCTUATION "!-/:-@\\[-`{-~\\p{P}"
#define BERT_WORDS "[" PUNCTUATION "]|[^\\s" PUNCTUATION "]+"

static ingot_status set_pattern(ig_split_step *step, ig_slice source, bool literal) {
    step->source = source;
    return ig_pattern_new(source, literal, &step->pattern);
}

static ingot_status read_split(ig_split_step *step, const json_t *json) {
    static const char *const BEHAVIORS[] = {"Isolated", "Removed", "MergedWithPrevious",
                                            "MergedWithNext", "Contiguous"};
    ig_slice behavior = ig_json_member(json, "behavior");
    size_t index = 0;
    while (index < IG_COUNT(BEHAVIORS) && !ig_slice_is(behavior, BEHAVIORS[index]))
        index++;
    if (index == IG_COUNT(BEHAVIORS))
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "the split behavior '%s' is not supported",
                       ig_excerpt(behavior).text);
    step->behavior = (ig_split_behavior)index;
    step->invert = ig_json_flag(json, "invert", false);
    const json_t *pattern = json_object_get(json, "pattern");
    bool literal = json_object_get(pattern, "String") != NULL;
    return set_pattern(step, ig_json_member(pattern, literal ? "String" : "Regex"), literal);
}

bool ig_metaspace_prefixes(const json_t *json) {
    return ig_json_flag(json, "add_prefix_space", true) &&
           !ig_slice_is(ig_json_member(json, "prepend_scheme"), "never");
}

static ingot_status read_metaspace(ig_split_step *step, const json_t *json) {
    step->space = ig_json_member(json, "replacement");
    size_t first = 0;
    if (step->space.length > 0)
        (void)ig_utf8_next(step->space, &first);
    if (first == 0 || first != step->space.length)
        return ig_fail(INGOT_ERROR_FORMAT, "Metaspace's replacement is not one character");
    if (ig_metaspace_prefixes(json))
        step->prefix = ig_slice_is(ig_json_member(json, "prepend_scheme"), "first")
                           ? IG_PREFIX_FIRST
                           : IG_PREFIX_ALWAYS;
    step->behavior = IG_SPLIT_WITH_NEXT;
    return ig_json_flag(json, "split", true) ? set_pattern(step, step->space, true) : INGOT_OK;
}

ingot_status ig_splitter_read(ig_splitter *splitter, const json_t *json) {
    if (!json || json_is_null(json))
        return INGOT_OK;
    ig_slice type = ig_json_member(json, "type");
    if (ig_slice_is(type, "Sequence")) {
        const json_t *steps = json_object_get(json, "pretokenizers");
        for (size_t i = 0; i < json_array_size(steps); i++)
            IG_TRY(ig_splitter_read(splitter, json_array_get(steps, i)));
        return INGOT_OK;
    }
    if (splitter->byte_level)
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "the pre-tokenizer '%s' is not supported after ByteLevel",
                       ig_excerpt(type).text);
    IG_TRY(ig_check_steps(splitter->count));
    ig_split_step *step = &splitter->steps[splitter->count++];
    step->space = ig_slice_of(" ");
    if (ig_slice_is(type, "Split"))
        return read_split(step, json);
    if (ig_slice_is(type, "Metaspace"))
        return read_metaspace(step, json);
    if (ig_slice_is(type, "Digits")) {
        bool apart = ig_json_flag(json, "individual_digits", false);
        return set_pattern(step, ig_slice_of(apart ? "\\p{N}" : "\\p{N}+"), false);
    }
    if (ig_slice_is(type, "WhitespaceSplit") || ig_slice_is(type, "BertPreTokenizer")) {
        step->behavior = IG_SPLIT_REMOVED;
        step->invert = ig_slice_is(type, "BertPreTokenizer");
        return set_pattern(step, ig_slice_of(step->invert ? BERT_WORDS : "\\s+"), false);
    }
    if (!ig_slice_is(type, "ByteLevel"))
        return ig_refuse_stage("pre-tokenizer", json);
    splitter->byte_level = true;
    step->prefix =
        ig_json_flag(json, "add_prefix_space", true) ? IG_PREFIX_ALWAYS : IG_PREFIX_NEVER;
    return ig_json_flag(json, "use_regex", true)
               ? set_pattern(step, ig_slice_of(IG_GPT2_WORDS), false)
               : INGOT_OK;
}

void ig_splitter_free(ig_splitter *splitter) {
    for (size_t i = 0; i < splitter->count; i++)
        ig_pattern_free(splitter->steps[i].pattern);
}

void ig_split_run_free(ig_split_run *run) {
    ig_matcher_free(&run->matcher);
    for (size_t i = 0; i < IG_MOST_STEPS; i++)
        ig_string_free(&run->buffers[i]);
}

static ingot_status rewrite_spaces(const ig_split_step *step, ig_string *out, ig_place place,
                                   ig_slice *text) {
    bool prefix = (step->prefix == IG_PREFIX_ALWAYS && place != IG_PLACE_WITHIN) ||
                  (step->prefix == IG_PREFIX_FIRST && place == IG_PLACE_START);
    prefix = prefix && text->data[0] != ' ' && !ig_slice_starts(*text, step->space);
    if (!prefix && step->space.data[0] == ' ')
        return INGOT_OK;
    ig_string_clear(out);
    if (prefix)
        IG_TRY(ig_string_append_as(out, step->space, text->marks ? text->marks[0] : 0));
    IG_TRY(ig_string_append_replaced(out, *text, ig_slice_of(" "), step->space));
    *text = ig_string_slice(out);
    return INGOT_OK;
}

// One step on its way through one text, which is a row of matches and of the gaps between them.
typedef struct cutting {
    const ig_splitter *splitter;
    ig_split_run *run;
    size_t step;
    ig_slice text;
    ig_place place;
    size_t start, end; // of the piece that may still grow
    bool after_match;
} cutting;

static ingot_status run_step(const ig_splitter *splitter, ig_split_run *run, size_t index,
                             ig_slice text, ig_place place);

static ingot_status pass_on(cutting *cut) {
    size_t start = cut->start;
    cut->start = cut->end;
    if (start == cut->end)
        return INGOT_OK;
    return run_step(cut->splitter, cut->run, cut->step + 1,
                    ig_slice_part(cut->text, start, cut->end),
                    start == 0 ? cut->place : IG_PLACE_BREAK);
}

static ingot_status advance(cutting *cut, size_t end, bool match) {
    if (end == cut->end)
        return INGOT_OK;
    const ig_split_step *step = &cut->splitter->steps[cut->step];
    match ^= step->invert;
    bool joins = (step->behavior == IG_SPLIT_WITH_PREVIOUS && match && !cut->after_match) ||
                 (step->behavior == IG_SPLIT_WITH_NEXT && !match && cut->after_match) ||
                 (step->behavior == IG_SPLIT_CONTIGUOUS && match == cut->after_match);
    if (!joins)
        IG_TRY(pass_on(cut));
    if (step->behavior == IG_SPLIT_REMOVED && match)
        cut->start = end;
    cut->end = end;
    cut->after_match = match;
    return INGOT_OK;
}

static ingot_status run_step(const ig_splitter *splitter, ig_split_run *run, size_t index,
                             ig_slice text, ig_place place) {
    if (index == splitter->count)
        return run->take_word(run->context, text);
    const ig_split_step *step = &splitter->steps[index];
    IG_TRY(rewrite_spaces(step, &run->buffers[index], place, &text));
    if (!step->pattern)
        return run_step(splitter, run, index + 1, text, place);
    cutting cut = {splitter, run, index, text, place};
    while (cut.end < text.length) {
        size_t start, end;
        IG_TRY(ig_pattern_find(step->pattern, &run->matcher, text, cut.end, &start, &end));
        IG_TRY(advance(&cut, start, false));
        IG_TRY(advance(&cut, end, true));
    }
    return pass_on(&cut);
}

ingot_status ig_split(const ig_splitter *splitter, ig_split_run *run, ig_slice text,
                      ig_place place) {
    IG_TRY(ig_matcher_start(&run->matcher, text.length));
    return text.length > 0 ? run_step(splitter, run, 0, text, place) : INGOT_OK;
}
