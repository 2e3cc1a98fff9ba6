#include "base/file.h"
#include "base/os.h"
#include "base/sizes.h"
#include "support/scratch.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef _WIN32
#include <sys/resource.h>
#include <unistd.h>
#endif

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
    setenv(IG_OS_HOME, "/home/me", 1);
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
    assert_folder_holds("a/b", "m z");
    assert_true(ig_path_same("a/b/..", "a") && !ig_path_same("a/b/m", "a/b/z"));
    assert_refused(ig_folder_create("a/b/m/x"), INGOT_ERROR_IO, "a/b/m exists and is not a folder");
    assert_ok(ig_remove("a"));
    assert_ok(ig_remove("a"));
    assert_folder_holds(".", "");
}

static void removing_does_not_follow_a_link(void **state) {
    (void)state;
    put_file("kept/file", "safe");
    assert_ok(ig_folder_create("a/b"));
    ingot_status linked = ig_link("../../kept", "a/b/link");
    if (linked == INGOT_ERROR_UNSUPPORTED && !ig_path_exists("a/b/link"))
        skip();
    assert_ok(linked);
    assert_true(ig_path_same("a/b/link", "kept"));
    assert_ok(ig_remove("a"));
    assert_folder_holds(".", "kept");
    assert_file_holds("kept/file", "safe");
}

// Windows' own limit is 260 characters, and its own encoding is not UTF-8.
static void paths_may_be_long_and_in_any_script(void **state) {
    (void)state;
    char path[512];
    snprintf(path, sizeof path, "модель/%0200d/%0200d/模型 😀.txt", 1, 2);
    put_file(path, "far");
    char *absolute;
    assert_ok(ig_path_absolute(path, &absolute));
    assert_file_holds(absolute, "far");
    assert_string_equal(ig_path_name(absolute), "模型 😀.txt");
    free(absolute);
    assert_folder_holds(".", "модель");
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

#ifdef _WIN32
static void drives_and_shares_are_roots(void **state) {
    (void)state;
    assert_path(ig_path_folder("C:\\a\\b"), "C:\\a");
    assert_path(ig_path_folder("C:\\a"), "C:\\");
    assert_path(ig_path_folder("C:a"), "C:");
    assert_path(ig_path_folder("\\\\server\\share\\a"), "\\\\server\\share\\");
    assert_path(ig_path_join("a\\", "b"), "a\\b");
    assert_string_equal(ig_path_name("a/b\\c"), "c");
    char *here;
    assert_ok(ig_path_absolute(".", &here));
    char *deep = ig_format("%s\\a/b\\c", here);
    assert_ok(ig_folder_create(deep));
    assert_folder_holds("a\\b", "c");
    free(deep);
    free(here);
    assert_int_equal(_wputenv(L"XDG_CACHE_HOME=D:\\\u6a21\u578b"), 0);
    assert_ok(ig_cache_path("ingot", &here));
    assert_path(here, "D:\\模型/ingot");
}
#else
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
#endif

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
    ig_mapping mapping;
    assert_ok(ig_file_map("file", &mapping));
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
        scratch_test(removing_does_not_follow_a_link),
        scratch_test(paths_may_be_long_and_in_any_script),
        scratch_test(reading_names_what_is_wrong),
        scratch_test(pieces_of_any_size_arrive_in_order),
        scratch_test(the_old_file_stays_until_the_new_is_whole),
        scratch_test(a_lock_has_one_holder),
#ifdef _WIN32
        scratch_test(drives_and_shares_are_roots),
#else
        cmocka_unit_test(a_pipe_reads_like_a_file),
        scratch_test(a_full_disk_loses_nothing),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
