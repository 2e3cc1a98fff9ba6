#include "text/tokenizer/normalizer.h"

#include <stdlib.h>
#include <utf8proc.h>

enum {
    LONGEST_INSERT = 16, // bytes; each step multiplies a text's length by no more
    MOST_MARKS = 1024,   // in a row: ordering them takes time by their square
};

// What a step does to each character, and which ends it strips.
enum { CLEAN = 1, SPACE_CHINESE = 2, DROP_ACCENTS = 4, DROP_MARKS = 8, LOWERCASE = 16 };
enum { LEFT = 1, RIGHT = 2 };

ingot_status ig_refuse_stage(const char *stage, const json_t *json) {
    return ig_fail(INGOT_ERROR_UNSUPPORTED, "the %s '%s' is not supported", stage,
                   ig_excerpt(ig_json_member(json, "type")).text);
}

ingot_status ig_check_steps(size_t count) {
    if (count < IG_MOST_STEPS)
        return INGOT_OK;
    return ig_fail(INGOT_ERROR_UNSUPPORTED, "a sequence has more than %d steps", IG_MOST_STEPS);
}

static ingot_status read_step(ig_normalizer_step *step, const json_t *json) {
    static const struct {
        const char *name;
        int form;
    } FORMS[] = {
        {"NFC", UTF8PROC_COMPOSE},
        {"NFD", UTF8PROC_DECOMPOSE},
        {"NFKC", UTF8PROC_COMPOSE | UTF8PROC_COMPAT},
        {"NFKD", UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT},
    };
    ig_slice type = ig_json_member(json, "type");
    for (size_t i = 0; i < IG_COUNT(FORMS); i++) {
        if (ig_slice_is(type, FORMS[i].name)) {
            *step = (ig_normalizer_step){IG_NORMALIZE_UNICODE, FORMS[i].form | UTF8PROC_STABLE};
            return INGOT_OK;
        }
    }
    if (ig_slice_is(type, "Precompiled")) {
        step->kind = IG_NORMALIZE_MAP;
        return ig_character_map_read(&step->map, ig_json_member(json, "precompiled_charsmap"));
    }
    if (ig_slice_is(type, "Lowercase") || ig_slice_is(type, "StripAccents")) {
        *step = (ig_normalizer_step){IG_NORMALIZE_CHARACTERS,
                                     ig_slice_is(type, "Lowercase") ? LOWERCASE : DROP_MARKS};
    } else if (ig_slice_is(type, "Strip")) {
        *step = (ig_normalizer_step){IG_NORMALIZE_STRIP,
                                     LEFT * ig_json_flag(json, "strip_left", true) |
                                         RIGHT * ig_json_flag(json, "strip_right", true)};
    } else if (ig_slice_is(type, "Prepend")) {
        *step = (ig_normalizer_step){IG_NORMALIZE_PREPEND, .to = ig_json_member(json, "prepend")};
    } else if (ig_slice_is(type, "Replace")) {
        *step = (ig_normalizer_step){IG_NORMALIZE_REPLACE, .to = ig_json_member(json, "content")};
        const json_t *pattern = json_object_get(json, "pattern");
        step->from = ig_json_member(pattern, "String");
        if (step->from.length == 0)
            IG_TRY(ig_pattern_new(ig_json_member(pattern, "Regex"), false, &step->pattern));
    } else {
        return ig_refuse_stage("normalizer", json);
    }
    if (step->to.length > LONGEST_INSERT)
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "a normalizer inserts more than %d bytes",
                       LONGEST_INSERT);
    return INGOT_OK;
}

static ingot_status add_step(ig_normalizer *normalizer, ig_normalizer_step step) {
    IG_TRY(ig_check_steps(normalizer->count));
    normalizer->steps[normalizer->count++] = step;
    return INGOT_OK;
}

static ingot_status read_bert(ig_normalizer *normalizer, const json_t *json) {
    bool lowercase = ig_json_flag(json, "lowercase", true);
    bool strip = ig_json_flag(json, "strip_accents", lowercase);
    int first = CLEAN * ig_json_flag(json, "clean_text", true) |
                SPACE_CHINESE * ig_json_flag(json, "handle_chinese_chars", true);
    IG_TRY(add_step(normalizer, (ig_normalizer_step){IG_NORMALIZE_CHARACTERS, first}));
    if (strip)
        IG_TRY(add_step(normalizer, (ig_normalizer_step){IG_NORMALIZE_UNICODE,
                                                         UTF8PROC_DECOMPOSE | UTF8PROC_STABLE}));
    return add_step(normalizer, (ig_normalizer_step){IG_NORMALIZE_CHARACTERS,
                                                     DROP_ACCENTS * strip | LOWERCASE * lowercase});
}

