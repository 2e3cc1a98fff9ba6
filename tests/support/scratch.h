// A fresh, empty working folder for each test, so that tests can use short relative paths.
#ifndef TESTS_SUPPORT_SCRATCH_H
#define TESTS_SUPPORT_SCRATCH_H

#include "support/check.h"

int enter_scratch(void **state);
int leave_scratch(void **state);

#define scratch_test(test) cmocka_unit_test_setup_teardown(test, enter_scratch, leave_scratch)

// Creates the folders on its way too.
void put_file(const char *path, const char *text);
void assert_file_holds(const char *path, const char *text);
// `names` are sorted, with a space between two.
void assert_folder_holds(const char *path, const char *names);

#endif
