#include "base/error.h"
#include "base/pages.h"
#include "base/sizes.h"
#include "base/system.h"
#include "base/temporary.h"
#include "base/thread.h"
#include "support/scratch.h"

#include <stdlib.h>
#include <string.h>

static void the_machine_is_described(void **state) {
    (void)state;
    assert_true(ig_core_count() >= 1);
    assert_in_range(ig_host_free_bytes(), 1, ig_host_memory_bytes());
    struct tm parts;
    assert_true(ig_local_time(INT64_C(4118083200), &parts)); // 1 July 2100, which needs 64 bits
    assert_int_equal(parts.tm_year, 200);
}

static void an_empty_variable_counts_as_unset(void **state) {
    (void)state;
    setenv("INGOT_TEST_WORD", "word", 1);
    assert_string_equal(ig_environment("INGOT_TEST_WORD"), "word");
    setenv("INGOT_TEST_WORD", "", 1);
    assert_null(ig_environment("INGOT_TEST_WORD"));
}

static void the_first_library_that_loads_is_opened(void **state) {
    (void)state;
    assert_null(ig_library_open((const char *[]){"no-such-library", NULL}));
    assert_non_null(strstr(ingot_error_message(), "no-such-library"));
    void *library = ig_library_open(
        (const char *[]){"no-such-library", "libm.so.6", "libm.dylib", "msvcrt.dll", NULL});
    assert_non_null(library);
    double (*root)(double);
    assert_false(ig_library_function(library, "no_such_function", &root));
    assert_true(ig_library_function(library, "sqrt", &root));
    assert_true(root(9) == 3);
}

static void pages_are_aligned_and_zeroed(void **state) {
    (void)state;
    static const size_t sizes[] = {1, 1000, (2 << 20) - 1, 2 << 20, (5 << 20) + 1};
    for (size_t i = 0; i < IG_COUNT(sizes); i++) {
        char *pages = ig_pages_new(sizes[i]);
        require(pages && (uintptr_t)pages % IG_PAGES_ALIGNMENT == 0, "of %zu bytes", sizes[i]);
        assert_true(pages[0] == 0 && pages[sizes[i] - 1] == 0);
        pages[sizes[i] - 1] = 1;
        ig_pages_free(pages, sizes[i]);
    }
    assert_null(ig_pages_new(SIZE_MAX / 4));
}

static void *use_deep_stack(void *sum) {
    volatile char deep[IG_STACK_BYTES / 2];
    for (size_t i = sizeof deep; i > 0; i -= 1024)
        deep[i - 1] = 1;
    *(int *)sum = deep[1023] + deep[sizeof deep - 1];
    ig_error_set("another thread's");
    return NULL;
}

static void a_thread_has_a_deep_stack_and_its_own_message(void **state) {
    (void)state;
    int sum = 0;
    ig_thread thread;
    ig_error_set("ours");
    assert_ok(ig_thread_start(&thread, use_deep_stack, &sum));
    ig_thread_join(thread);
    assert_int_equal(sum, 2);
    assert_string_equal(ingot_error_message(), "ours");
}

static void a_temporary_file_is_read_anywhere_and_leaves_nothing(void **state) {
    (void)state;
    ig_temporary *file;
    char text[8] = "";
    setenv("TMPDIR", "absent", 1);
    assert_refused(ig_temporary_open(&file), INGOT_ERROR_IO, "temporary file in absent");
    setenv("TMPDIR", ".", 1);
    assert_ok(ig_temporary_open(&file));
    assert_ok(ig_temporary_write(file, 3, "later", 5));
    assert_ok(ig_temporary_write(file, 0, "new", 3));
    assert_ok(ig_temporary_read(file, 1, text, 4));
    assert_string_equal(text, "ewla");
    assert_refused(ig_temporary_read(file, 6, text, 4), INGOT_ERROR_IO, "cannot read");
    ig_temporary_close(file);
    assert_folder_holds(".", "");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_machine_is_described),
        cmocka_unit_test(an_empty_variable_counts_as_unset),
        cmocka_unit_test(the_first_library_that_loads_is_opened),
        cmocka_unit_test(pages_are_aligned_and_zeroed),
        cmocka_unit_test(a_thread_has_a_deep_stack_and_its_own_message),
        scratch_test(a_temporary_file_is_read_anywhere_and_leaves_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
