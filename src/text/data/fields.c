// Reading a record's fields as people write them.
#include "text/data/forms.h"

#include <stdio.h>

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
    if (json_object_get(value, "0"))
        return ig_fail(INGOT_ERROR_FORMAT,
                       "'%s' holds a whole column; in pandas, use to_json(orient='records')", name);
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

ingot_status ig_parse_json(ig_slice text, size_t *line, json_t **value) {
    ig_scan scan = {text}; // a hash or an answer in arithmetic must keep its digits
    ingot_status status = ig_scan_whole(&scan, IG_JSON_HUGE_AS_TEXT, value);
    if (scan.damaged && scan.at < text.length)
        *line += ig_scan_line(&scan) - 1;
    return status;
}
