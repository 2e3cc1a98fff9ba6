// Each parser that Ingot has of its own, run on any bytes: it may refuse them, and must do no more.
// test_fuzz.c feeds these seeded mutations. For libFuzzer, compile fuzz.c and the library with
// -fsanitize=fuzzer,address,undefined and, say, -Dfuzz_template=LLVMFuzzerTestOneInput.
#ifndef TESTS_TEXT_FUZZ_H
#define TESTS_TEXT_FUZZ_H

#include <stddef.h>
#include <stdint.h>

// Each gives 0 if the bytes were accepted and -1 if not, and writes in the working folder.
int fuzz_template(const uint8_t *data, size_t bytes);
int fuzz_tokenizer(const uint8_t *data, size_t bytes);
int fuzz_data(const uint8_t *data, size_t bytes);

#endif
