// The command line, of which only the parser is linked: no command runs.
#include "command.h"
#include "fuzz/targets.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static char complaint[IG_MESSAGE_SIZE];

// In place of the command's own, which prints.
void complain(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(complaint, sizeof complaint, format, arguments);
    va_end(arguments);
}

static void check_ranges(const options *parsed, unsigned bit) {
    for (const flag *row = flags; row < flags + flag_count; row++) {
        const setting *value = (const setting *)((const char *)parsed + row->offset);
        if (!(row->commands & bit) || !value->given)
            continue;
        insist(isfinite(value->real) && value->real >= 0);
        insist(row->kind != WHOLE || value->whole >= row->least);
        insist(row->kind != SIZE || value->whole > 0);
        insist(row->kind != FRACTION || (value->real > 0 && value->real <= 1));
    }
}

// The first byte picks the command, and spaces part the words.
static bool run_flags(ig_slice input) {
    enum { MOST_WORDS = 64 };
    if (input.length == 0)
        return false;
    command chosen = {"any", 1U << (input.data[0] & 15), .example = ""};
    chosen.operand = chosen.bit == BENCH ? "WORKLOAD" : NULL;
    char *words[MOST_WORDS];
    int count = 0;
    for (size_t at = 1, end; at < input.length && count < MOST_WORDS; at = end + 1) {
        end = IG_MIN(ig_slice_find(input, at, ig_slice_of(" ")), input.length);
        words[count] = ig_format("%.*s", (int)(end - at), input.data + at);
        insist(words[count++]);
    }
    options parsed = {0};
    complaint[0] = '\0';
    bool taken = parse_options(&chosen, count, words, &parsed) == SUCCESS;
    insist(taken == !complaint[0]);
    if (taken)
        check_ranges(&parsed, chosen.bit);
    free(parsed.data_files);
    while (count > 0)
        free(words[--count]);
    return taken;
}

const fuzz_target flags_target = {
    "flags",
    run_flags,
    {"2--model m --data a --data=b --out o --memory 7.5GiB --lr 1e-4 --schedule linear --seed 9 "
     "--eval-fraction 0.1 --lora 8 --resume",
     "5--model m --prompt= --top-p 1 --max-tokens 20"},
};
