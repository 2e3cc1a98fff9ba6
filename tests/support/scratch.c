#include "support/scratch.h"

#include "base/file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char *before;
static char *scratch;

int enter_scratch(void **state) {
    (void)state;
    const char *temporary = getenv("TMPDIR") ? getenv("TMPDIR") : getenv("TEMP");
    scratch = ig_path_join(temporary ? temporary : "/tmp", "ingot-test-XXXXXX");
    return ig_path_absolute(".", &before) || !scratch || !mkdtemp(scratch) || chdir(scratch) != 0;
}

int leave_scratch(void **state) {
    (void)state;
    int failed = chdir(before) != 0 || ig_remove(scratch) != INGOT_OK;
    free(before);
    free(scratch);
    return failed;
}

void put_file(const char *path, const char *text) {
    char *folder = ig_path_folder(path);
    assert_ok(ig_folder_create(folder));
    free(folder);
    assert_ok(ig_file_write(path, text, strlen(text)));
}

void assert_file_holds(const char *path, const char *text) {
    char *data;
    size_t bytes;
    assert_ok(ig_file_read(path, SIZE_MAX, &data, &bytes));
    assert_string_equal(data, text);
    assert_int_equal(bytes, strlen(text));
    free(data);
}

void assert_folder_holds(const char *path, const char *names) {
    ig_names found;
    assert_ok(ig_folder_list(path, &found));
    char joined[1024] = "";
    for (size_t i = 0; i < found.count; i++) {
        size_t used = strlen(joined);
        snprintf(joined + used, sizeof joined - used, "%s%s", i ? " " : "", found.items[i]);
    }
    ig_names_free(&found);
    assert_string_equal(joined, names);
}