ingot_status ig_normalizer_read(ig_normalizer *normalizer, const json_t *json) {
    if (!json || json_is_null(json))
        return INGOT_OK;
    if (ig_slice_is(ig_json_member(json, "type"), "Sequence")) {
        const json_t *steps = json_object_get(json, "normalizers");
        for (size_t i = 0; i < json_array_size(steps); i++)
            IG_TRY(ig_normalizer_read(normalizer, json_array_get(steps, i)));
        return INGOT_OK;
    }
    if (ig_slice_is(ig_json_member(json, "type"), "BertNormalizer"))
        return read_bert(normalizer, json);
    IG_TRY(ig_check_steps(normalizer->count));
    return read_step(&normalizer->steps[normalizer->count++], json);
}

void ig_normalizer_free(ig_normalizer *normalizer) {
    for (size_t i = 0; i < normalizer->count; i++) {
        ig_pattern_free(normalizer->steps[i].pattern);
        ig_string_free(&normalizer->steps[i].map.bytes);
    }
}

void ig_normalize_run_free(ig_normalize_run *run) {
    ig_string_free(&run->buffers[0]);
    ig_string_free(&run->buffers[1]);
    ig_matcher_free(&run->matcher);
}

// Appends `changed`, whose bytes keep the marks of `run` wherever the two begin or end alike.
static ingot_status append_changed(ig_string *out, ig_slice run, ig_slice changed) {
    size_t shared = IG_MIN(run.length, changed.length), head = 0, tail = 0;
    while (head < shared && run.data[head] == changed.data[head])
        head++;
    while (head + tail < shared &&
           run.data[run.length - 1 - tail] == changed.data[changed.length - 1 - tail])
        tail++;
    uint8_t marks = ig_slice_marks(
        head + tail < run.length ? ig_slice_part(run, head, run.length - tail) : run);
    IG_TRY(ig_string_append(out, ig_slice_part(run, 0, head)));
    IG_TRY(ig_string_append_as(out, ig_slice_part(changed, head, changed.length - tail), marks));
    return ig_string_append(out, ig_slice_from(run, run.length - tail));
}

static ingot_status append_run(ig_string *out, ig_slice run, int form) {
    for (size_t at = 0, marks = 0; run.length > MOST_MARKS && at < run.length;) {
        marks = utf8proc_get_property(ig_utf8_next(run, &at))->combining_class ? marks + 1 : 0;
        if (marks > MOST_MARKS)
            return ig_fail(INGOT_ERROR_UNSUPPORTED, "a character has over %d accents", MOST_MARKS);
    }
    utf8proc_uint8_t *changed = NULL;
    utf8proc_ssize_t length = utf8proc_map((const utf8proc_uint8_t *)run.data,
                                           (utf8proc_ssize_t)run.length, &changed, form);
    if (length < 0)
        return ig_fail_memory();
    ingot_status status = append_changed(out, run, (ig_slice){(char *)changed, (size_t)length});
    free(changed);
    return status;
}

// No form changes ASCII or joins it to what comes before, so only the runs between need the work,
// each with the letter that its first accent may belong to.
static ingot_status append_in_form(ig_string *out, ig_slice text, int form) {
    size_t done = 0;
    for (size_t at = 0; at < text.length; at++) {
        if ((unsigned char)text.data[at] < 0x80)
            continue;
        size_t start = at - (at > 0);
        while (at < text.length && (unsigned char)text.data[at] >= 0x80)
            at++;
        IG_TRY(ig_string_append(out, ig_slice_part(text, done, start)));
        IG_TRY(append_run(out, ig_slice_part(text, start, at), form));
        done = at;
    }
    return ig_string_append(out, ig_slice_from(text, done));
}

// The blocks of ideographs that the tokenizers library knows.
static bool is_chinese(int32_t code) {
    static const int32_t BLOCKS[][2] = {{0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},
                                        {0x20000, 0x2a6df}, {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf},
                                        {0x2f800, 0x2fa1f}};
    for (size_t i = 0; i < IG_COUNT(BLOCKS) && code >= BLOCKS[i][0]; i++)
        if (code <= BLOCKS[i][1])
            return true;
    return false;
}

