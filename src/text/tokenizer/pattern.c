#include "text/tokenizer/pattern.h"

#include <stdlib.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

// PCRE2's own \s also takes U+180E, which has not been a space since Unicode 6.3.
#define SPACES "\\t-\\r\\x{85}\\p{Z}"

// Enough to back out of any run of spaces, and too little for a pattern that runs away.
enum {
    USUAL_STEPS = 1024, // of one search
    SPARE_STEPS_A_BYTE = 256,
};

struct ig_pattern {
    pcre2_code *code;
    bool compiled; // to machine code, which some systems forbid
};

static ingot_status refuse(ig_slice source, size_t at) {
    return ig_fail(INGOT_ERROR_UNSUPPORTED, "the regular expression is not supported from '%s'",
                   ig_excerpt(ig_slice_from(source, at)).text);
}

// \p{L} means the same to both. \p{Han} is a script there, and a wider set here.
static ingot_status translate_property(ig_slice source, size_t *at, ig_string *out) {
    size_t open = *at + 2, close = ig_slice_find(source, open, ig_slice_of("}"));
    if (close == IG_NOWHERE || source.data[open] != '{')
        return refuse(source, *at);
    IG_TRY(ig_string_append(out, ig_slice_part(source, *at, open + 1)));
    if (close - open > 3)
        IG_TRY(ig_string_append(out, ig_slice_of("sc:")));
    *at = close + 1;
    return ig_string_append(out, ig_slice_part(source, open + 1, *at));
}

static ingot_status translate_escape(ig_slice source, size_t *at, bool in_class, ig_string *out) {
    if (*at + 1 == source.length)
        return refuse(source, *at);
    char letter = source.data[*at + 1];
    if (letter == 'p' || letter == 'P')
        return translate_property(source, at, out);
    ig_slice same = ig_slice_part(source, *at, *at + 2);
    if (letter == 's')
        same = ig_slice_of(in_class ? SPACES : "[" SPACES "]");
    else if (letter == 'S')
        same = ig_slice_of(in_class ? "\\S\\x{180e}" : "[^" SPACES "]");
    else if (!ig_is_one_of(letter, "dDrntf !\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~") &&
             !ig_slice_starts(ig_slice_from(source, *at), ig_slice_of("\\x{")))
        return refuse(source, *at);
    *at += 2;
    return ig_string_append(out, same);
}

static bool is_read_differently(ig_slice rest, bool in_class) {
    if (in_class) // nested classes, and their intersection
        return rest.data[0] == '[' || ig_slice_starts(rest, ig_slice_of("&&"));
    if (ig_slice_starts(rest, ig_slice_of("(?")))
        return rest.length < 4 ||
               !(ig_is_one_of(rest.data[2], ":=!<>") || ig_slice_starts(rest, ig_slice_of("(?i:")));
    return ig_slice_starts(rest, ig_slice_of("}+")) || ig_slice_starts(rest, ig_slice_of("{,")) ||
           ig_slice_starts(rest, ig_slice_of("(*"));
}

static ingot_status translate(ig_slice source, ig_string *out) {
    bool in_class = false;
    for (size_t at = 0; at < source.length;) {
        char c = source.data[at];
        if (c == '\\') {
            IG_TRY(translate_escape(source, &at, in_class, out));
            continue;
        }
        if (is_read_differently(ig_slice_from(source, at), in_class))
            return refuse(source, at);
        in_class = c == '[' || (in_class && c != ']');
        IG_TRY(ig_string_append(out, ig_slice_part(source, at, at + 1)));
        at++;
    }
    return INGOT_OK;
}

static ingot_status fail_with(int error, const char *doing) {
    if (error == PCRE2_ERROR_NOMEMORY || error == PCRE2_ERROR_HEAP_FAILED)
        return ig_fail_memory();
    PCRE2_UCHAR reason[128] = "";
    pcre2_get_error_message(error, reason, sizeof reason);
    return ig_fail(INGOT_ERROR_UNSUPPORTED, "cannot %s the tokenizer's regular expression: %s",
                   doing, (const char *)reason);
}

static ingot_status compile(ig_pattern *pattern, ig_slice source, uint32_t options) {
    int error;
    PCRE2_SIZE offset;
    pattern->code = pcre2_compile((PCRE2_SPTR)source.data, source.length, PCRE2_UTF | options,
                                  &error, &offset, NULL);
    if (!pattern->code)
        return fail_with(error, "compile");
    uint32_t matches_nothing = 0;
    pcre2_pattern_info(pattern->code, PCRE2_INFO_MATCHEMPTY, &matches_nothing);
    if (matches_nothing)
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "a pattern that can match nothing is not supported");
    pattern->compiled = pcre2_jit_compile(pattern->code, PCRE2_JIT_COMPLETE) == 0;
    return INGOT_OK;
}

ingot_status ig_pattern_new(ig_slice source, bool literal, ig_pattern **pattern) {
    *pattern = NULL;
    ig_pattern *made = ig_allocate(1, sizeof *made);
    if (!made)
        return INGOT_ERROR_MEMORY;
    ig_string translated = {0};
    ingot_status status =
        literal ? compile(made, source, PCRE2_LITERAL) : translate(source, &translated);
    if (!status && !literal)
        status = compile(made, ig_string_slice(&translated), PCRE2_UCP | PCRE2_MULTILINE);
    ig_string_free(&translated);
    if (status)
        ig_pattern_free(made);
    else
        *pattern = made;
    return status;
}

void ig_pattern_free(ig_pattern *pattern) {
    if (pattern)
        pcre2_code_free(pattern->code);
    free(pattern);
}

ingot_status ig_matcher_start(ig_matcher *matcher, size_t bytes) {
    matcher->spare_steps = SPARE_STEPS_A_BYTE * ((uint64_t)bytes + USUAL_STEPS);
    if (!matcher->match)
        matcher->match = pcre2_match_data_create(1, NULL);
    if (!matcher->context)
        matcher->context = pcre2_match_context_create(NULL);
    return matcher->match && matcher->context ? INGOT_OK : ig_fail_memory();
}

void ig_matcher_free(ig_matcher *matcher) {
    pcre2_match_data_free(matcher->match);
    pcre2_match_context_free(matcher->context);
}

// PCRE2 does not say how many steps it took, so a search that runs out is repeated with more.
static int search(const ig_pattern *pattern, ig_matcher *matcher, ig_slice text, size_t from) {
    for (uint64_t steps = USUAL_STEPS;; matcher->spare_steps -= steps) {
        pcre2_set_match_limit(matcher->context, (uint32_t)IG_MIN(steps, UINT32_MAX));
        int found = (pattern->compiled ? pcre2_jit_match : pcre2_match)(
            pattern->code, (PCRE2_SPTR)text.data, text.length, from, PCRE2_NO_UTF_CHECK,
            matcher->match, matcher->context);
        steps *= 4;
        if (found != PCRE2_ERROR_MATCHLIMIT || steps > matcher->spare_steps)
            return found;
    }
}

ingot_status ig_pattern_find(const ig_pattern *pattern, ig_matcher *matcher, ig_slice text,
                             size_t from, size_t *start, size_t *end) {
    int found = search(pattern, matcher, text, from);
    if (found < 0 && found != PCRE2_ERROR_NOMATCH)
        return fail_with(found, "run");
    const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(matcher->match);
    *start = found < 0 ? text.length : bounds[0];
    *end = found < 0 ? text.length : bounds[1];
    return INGOT_OK;
}
