#include "base/file.h"
#include "base/sizes.h"
#include "support/scratch.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static void assert_path(char *got, const char *want) {
    assert_string_equal(got, want);
    free(got);
}

static void paths_join_and_part(void **state) {
    (void)state;
    assert_path(ig_path_join("a", "b"), "a/b");
    assert_path(ig_path_join("a/", "b"), "a/b");
    assert_path(ig_path_folder("a/b/c"), "a/b");
    assert_path(ig_path_folder("a//b/"), "a");
    assert_path(ig_path_folder("c"), ".");
    assert_path(ig_path_folder("/c"), "/");
    assert_string_equal(ig_path_name("a/b.c"), "b.c");
    setenv("HOME", "/home/me", 1);
    unsetenv("XDG_CACHE_HOME");
    assert_path(ig_path_expand("~/x"), "/home/me/x");
    assert_path(ig_path_expand("~x"), "~x");
    char *cache;
    assert_ok(ig_cache_path("ingot", &cache));
    assert_path(cache, "/home/me/.cache/ingot");
    setenv("XDG_CACHE_HOME", "/fast", 1);
    assert_ok(ig_cache_path("ingot", &cache));
    assert_path(cache, "/fast/ingot");
}

static void names_cannot_leave_a_folder(void **state) {
    (void)state;
    const char *inside[] = {"a",         "a/b.json", ".hidden", "a..b",
                            "refs/pr/1", "config",   "a.con",   "com10"};
    const char *outside[] = {"",     ".",     "..",   "../a",       "a/../../b",
                             "/a",   "a/",    "a//b", "..\\a",      "C:a",
                             "a\nb", ".. /a", "NUL",  "a/con.json", "Com3 .x/a"};
    for (size_t i = 0; i < IG_COUNT(inside); i++)
        require(ig_path_stays_inside(inside[i]), "refused \"%s\"", inside[i]);
    for (size_t i = 0; i < IG_COUNT(outside); i++)
        require(!ig_path_stays_inside(outside[i]), "accepted \"%s\"", outside[i]);
}

static void folders_are_made_listed_and_removed(void **state) {
    (void)state;
    put_file("a/b/z", "");
    put_file("a/b/m", "");
    put_file("kept/file", "safe");
    assert_ok(ig_link("../../kept", "a/b/link"));
    assert_folder_holds("a/b", "link m z");
    assert_true(ig_path_same("a/b/link", "kept"));
    assert_refused(ig_folder_create("a/b/m/x"), INGOT_ERROR_IO, "a/b/m exists and is not a folder");
    assert_ok(ig_remove("a"));
    assert_ok(ig_remove("a"));
    assert_folder_holds(".", "kept");
    assert_file_holds("kept/file", "safe");
}

static void reading_names_what_is_wrong(void **state) {
    (void)state;
    char *data;
    ig_mapping mapping;
    put_file("folder/five", "12345");
    assert_refused(ig_file_read("none", 9, &data, NULL), INGOT_ERROR_NOT_FOUND, "cannot open none");
    assert_refused(ig_file_read("folder", 9, &data, NULL), INGOT_ERROR_IO, "folder is a folder");
    assert_refused(ig_file_read("folder/five", 4, &data, NULL), INGOT_ERROR_FORMAT,
                   "larger than 4");
    assert_null(data);
    assert_refused(ig_file_map("folder", &mapping), INGOT_ERROR_IO, "not a regular file");
    assert_ok(ig_file_read("folder/five", 5, &data, NULL));
    assert_path(data, "12345");
}

static void a_pipe_reads_like_a_file(void **state) {
    (void)state;
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    assert_int_equal(write(ends[1], "piped", 5), 5);
    close(ends[1]);
    char path[32];
    snprintf(path, sizeof path, "/dev/fd/%d", ends[0]);
    assert_file_holds(path, "piped");
    close(ends[0]);
}

static void pieces_of_any_size_arrive_in_order(void **state) {
    (void)state;
    static const size_t pieces[] = {0, 1, 65535, 1, 65536, 7, 200000, 65530, 9};
    static uint8_t bytes[400000];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (uint8_t)(i % 251);
    ig_writer *writer;
    assert_ok(ig_writer_open("file", &writer));
    size_t total = 0;
    for (size_t i = 0; i < IG_COUNT(pieces); total += pieces[i++])
        assert_ok(ig_writer_write(writer, bytes + total, pieces[i]));
    assert_ok(ig_writer_finish(writer, INGOT_OK));
    assert_ok(ig_file_copy("file", "copy"));
    ig_mapping mapping;
    assert_ok(ig_file_map("copy", &mapping));
    assert_int_equal(mapping.bytes, total);
    ig_mapping_release(&mapping, 5000, total - 5000);
    assert_memory_equal(mapping.data, bytes, total);
    ig_file_unmap(&mapping);
}

static void the_old_file_stays_until_the_new_is_whole(void **state) {
    (void)state;
    put_file("file", "old");
    ig_writer *writer;
    assert_ok(ig_writer_open("file", &writer));
    assert_ok(ig_writer_write(writer, "new", 3));
    assert_ok(ig_writer_flush(writer));
    assert_file_holds("file", "old");
    ig_names names;
    assert_ok(ig_folder_list(".", &names));
    assert_true(names.count == 2 && ig_is_unfinished(names.items[0]));
    ig_names_free(&names);
    assert_refused(ig_writer_finish(writer, ig_fail(INGOT_ERROR_CANCELLED, "never mind")),
                   INGOT_ERROR_CANCELLED, "never mind");
    assert_folder_holds(".", "file");
    assert_ok(ig_writer_append("file", &writer));
    assert_ok(ig_writer_finish(writer, ig_writer_write(writer, "er", 2)));
    assert_file_holds("file", "older");
}

// A limit on the size of files stands in for a full disk.
static void a_full_disk_loses_nothing(void **state) {
    (void)state;
    static const char large[100000];
    put_file("file", "old");
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    signal(SIGXFSZ, SIG_IGN);
    ig_writer *writer;
    assert_ok(ig_writer_open("file", &writer));
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, usual.rlim_max}), 0);
    ingot_status written = ig_writer_write(writer, large, sizeof large);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_int_equal(written, INGOT_ERROR_IO);
    assert_refused(ig_writer_finish(writer, INGOT_OK), INGOT_ERROR_IO, "cannot write file");
    assert_file_holds("file", "old");
    assert_folder_holds(".", "file");
}

static void a_lock_has_one_holder(void **state) {
    (void)state;
    ig_file_lock *first;
    ig_file_lock *second;
    assert_ok(ig_file_lock_take("lock", &first));
    assert_refused(ig_file_lock_take("lock", &second), INGOT_ERROR_TIMEOUT, "holds the lock");
    ig_file_lock_release(first);
    assert_ok(ig_file_lock_take("lock", &second));
    ig_file_lock_release(second);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(paths_join_and_part),
        cmocka_unit_test(names_cannot_leave_a_folder),
        scratch_test(folders_are_made_listed_and_removed),
        scratch_test(reading_names_what_is_wrong),
        cmocka_unit_test(a_pipe_reads_like_a_file),
        scratch_test(pieces_of_any_size_arrive_in_order),
        scratch_test(the_old_file_stays_until_the_new_is_whole),
        scratch_test(a_full_disk_loses_nothing),
        scratch_test(a_lock_has_one_holder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