static bool is_dropped(int32_t code, int form) {
    utf8proc_category_t category = utf8proc_category(code);
    if (category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME)
        return form & DROP_MARKS || (form & DROP_ACCENTS && category == UTF8PROC_CATEGORY_MN);
    bool control = category >= UTF8PROC_CATEGORY_CC && !ig_is_one_of(code, "\t\n\r");
    return form & CLEAN && (control || code == 0xfffd);
}

static ingot_status append_character(ig_string *out, int32_t code, int form, uint8_t mark) {
    enum { DOTTED_I = 0x130, DOT_ABOVE = 0x307 }; // the only letter whose lower case is two
    bool spaced = form & SPACE_CHINESE && is_chinese(code);
    bool dotted = form & LOWERCASE && code == DOTTED_I;
    if (form & CLEAN && ig_is_space(code))
        code = ' ';
    if (spaced)
        IG_TRY(ig_string_append_code(out, ' ', mark));
    IG_TRY(ig_string_append_code(out, form & LOWERCASE ? utf8proc_tolower(code) : code, mark));
    return spaced || dotted ? ig_string_append_code(out, dotted ? DOT_ABOVE : ' ', mark) : INGOT_OK;
}

static ingot_status append_characters(ig_string *out, ig_slice text, int form) {
    for (size_t at = 0; at < text.length;) {
        uint8_t mark = text.marks ? text.marks[at] : 0;
        int32_t code = ig_utf8_next(text, &at);
        if (!is_dropped(code, form))
            IG_TRY(append_character(out, code, form, mark));
    }
    return INGOT_OK;
}

static ig_slice stripped(ig_slice text, int ends) {
    size_t start = 0, end = text.length;
    for (size_t at = start; ends & LEFT && at < end && ig_is_space(ig_utf8_next(text, &at));)
        start = at;
    for (size_t at = end; ends & RIGHT && at > start && ig_is_space(ig_utf8_previous(text, &at));)
        end = at;
    return ig_slice_part(text, start, end);
}

static ingot_status append_matches_replaced(const ig_normalizer_step *step, ig_matcher *matcher,
                                            ig_slice text, ig_string *out) {
    IG_TRY(ig_matcher_start(matcher, text.length));
    for (size_t at = 0, start, end; at < text.length; at = end) {
        IG_TRY(ig_pattern_find(step->pattern, matcher, text, at, &start, &end));
        IG_TRY(ig_string_append(out, ig_slice_part(text, at, start)));
        if (start < end)
            IG_TRY(ig_string_append_as(out, step->to,
                                       ig_slice_marks(ig_slice_part(text, start, end))));
    }
    return INGOT_OK;
}

static ingot_status apply(const ig_normalizer_step *step, ig_matcher *matcher, bool continues,
                          ig_slice text, ig_string *out) {
    switch (step->kind) {
    case IG_NORMALIZE_UNICODE:
        return append_in_form(out, text, step->form);
    case IG_NORMALIZE_REPLACE:
        return step->pattern ? append_matches_replaced(step, matcher, text, out)
                             : ig_string_append_replaced(out, text, step->from, step->to);
    case IG_NORMALIZE_CHARACTERS:
        return append_characters(out, text, step->form);
    case IG_NORMALIZE_STRIP:
        return ig_string_append(out, stripped(text, continues ? step->form & RIGHT : step->form));
    case IG_NORMALIZE_MAP:
        return ig_character_map_apply(&step->map, text, out);
    default:
        if (!continues)
            IG_TRY(ig_string_append_as(out, step->to, text.marks ? text.marks[0] : 0));
        return ig_string_append(out, text);
    }
}

ingot_status ig_normalize(const ig_normalizer *normalizer, ig_normalize_run *run, bool continues,
                          ig_slice *text) {
    size_t longest = 64 * (text->length + LONGEST_INSERT);
    for (size_t i = 0; i < normalizer->count && text->length > 0; i++) {
        ig_string *out = &run->buffers[i % 2];
        ig_string_clear(out);
        IG_TRY(apply(&normalizer->steps[i], &run->matcher, continues, *text, out));
        *text = ig_string_slice(out);
        if (text->length > longest)
            return ig_fail(INGOT_ERROR_UNSUPPORTED, "the normalizer makes text 64 times as long");
    }
    return INGOT_OK;
}
