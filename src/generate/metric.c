#include "ingot/answers.h"

#include "formats/json.h"
#include "formats/json_scan.h"

#include <stdlib.h>
#include <string.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

typedef enum kind { EXACT, NUMBER, JSON, REGEX } kind;

struct ingot_metric {
    kind kind;
    pcre2_code *pattern;
    pcre2_match_data *match;
};

static ingot_status fail_in_pattern(int code, const char *what) {
    PCRE2_UCHAR reason[160];
    pcre2_get_error_message(code, reason, sizeof reason);
    return ig_fail(INGOT_ERROR_ARGUMENT, "the pattern of `metric` %s: %s", what, (char *)reason);
}

static ingot_status compile(ingot_metric *metric, const char *pattern) {
    int code;
    PCRE2_SIZE place;
    metric->pattern =
        pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
                      PCRE2_UTF | PCRE2_UCP | PCRE2_MATCH_INVALID_UTF, &code, &place, NULL);
    if (!metric->pattern)
        return fail_in_pattern(code, ig_text_of("is wrong at byte %zu", (size_t)place).text);
    metric->match = pcre2_match_data_create(1, NULL);
    return metric->match ? INGOT_OK : ig_fail_memory();
}

ingot_status ingot_metric_new(const char *name, ingot_metric **metric) {
    static const char *const names[] = {"exact", "number", "json"}, prefix[] = "regex:";
    if (metric)
        *metric = NULL;
    if (!name || !metric)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_metric_new needs a name and a result");
    kind found = EXACT;
    while (found < REGEX && strcmp(name, names[found]) != 0)
        found++;
    if (found == REGEX && (strncmp(name, prefix, strlen(prefix)) != 0 || !name[strlen(prefix)]))
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "`metric` takes exact, number, json or regex:PATTERN, not \"%s\"",
                       ig_excerpt(ig_slice_of(name)).text);
    ingot_metric *made = ig_allocate(1, sizeof *made);
    if (!made)
        return INGOT_ERROR_MEMORY;
    made->kind = found;
    ingot_status status = found == REGEX ? compile(made, name + strlen(prefix)) : INGOT_OK;
    if (status)
        ingot_metric_free(made);
    else
        *metric = made;
    return status;
}

void ingot_metric_free(ingot_metric *metric) {
    if (!metric)
        return;
    pcre2_match_data_free(metric->match);
    pcre2_code_free(metric->pattern);
    free(metric);
}

static ig_slice conclusion_of(ig_slice text) {
    const ig_slice marks[] = {ig_slice_of("</think>"), ig_slice_of("<channel|>")}; // Gemma 4's
    for (size_t i = 0; i < IG_COUNT(marks); i++) {
        size_t at = ig_slice_find_last(text, marks[i]);
        text = at == IG_NOWHERE ? text : ig_slice_from(text, at + marks[i].length);
    }
    return ig_slice_trim(text);
}

static size_t digits_at(ig_slice text, size_t at) {
    size_t count = 0;
    while (at + count < text.length && ig_is_digit(text.data[at + count]))
        count++;
    return count;
}

// A decimal number, which is compared by its digits so that no long one is rounded.
typedef struct decimal {
    bool found, negative;
    ig_slice whole, fraction; // without zeros at their outer ends; the first may have commas
} decimal;

// Reads the one at `*at`. A comma belongs to it before exactly three digits, and a minus unless it
// follows a letter or a digit, as in 3-4.
static decimal read_number(ig_slice text, size_t *at) {
    const char *data = text.data;
    size_t start = *at, end = start + digits_at(text, start);
    bool grouped = end > start && end - start <= 3;
    while (grouped && end < text.length && data[end] == ',' && digits_at(text, end + 1) == 3)
        end += 4;
    size_t places = end < text.length && data[end] == '.' ? digits_at(text, end + 1) : 0;
    *at = end + (places ? 1 + places : 0);
    size_t sign = start - (start > 0 && data[start - 1] == '$');
    int before = sign > 1 ? ig_ascii_lower(data[sign - 2]) : ' ';
    decimal found = {true, sign > 0 && data[sign - 1] == '-' && !ig_is_digit(before) &&
                               !(before >= 'a' && before <= 'z')};
    while (start < end && (data[start] == '0' || data[start] == ','))
        start++;
    while (places > 0 && data[end + places] == '0')
        places--;
    found.whole = ig_slice_part(text, start, end);
    found.fraction = ig_slice_part(text, end + (places > 0), end + (places > 0) + places);
    found.negative &= end > start || places > 0;
    return found;
}

