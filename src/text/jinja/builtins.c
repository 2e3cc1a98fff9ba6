// Calling what is built in; and the global functions, the tests and a dict's methods.
#include "text/jinja/runtime.h"

#include "base/system.h"

#include <string.h>
#include <time.h>

enum {
    MOST_PARAMETERS = 4,
    LONGEST_RANGE = 100000, // as in Jinja's sandbox
};

const ig_builtin *ig_builtin_find(const ig_builtin *table, ig_slice name) {
    while (table->name && !ig_slice_is(name, table->name))
        table++;
    return table->name ? table : NULL;
}

ig_value ig_builtin_run(ig_render *render, const ig_builtin *builtin, ig_value self,
                        const ig_call *call) {
    if (!ig_render_step(render, 0))
        return IG_NOTHING;
    if (!builtin->parameters)
        return builtin->run(&(ig_use){render, self, call->values, call, builtin->variant});
    ig_value values[MOST_PARAMETERS] = {{0}};
    size_t count = 0, used = 0;
    for (const char *name = builtin->parameters; *name; count++) {
        size_t length = strcspn(name, " ");
        for (size_t i = 0; i < call->count; i++) {
            if (i < call->positional ? i == count
                                     : ig_slice_equal(call->names[i], (ig_slice){name, length})) {
                values[count] = call->values[i];
                used++;
            }
        }
        name += length + 1;
    }
    if (used != call->count)
        return ig_render_fail(render, INGOT_ERROR_UNSUPPORTED,
                              "'%s' is not supported with these arguments", builtin->name);
    return builtin->run(&(ig_use){render, self, values, call, builtin->variant});
}

const ig_builtin *ig_method_find(ig_value object, ig_slice name) {
    if (object.kind == IG_STRING)
        return ig_builtin_find(ig_jinja_string_methods, name);
    return object.kind == IG_DICT ? ig_builtin_find(ig_jinja_dict_methods, name) : NULL;
}

ig_value ig_filter_run(ig_render *render, ig_slice name, ig_value self, const ig_call *call) {
    const ig_builtin *filter = ig_builtin_find(ig_jinja_text_filters, name);
    if (filter)
        return ig_builtin_run(render, filter, ig_value_text(ig_value_string(render, self)), call);
    filter = ig_builtin_find(ig_jinja_filters, name);
    return filter ? ig_builtin_run(render, filter, self, call)
                  : ig_render_fail(render, INGOT_ERROR_UNSUPPORTED,
                                   "the filter '%s' is not supported", ig_excerpt(name).text);
}

ig_value ig_test_run(ig_render *render, ig_slice name, ig_value self, const ig_call *call) {
    const ig_builtin *test = ig_builtin_find(ig_jinja_tests, name);
    return test ? ig_builtin_run(render, test, self, call)
                : ig_render_fail(render, INGOT_ERROR_UNSUPPORTED, "the test '%s' is not supported",
                                 ig_excerpt(name).text);
}

static ig_value raise_exception(const ig_use *use) {
    return ig_render_fail(use->render, INGOT_ERROR_FORMAT, "it refuses this chat: %s",
                          ig_excerpt(ig_value_string(use->render, use->arguments[0])).text);
}

static ig_value strftime_now(const ig_use *use) {
    enum { LONGEST = 256 };
    ig_slice format = ig_value_string(use->render, use->arguments[0]);
    char *ended = ig_render_take(use->render, format.length + 1, 1);
    char *text = ig_render_take(use->render, LONGEST, 1);
    struct tm parts;
    if (!ended || !text || !ig_local_time(use->render->now, &parts))
        return ig_render_fail(use->render, INGOT_ERROR_ARGUMENT, "the time is out of range");
    ig_slice date = {text,
                     strftime(text, LONGEST, memcpy(ended, format.data, format.length), &parts)};
    date.length = ig_utf8_valid_length(date);
    return ig_value_text(date);
}

static ig_value range(const ig_use *use) {
    int64_t numbers[3] = {0, 0, 1};
    bool stop_alone = use->arguments[1].kind == IG_UNDEFINED;
    for (int i = 0; i < 3 && (i == 0 || use->arguments[i].kind != IG_UNDEFINED); i++) {
        ig_value number = use->arguments[i];
        if (!ig_is_whole(number) || number.integer < INT32_MIN || number.integer > INT32_MAX)
            return ig_render_misuse(use->render, number, "the bound of a range here");
        numbers[stop_alone ? 1 : i] = number.integer;
    }
    int64_t step = numbers[2];
    int64_t count = step ? (numbers[1] - numbers[0] + step + (step < 0 ? 1 : -1)) / step : 0;
    if (step == 0 || count > LONGEST_RANGE)
        return ig_render_fail(use->render, INGOT_ERROR_UNSUPPORTED, "a range has over %d items",
                              LONGEST_RANGE);
    ig_value list = ig_list_new(use->render, (size_t)IG_MAX(count, 0));
    for (size_t i = 0; i < list.count; i++)
        list.items[i] = ig_value_integer(numbers[0] + (int64_t)i * step);
    return list;
}

