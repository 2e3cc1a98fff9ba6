// The metrics that score an answer.
#include "tiny.h"

#include <string.h>

static void each_metric_tells_right_from_wrong(void **state) {
    (void)state;
    static const struct {
        const char *metric, *text, *answer;
        bool right;
    } cases[] = {
        {"exact", " yes\n", "yes ", true},
        {"exact", "Yes", "yes", false},
        {"exact", "<think>no</think>\nyes", "<think>hm</think>yes", true},
        {"exact", "<|channel>thought\nno\n<channel|>yes", "yes", true},
        {"number", "3 and then $1,200.50.", "#### 1200.5", true},
        {"number", "it is 18.", "018.00", true},
        {"number", "1,2,3", "3", true},
        {"number", "1234,567", "567", true},
        {"number", "about .5", "0.50", true},
        {"number", "wait...5", "5", true},
        {"number", "10-4", "4", true},
        {"number", "x = -4", "4", false},
        {"number", "-$4", "-4", true},
        {"number", "-0.0", "0", true},
        {"number", "100", "10", false},
        {"number", "none", "0", false},
        {"number", "12345678901234567891", "12345678901234567890", false},
        {"json", "```json\n{\"a\": [1.0, null], \"b\": 2}\n```", "{\"b\":2,\"a\":[1,null]}", true},
        {"json", "{\"a\": 1}", "{\"a\": 1, \"b\": 2}", false},
        {"json", "[1, 2]", "[2, 1]", false},
        {"json", "[]", "{}", false},
        {"json", "{\"a\": 1} and more", "{\"a\": 1}", false},
        {"regex:^\\w+ \\d$", "caf\xc3\xa9 1\n", NULL, true},
        {"regex:b+", "abbc", NULL, true},
        {"regex:^b", "abbc", NULL, false},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        ingot_metric *metric;
        assert_ok(ingot_metric_new(cases[i].metric, &metric));
        const char *text = cases[i].text, *answer = cases[i].answer;
        bool right;
        assert_ok(ingot_metric_check(metric, text, strlen(text), answer,
                                     answer ? strlen(answer) : 0, &right));
        require(right == cases[i].right, "%s: \"%s\" is scored wrongly", cases[i].metric, text);
        ingot_metric_free(metric);
    }
}

static void what_cannot_be_scored_is_refused(void **state) {
    (void)state;
    ingot_metric *metric;
    assert_refused(ingot_metric_new("regex:", &metric), INGOT_ERROR_ARGUMENT, "regex:PATTERN");
    assert_refused(ingot_metric_new("regex:a(", &metric), INGOT_ERROR_ARGUMENT, "parenthesis");
    assert_ok(ingot_metric_new("json", &metric));
    bool right;
    assert_refused(ingot_metric_check(metric, "", 0, "{", 1, &right), INGOT_ERROR_FORMAT,
                   "not JSON");
    assert_refused(ingot_metric_check(metric, "", 0, NULL, 0, &right), INGOT_ERROR_FORMAT,
                   "no answer");
    ingot_metric_free(metric);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_metric_tells_right_from_wrong),
        cmocka_unit_test(what_cannot_be_scored_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