static decimal last_number(ig_slice text) {
    decimal last = {0};
    for (size_t at = 0; at < text.length;) {
        bool bare_point = text.data[at] == '.' && digits_at(text, at + 1) > 0 &&
                          (at == 0 || ig_is_one_of(text.data[at - 1], " \n-$(="));
        if (ig_is_digit(text.data[at]) || bare_point)
            last = read_number(text, &at);
        else
            at++;
    }
    return last;
}

static bool same_number(decimal a, decimal b) {
    size_t i = 0, j = 0;
    for (; i < a.whole.length && j < b.whole.length; i++, j++) {
        i += a.whole.data[i] == ',';
        j += b.whole.data[j] == ',';
        if (a.whole.data[i] != b.whole.data[j])
            return false;
    }
    return a.found && b.found && i == a.whole.length && j == b.whole.length &&
           a.negative == b.negative && ig_slice_equal(a.fraction, b.fraction);
}

// `*value` is NULL if the text is not JSON.
static ingot_status parse(ig_slice text, json_t **value) {
    ig_slice fence = ig_slice_of("```");
    size_t first_break = ig_slice_find(text, 0, ig_slice_of("\n"));
    if (ig_slice_starts(text, fence) && ig_slice_ends(text, fence) && first_break != IG_NOWHERE)
        text = ig_slice_part(text, first_break, text.length - fence.length);
    json_error_t error;
    *value = json_loadb(text.data, text.length, JSON_DECODE_ANY | JSON_ALLOW_NUL, &error);
    return !*value && json_error_code(&error) == json_error_out_of_memory ? ig_fail_memory()
                                                                          : INGOT_OK;
}

// As json_equal, but 1 is 1.0.
static bool same_value(const json_t *a, const json_t *b) {
    if (!a || !b)
        return false;
    if (json_is_number(a) && json_is_number(b) && json_typeof(a) != json_typeof(b))
        return json_number_value(a) == json_number_value(b);
    if (json_typeof(a) != json_typeof(b) || !(json_is_array(a) || json_is_object(a)))
        return json_equal(a, b);
    bool same =
        json_array_size(a) == json_array_size(b) && json_object_size(a) == json_object_size(b);
    for (size_t i = 0; same && i < json_array_size(a); i++)
        same = same_value(json_array_get(a, i), json_array_get(b, i));
    IG_EACH_MEMBER(member, a)
        same = same && same_value(member.value, json_object_get(b, member.key));
    return same;
}

static ingot_status refuse_answer(ig_slice answer, const char *fault) {
    return ig_fail(INGOT_ERROR_FORMAT, "the answer \"%s\" %s; change it, or `metric`",
                   ig_excerpt(answer).text, fault);
}

static ingot_status check_json(ig_slice text, ig_slice answer, bool *right) {
    json_t *got = NULL, *wanted = NULL;
    ingot_status status = parse(answer, &wanted);
    if (!status)
        status = wanted ? parse(text, &got) : refuse_answer(answer, "is not JSON");
    *right = same_value(got, wanted);
    json_decref(got);
    json_decref(wanted);
    return status;
}

ingot_status ingot_metric_check(ingot_metric *metric, const char *text, size_t text_bytes,
                                const char *answer, size_t answer_bytes, bool *right) {
    if (right)
        *right = false;
    if (!metric || !text || !right)
        return ig_fail(INGOT_ERROR_ARGUMENT, "scoring needs a metric, a text and a result");
    ig_slice got = conclusion_of((ig_slice){text, text_bytes});
    if (metric->kind == REGEX) {
        int code = pcre2_match(metric->pattern, (PCRE2_SPTR)got.data, got.length, 0, 0,
                               metric->match, NULL);
        *right = code >= 0;
        return code >= PCRE2_ERROR_NOMATCH ? INGOT_OK : fail_in_pattern(code, "cannot be run");
    }
    if (!answer)
        return ig_fail(INGOT_ERROR_FORMAT,
                       "there is no answer to compare with; give the record an 'answer' or a "
                       "completion, and do not mark it as bad");
    ig_slice wanted = conclusion_of((ig_slice){answer, answer_bytes});
    if (metric->kind == JSON)
        return check_json(got, wanted, right);
    if (metric->kind == NUMBER && !last_number(wanted).found)
        return refuse_answer(wanted, "has no number");
    *right = metric->kind == EXACT ? ig_slice_equal(got, wanted)
                                   : same_number(last_number(got), last_number(wanted));
    return INGOT_OK;
}