// dict() and namespace() take the same arguments; the variant is the kind to make.
static ig_value collect(const ig_use *use) {
    ig_render *render = use->render;
    const ig_call *call = use->call;
    if (call->positional > 1)
        return ig_render_fail(render, INGOT_ERROR_FORMAT, "arguments after the first need names");
    ig_value pairs =
        call->positional ? ig_dict_pairs(render, call->values[0]) : ig_list_new(render, 0);
    ig_value dict = {IG_DICT, .items = ig_list_new(render, 2 * (pairs.count + call->count)).items};
    for (size_t i = 0; i < pairs.count; i++)
        ig_dict_put(render, &dict, pairs.items[i].items[0], pairs.items[i].items[1]);
    for (size_t i = call->positional; i < call->count; i++)
        ig_dict_put(render, &dict, ig_value_text(call->names[i]), call->values[i]);
    if (use->variant == IG_DICT)
        return dict;
    ig_scope *scope = ig_render_take(render, 1, sizeof *scope);
    for (size_t i = 0; scope && i < dict.count; i++)
        ig_scope_set(render, scope, ig_value_string(render, dict.items[2 * i]),
                     dict.items[2 * i + 1]);
    return scope ? (ig_value){IG_NAMESPACE, .scope = scope} : IG_NOTHING;
}

const ig_builtin ig_jinja_functions[] = {
    {"raise_exception", "message ", raise_exception},
    {"strftime_now", "format ", strftime_now},
    {"range", "start stop step ", range},
    {"namespace", NULL, collect, IG_NAMESPACE},
    {"dict", NULL, collect, IG_DICT},
    {0},
};

#define KIND(kind) (1 << IG_##kind)
#define SEQUENCES (KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(DICT))

// The variant is a set of kinds.
static ig_value is_of_kind(const ig_use *use) {
    return ig_value_bool(use->variant >> use->self.kind & 1);
}

static ig_value is_boolean(const ig_use *use) {
    return ig_value_bool(use->self.kind == IG_BOOL && use->self.integer == use->variant);
}

// The variant is the remainder to find.
static ig_value leaves_remainder(const ig_use *use) {
    ig_value divisor = use->call->count > 0 ? use->arguments[0] : ig_value_integer(2);
    ig_value remainder = ig_operate(use->render, ig_slice_of("%"), use->self, divisor);
    return ig_value_bool(ig_values_equal(use->render, remainder, ig_value_integer(use->variant)));
}

// Templates ask this of true, false and none alone, which have no identity apart from their value.
static ig_value is_same(const ig_use *use) {
    return ig_value_bool(use->self.kind == use->arguments[0].kind &&
                         ig_values_equal(use->render, use->self, use->arguments[0]));
}

enum {
    EQUAL,
    UNEQUAL,
    BELOW,
    AT_MOST,
    ABOVE,
    AT_LEAST,
    WITHIN,
};

static ig_value compares(const ig_use *use) {
    static const char *const OPERATORS[] = {"==", "!=", "<", "<=", ">", ">=", "in"};
    return ig_operate(use->render, ig_slice_of(OPERATORS[use->variant]), use->self,
                      use->arguments[0]);
}

const ig_builtin ig_jinja_tests[] = {
    {"defined", "", is_of_kind, INT16_MAX - KIND(UNDEFINED)},
    {"undefined", "", is_of_kind, KIND(UNDEFINED)},
    {"none", "", is_of_kind, KIND(NONE)},
    {"string", "", is_of_kind, KIND(STRING)},
    {"mapping", "", is_of_kind, KIND(DICT)},
    {"sequence", "", is_of_kind, SEQUENCES},
    {"iterable", "", is_of_kind, SEQUENCES | KIND(GENERATOR) | KIND(LOOP)},
    {"boolean", "", is_of_kind, KIND(BOOL)},
    {"integer", "", is_of_kind, KIND(INTEGER)},
    {"float", "", is_of_kind, KIND(REAL)},
    {"number", "", is_of_kind, KIND(BOOL) | KIND(INTEGER) | KIND(REAL)},
    {"callable", "", is_of_kind, KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(FUNCTION)},
    {"true", "", is_boolean, 1},
    {"false", "", is_boolean, 0},
    {"odd", "", leaves_remainder, 1},
    {"even", "", leaves_remainder, 0},
    {"divisibleby", "num ", leaves_remainder, 0},
    {"sameas", "other ", is_same},
    {"equalto", "b ", compares, EQUAL},
    {"eq", "b ", compares, EQUAL},
    {"==", "b ", compares, EQUAL},
    {"ne", "b ", compares, UNEQUAL},
    {"!=", "b ", compares, UNEQUAL},
    {"lt", "b ", compares, BELOW},
    {"lessthan", "b ", compares, BELOW},
    {"<", "b ", compares, BELOW},
    {"le", "b ", compares, AT_MOST},
    {"<=", "b ", compares, AT_MOST},
    {"gt", "b ", compares, ABOVE},
    {"greaterthan", "b ", compares, ABOVE},
    {">", "b ", compares, ABOVE},
    {"ge", "b ", compares, AT_LEAST},
    {">=", "b ", compares, AT_LEAST},
    {"in", "seq ", compares, WITHIN},
    {0},
};

static ig_value dict_get(const ig_use *use) {
    const ig_value *found = ig_dict_find(use->render, use->self, use->arguments[0]);
    if (found)
        return *found;
    return use->arguments[1].kind == IG_UNDEFINED ? (ig_value){IG_NONE} : use->arguments[1];
}

// The variant is the place in each pair to keep, or -1 for both.
static ig_value dict_view(const ig_use *use) {
    ig_value pairs = ig_dict_pairs(use->render, use->self);
    for (size_t i = 0; use->variant >= 0 && i < pairs.count; i++)
        pairs.items[i] = pairs.items[i].items[use->variant];
    return pairs;
}

const ig_builtin ig_jinja_dict_methods[] = {
    {"get", "key default ", dict_get},
    {"items", "", dict_view, -1},
    {"keys", "", dict_view, 0},
    {"values", "", dict_view, 1},
    {0},
};
