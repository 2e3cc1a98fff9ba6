#include "base/sizes.h"
#include "formats/json.h"
#include "formats/json_scan.h"
#include "support/scratch.h"

#include <stdlib.h>
#include <string.h>

static void what_python_writes_is_read(void **state) {
    (void)state;
    put_file("a.json", "\xef\xbb\xbf{\"huge\": 1000000000000000019884624838656, \"nan\": NaN, "
                       "\"low\": -Infinity, \"words\": \"NaN \\\" Infinity \\u0000\", "
                       "\"fraction\": 0.12345678901234567890123, \"small\": 7, \"yes\": true}");
    json_t *object;
    assert_ok(ig_json_read("a.json", &object));
    assert_true(json_real_value(json_object_get(object, "huge")) == 1e30);
    assert_true(json_is_null(json_object_get(object, "nan")));
    assert_true(json_real_value(json_object_get(object, "low")) == -1e308);
    assert_string_equal(json_string_value(json_object_get(object, "words")), "NaN \" Infinity ");
    assert_int_equal(json_integer_value(json_object_get(object, "small")), 7);
    json_decref(object);
}

static void faults_are_placed(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"{\n\"a\": 1,\n\"b\": oops}", "a.json, line 3: not valid JSON at 'oops}'"},
        {"{\n\"a\": \"cut", "a.json is cut off at line 2"},
        {"{\n\"a\": \"cut\\", "a.json"},
        {" \n", "a.json is empty"},
        {"[1]", "a.json must hold a JSON object"},
        {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
    };
    json_t *object;
    for (size_t i = 0; i < IG_COUNT(cases); i++) {
        put_file("a.json", cases[i][0]);
        assert_refused(ig_json_read("a.json", &object), INGOT_ERROR_FORMAT, cases[i][1]);
        assert_null(object);
    }
    put_file("a.pt", "PK\3\4 and a zipped pickle");
    assert_refused(ig_json_read("a.pt", &object), INGOT_ERROR_UNSUPPORTED, "a PyTorch pickle");
    static char deep[100000];
    memset(deep, '[', sizeof deep - 1);
    put_file("a.json", deep);
    assert_refused(ig_json_read("a.json", &object), INGOT_ERROR_FORMAT, "depth");
}

static void values_are_counted(void **state) {
    (void)state;
    json_t *value;
    ig_scan scan = {ig_slice_of("[1, {}]"), .values = IG_JSON_MOST_VALUES - 3};
    assert_ok(ig_scan_whole(&scan, 0, &value));
    json_decref(value);
    scan = (ig_scan){scan.text, .values = IG_JSON_MOST_VALUES - 2};
    assert_refused(ig_scan_whole(&scan, 0, &value), INGOT_ERROR_FORMAT, "limit of 4194304 values");
}

static int allocations_left;

static void *fail_once(size_t bytes) {
    return allocations_left-- == 0 ? NULL : malloc(bytes);
}

static void a_lack_of_memory_is_called_so_and_loses_nothing(void **state) {
    (void)state;
    static const char TEXT[] = "{\"a\": [1, 2.5, {}], \"long\": \"abcdefghijklmnopqrstuvwxyz\"}";
    for (int failing = 0;; failing++) {
        allocations_left = failing;
        json_set_alloc_funcs(fail_once, free);
        json_t *value;
        char *text = NULL;
        ingot_status status = ig_json_parse(TEXT, &value);
        if (!status)
            status = ig_json_text(value, 0, &text);
        json_set_alloc_funcs(malloc, free);
        json_decref(value);
        if (allocations_left >= 0) {
            assert_string_equal(text, TEXT);
            assert_true(failing > 8);
            free(text);
            return;
        }
        assert_refused(status, INGOT_ERROR_MEMORY, "out of host memory");
    }
}

static void reals_are_short_and_exact(void **state) {
    (void)state;
    json_t *object = json_pack("{sf}", "eps", 1e-5);
    assert_ok(ig_json_write("a.json", object));
    assert_file_holds("a.json", "{\n  \"eps\": 1e-5\n}\n");
    json_object_set_new(object, "sum", json_real(0.1 + 0.2));
    assert_ok(ig_json_write("a.json", object));
    json_t *read;
    assert_ok(ig_json_read("a.json", &read));
    assert_true(json_equal(read, object));
    json_decref(read);
    json_decref(object);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(what_python_writes_is_read),
        scratch_test(faults_are_placed),
        scratch_test(values_are_counted),
        scratch_test(a_lack_of_memory_is_called_so_and_loses_nothing),
        scratch_test(reals_are_short_and_exact),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
