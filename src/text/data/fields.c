// Reading a record's fields as people write them.
#include "text/data/forms.h"

#include <stdio.h>
#include <string.h>

json_t *ig_field(const json_t *record, const char *name) {
    json_t *value = json_object_get(record, name);
    if (value)
        return value;
    const char *key;
    json_object_foreach((json_t *)record, key, value) {
        if (ig_slice_names(ig_slice_of(key), name))
            return value;
    }
    return NULL;
}

static ingot_status append_parts(ig_string *out, const json_t *parts, const char *name) {
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *part = json_array_get(parts, i);
        const json_t *text = json_is_object(part) ? ig_field(part, "text") : part;
        ig_slice type = ig_json_slice(ig_field(part, "type"));
        if (!json_is_string(text) && type.length > 0)
            return ig_fail(INGOT_ERROR_UNSUPPORTED,
                           "'%s' has a part of type '%s'; only text can be trained on", name,
                           ig_excerpt(type).text);
        if (!json_is_string(text))
            return ig_fail(INGOT_ERROR_FORMAT, "'%s' is a list of other things than text", name);
        IG_TRY(ig_string_append(out, ig_json_slice(text)));
    }
    return INGOT_OK;
}

ingot_status ig_append_field_text(ig_string *out, const json_t *value, const char *name) {
    if (json_is_array(value))
        return append_parts(out, value, name);
    if (json_is_object(value))
        return ig_fail(INGOT_ERROR_FORMAT, "'%s' holds an object; write it as a string", name);
    if (json_is_boolean(value))
        return ig_string_append(out, ig_slice_of(json_is_true(value) ? "true" : "false"));
    if (!json_is_number(value))
        return ig_string_append(out, ig_json_slice(value));
    ig_text number = ig_float_text(json_number_value(value));
    if (json_is_integer(value))
        snprintf(number.text, sizeof number.text, "%lld", (long long)json_integer_value(value));
    return ig_string_append(out, ig_slice_of(number.text));
}

static const char *remedy_for(ig_slice text, const json_error_t *error) {
    if (json_error_code(error) == json_error_premature_end_of_input)
        return "the record is cut off or lacks a closing quote or bracket";
    if (strstr(error->text, "newline"))
        return "close the string, or write a line break inside it as \\n";
    if (strstr(error->text, "near ''") || ig_slice_starts(text, ig_slice_of("{'")))
        return "JSON needs double quotes, as Python's json.dumps writes and print does not";
    if (strstr(error->text, "NaN"))
        return "write null in place of NaN";
    if (strstr(error->text, "Unicode"))
        return "it holds half of a character, as text cut within an emoji does; remove that";
    if (strstr(error->text, "near '}'") || strstr(error->text, "near ']'"))
        return "look for a comma after the last item";
    return "correct or remove the record";
}

// Copies `text` with quotes around the number that ends at `end`.
static ingot_status quote_number(ig_slice text, size_t end, ig_string *out) {
    size_t start = end;
    while (start > 0 && ig_is_one_of(text.data[start - 1], "0123456789+-.eE"))
        start--;
    const ig_slice quote = ig_slice_of("\""),
                   parts[] = {ig_slice_part(text, 0, start), quote, ig_slice_part(text, start, end),
                              quote, ig_slice_from(text, end)};
    ig_string_clear(out);
    for (size_t i = 0; i < IG_COUNT(parts); i++)
        IG_TRY(ig_string_append(out, parts[i]));
    return INGOT_OK;
}

// A number beyond 64 bits, such as a hash or an answer in arithmetic, comes as a string.
static ingot_status load(ig_slice text, json_t **value, json_error_t *error) {
    enum { MOST_LONG_NUMBERS = 16 };
    ig_string copies[2] = {{0}};
    ingot_status status = INGOT_OK;
    for (int round = 0; round <= MOST_LONG_NUMBERS && !status; round++) {
        *value = json_loadb(text.data, text.length, JSON_ALLOW_NUL | JSON_DECODE_ANY, error);
        if (*value || json_error_code(error) != json_error_numeric_overflow)
            break;
        status =
            quote_number(text, IG_MIN((size_t)error->position, text.length), &copies[round % 2]);
        text = ig_string_slice(&copies[round % 2]);
    }
    ig_string_free(&copies[0]);
    ig_string_free(&copies[1]);
    return status;
}

ingot_status ig_parse_json(ig_slice text, size_t *line, json_t **value) {
    json_error_t error;
    IG_TRY(load(text, value, &error));
    if (*value)
        return INGOT_OK;
    if (json_error_code(&error) == json_error_out_of_memory)
        return ig_fail_memory();
    if (json_error_code(&error) != json_error_premature_end_of_input && error.line > 1)
        *line += (size_t)error.line - 1;
    return ig_fail(INGOT_ERROR_FORMAT, "not valid JSON (%s): %s",
                   ig_excerpt(ig_slice_of(error.text)).text, remedy_for(text, &error));
}
